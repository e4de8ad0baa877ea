"""The attacks of the RGD and T-MIFPE papers, as the papers ran them."""

from dataclasses import replace

from jostle.attacks.composed import Attack
from jostle.parts import RGD, TMIFPE, Cosine, CrossEntropy, Momentum, RawPGD, SignPGD, Uniform
from jostle.parts.schedules import Schedule


def pgd(*, step: float = 0.25, steps: int = 7) -> Attack:
    """Sign steps of `step`·ε on cross-entropy from a uniform start. Returns the last point."""
    return Attack(
        loss=CrossEntropy(), update=SignPGD(step), start=Uniform(), steps=steps, keep="last"
    )


def raw_pgd(*, step: float, steps: int = 7) -> Attack:
    """Steps of `step`·g on cross-entropy from the clean input. Returns the last point."""
    return Attack(loss=CrossEntropy(), update=RawPGD(step), steps=steps, keep="last")


def rgd(*, step: float, steps: int = 7) -> Attack:
    """`raw_pgd` on a hidden variable that is never clipped. `step` is the paper's α over 128."""
    return replace(raw_pgd(step=step, steps=steps), update=RGD(step))


def tmifpe_pgd(*, steps: int = 100, schedule: Schedule | None = None) -> Attack:
    """Sign steps with momentum on T-MIFPE from a uniform start. Returns the best point.

    Step i of N has the size ε(1 + cos(πi/N)). `schedule=Linear()` gives the linear decay from 2ε
    that the paper also mentions.
    """
    return Attack(
        loss=TMIFPE(),
        update=Momentum(SignPGD(2.0)),
        schedule=schedule or Cosine(),
        start=Uniform(),
        steps=steps,
    )


def tmifpe_multi_targeted(
    *, steps: int = 100, schedule: Schedule | None = None, rivals: int = 9
) -> Attack:
    """`tmifpe_pgd` aimed in turn at the wrong classes with the highest clean logits."""
    return replace(tmifpe_pgd(steps=steps, schedule=schedule), rivals=rivals)
