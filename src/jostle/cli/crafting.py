"""The flags of the one attack with which `train` and `transfer` craft their examples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from jostle.cli import groups, values
from jostle.errors import InputError
from jostle.results.notice import Notice

if TYPE_CHECKING:
    from jostle.attacks import Attack

# The other rules multiply the raw gradient, whose size depends on the model.
_USUAL_STEPS = {"pgd": 0.25, "scale-free-rgd": 4.0, "fast": 1.25}


@dataclass(frozen=True)
class CraftingFlags:
    """The threat, and the attack under it."""

    eps: Annotated[float, groups.threat(help="The radius, such as 8/255."), values.number]
    norm: Annotated[str, groups.threat(help="The norm: Linf, L2 or L1.")] = "Linf"
    bounds: Annotated[values.Range, groups.threat(help="Valid input values."), values.pair] = (0, 1)
    attack: Annotated[
        Literal["pgd", "raw-pgd", "rgd", "scale-free-rgd", "fast"],
        groups.attack(
            metavar="RULE", help="pgd, raw-pgd, rgd, scale-free-rgd, or fast (one step)."
        ),
    ] = "pgd"
    step: Annotated[
        float | None,
        groups.attack(
            help="The step size as a multiple of eps, so 0.25 for 2/255 at 8/255. By default 0.25 "
            "for pgd, 4 for scale-free-rgd and 1.25 for fast. For raw-pgd and rgd it multiplies "
            "the gradient."
        ),
        values.number,
    ] = None
    steps: Annotated[int | None, groups.attack(help="The attack's steps. By default 10.")] = None

    @property
    def step_size(self) -> float:
        if self.step is None and self.attack not in _USUAL_STEPS:
            raise InputError(
                f"--attack {self.attack} needs a --step that suits the model: try 1, 10 and 100. "
                "scale-free-rgd needs no such search."
            )
        return _USUAL_STEPS[self.attack] if self.step is None else self.step

    def build(self) -> "Attack":
        """Build the attack, with a warning if its step seems to be in the inputs' units."""
        from jostle.attacks import Attack, pgd, raw_pgd, rgd
        from jostle.parts import CrossEntropy, ScaleFreeRGD

        if self.attack == "fast" and self.steps not in (None, 1):
            raise InputError("--attack fast takes one step. Leave out --steps, or use pgd.")
        step = self.step_size
        steps = 1 if self.attack == "fast" else 10 if self.steps is None else self.steps
        # Papers give the step in the inputs' units. As a multiple of eps, that is next to nothing.
        looks_absolute = self.step and 0 < step <= 2 * self.eps and step * steps < 1
        if looks_absolute and self.attack in _USUAL_STEPS:
            Notice(
                f"--step is a multiple of eps, so these steps together cover only "
                f"{step * steps:.0%} of the radius. For steps of {step:g} in the inputs' units, "
                f"give --step {step / self.eps:.3g}.",
                "absolute-step",
            ).warn()
        if self.attack == "scale-free-rgd":
            return Attack(loss=CrossEntropy(), update=ScaleFreeRGD(step), steps=steps, keep="last")
        return {"raw-pgd": raw_pgd, "rgd": rgd}.get(self.attack, pgd)(step=step, steps=steps)
