"""The update rules of the RGD paper, and the search for their step sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from jostle.attacks import pgd, raw_pgd, rgd
from jostle.parts import HiddenSign
from jostle.report.wording import counted
from jostle.studies.subject import Subject

PAPER_BATCH = 128
"""The paper's α, on a loss averaged over its batches, is this many times a raw rule's `step`."""

_SIGN_SIZES = (0.2, 0.25, 0.5, 0.8, 1.0, 1.5, 2.0)
_RAW_SIZES = tuple(a * 10**n / PAPER_BATCH for n in range(5) for a in (1, 3))
_MOST_EXTENSIONS = 4


@dataclass(frozen=True)
class Rule:
    name: str
    preset: Callable[..., Any]
    """Makes the attack from `step` and `steps`."""
    signed: bool = False
    """It steps along the gradient's sign, so that its step size is a share of the radius."""

    def step_text(self, step: float) -> str:
        """Write a step size in the paper's units."""
        return f"{step:.3g}ε" if self.signed else f"{step * PAPER_BATCH:g}"

    def search(self, score: Callable[[float], float]) -> dict[float, float]:
        """Score the usual step sizes, and more beyond an end while that end is strictly lowest."""
        sizes, ratio = (_SIGN_SIZES, 1.5) if self.signed else (_RAW_SIZES, 3)
        scores = {step: score(step) for step in sizes}
        for _ in range(_MOST_EXTENSIONS):
            best, second = sorted(scores, key=scores.__getitem__)[:2]
            if min(scores) < best < max(scores) or scores[best] == scores[second]:
                break
            further = best * ratio if best == max(scores) else best / ratio
            scores[further] = score(further)
        return dict(sorted(scores.items()))

    def accuracies(self, tuning: Subject, steps: int) -> dict[float, float]:
        """Search by the robust accuracy, in percent, on the tuning samples."""

        def score(step: float) -> float:
            attack = self.preset(step=step, steps=steps)
            survivors = tuning.survivors(attack, 1, f"step search for {self.name}")
            return 100 * float(survivors.double().mean())

        return self.search(score)


PGD = Rule("PGD", pgd, signed=True)
RGD = Rule("RGD", rgd)
RULES = (PGD, Rule("PGD (raw)", raw_pgd), RGD)
HIDDEN_SIGN = Rule(
    "hidden sign", lambda step, steps: replace(pgd(steps=steps), update=HiddenSign(step)), True
)


def best_step(scores: dict[float, float]) -> float:
    """The size with the least score, or the middle one of those that tie."""
    tied = [step for step, score in scores.items() if score == min(scores.values())]
    return tied[len(tied) // 2]


def tuning_note(tuning: Subject) -> str:
    return (
        f"Step sizes were chosen on {counted(len(tuning.data), 'other sample')}. A raw rule's α is "
        f"in the paper's units: {PAPER_BATCH} times jostle's step."
    )
