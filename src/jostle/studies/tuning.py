"""The update rules of the RGD paper, and the search for their step sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from jostle.attacks import Attack, pgd, raw_pgd, rgd
from jostle.attacks.base import CallableAttack
from jostle.parts import HiddenSign
from jostle.report.wording import counted
from jostle.studies.subject import Subject

PAPER_BATCH = 128
"""The paper's α, on a loss averaged over its batches, is this many times a raw rule's `step`."""

_MOST_EXTENSIONS = 4


@dataclass(frozen=True)
class StepSizes:
    """The sizes that a search tries first, and how it goes on beyond them."""

    ascending: tuple[float, ...]
    ratio: float


SIGN_SIZES = StepSizes((0.2, 0.25, 0.5, 0.8, 1.0, 1.5, 2.0), ratio=1.5)
RAW_SIZES = StepSizes(tuple(a * 10**n / PAPER_BATCH for n in range(5) for a in (1, 3)), ratio=3)


@dataclass(frozen=True)
class Rule:
    name: str
    preset: Callable[..., Attack]
    """Takes `step` and `steps`."""
    sizes: StepSizes

    def step_text(self, step: float) -> str:
        """Write a step size in the paper's units."""
        return f"{step:.3g}ε" if self.sizes is SIGN_SIZES else f"{step * PAPER_BATCH:g}"


def _hidden_sign(*, step: float, steps: int) -> Attack:
    return replace(pgd(steps=steps), update=HiddenSign(step))


PGD = Rule("PGD", pgd, SIGN_SIZES)
RAW_PGD = Rule("PGD (raw)", raw_pgd, RAW_SIZES)
RGD = Rule("RGD", rgd, RAW_SIZES)
HIDDEN_SIGN = Rule("hidden sign", _hidden_sign, SIGN_SIZES)
RULES = (PGD, RAW_PGD, RGD)


@dataclass(frozen=True)
class StepSearch:
    scores: dict[float, float]
    """By ascending step size. Lower is better."""

    @property
    def best(self) -> float:
        """The size with the least score, or the middle one of those that tie."""
        least = min(self.scores.values())
        tied = [step for step, score in self.scores.items() if score == least]
        return tied[len(tied) // 2]


def search_step(score: Callable[[float], float], sizes: StepSizes) -> StepSearch:
    """Try the sizes, and go on beyond an end for as long as that end is strictly the best."""
    scores = {step: score(step) for step in sizes.ascending}
    for _ in range(_MOST_EXTENSIONS):
        first, *_, last = sorted(scores)
        best, second = sorted(scores, key=scores.__getitem__)[:2]
        if best not in (first, last) or scores[best] == scores[second]:
            break
        further = best * sizes.ratio if best == last else best / sizes.ratio
        scores[further] = score(further)
    return StepSearch(dict(sorted(scores.items())))


def tune(
    tuning: Subject, name: str, attack_at: Callable[[float], CallableAttack[Any]], sizes: StepSizes
) -> StepSearch:
    """Search for the least robust accuracy, in percent, on the tuning samples."""

    def score(step: float) -> float:
        survivors = tuning.survivors(attack_at(step), 1, f"step search for {name}")
        return 100 * float(survivors.double().mean())

    return search_step(score, sizes)


def tune_rule(tuning: Subject, rule: Rule, steps: int) -> StepSearch:
    return tune(tuning, rule.name, lambda step: rule.preset(step=step, steps=steps), rule.sizes)


def tuning_note(tuning: Subject) -> str:
    return (
        f"Step sizes were chosen on {counted(len(tuning.data), 'other sample')}. A raw rule's α is "
        f"in the paper's units: {PAPER_BATCH} times jostle's step."
    )
