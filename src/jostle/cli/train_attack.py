"""The attack that the flags of `jostle train` and `jostle transfer` name."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from jostle.cli import values
from jostle.errors import InputError, require_choice

if TYPE_CHECKING:
    from jostle.attacks import Attack

Rule = Annotated[str, Option(help="pgd, raw-pgd, rgd or scale-free-rgd, each on cross-entropy.")]
Step = Annotated[
    str | None,
    Option(help="The step size. By default 0.25 (of eps) for pgd, and 4 for scale-free-rgd."),
]
Steps = Annotated[int, Option(help="The attack's number of steps.")]

_USUAL_STEPS = {"pgd": 0.25, "raw-pgd": None, "rgd": None, "scale-free-rgd": 4.0}


def read_step(rule: str, text: str | None) -> float:
    require_choice("--attack", rule, _USUAL_STEPS)
    step = _USUAL_STEPS[rule] if text is None else values.number("--step", text)
    if step is None:
        raise InputError(
            f"--attack {rule} needs a --step that suits the model: try 1, 10 and 100. "
            "scale-free-rgd needs no such search."
        )
    return step


def build_attack(rule: str, step: float, steps: int) -> "Attack":
    from jostle.attacks import Attack, pgd, raw_pgd, rgd
    from jostle.parts import CrossEntropy, ScaleFreeRGD

    if rule == "scale-free-rgd":
        return Attack(loss=CrossEntropy(), update=ScaleFreeRGD(step), steps=steps, keep="last")
    return {"pgd": pgd, "raw-pgd": raw_pgd, "rgd": rgd}[rule](step=step, steps=steps)
