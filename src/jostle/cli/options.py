"""Flags that several commands share, and readers of their values that need no PyTorch."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

from jostle.cli import groups
from jostle.errors import InputError, require_choice, require_within

if TYPE_CHECKING:
    from jostle.attacks import Attack
    from jostle.results.notice import Notice

Eps = Annotated[str, groups.threat(help="The radius, in the inputs' units, such as 8/255.")]
Norm = Annotated[str, groups.threat(help="The norm: Linf, L2 or L1.")]
Bounds = Annotated[str, groups.threat(help="The range of valid input values.")]
EightBit = Annotated[
    bool, groups.threat("--eight-bit", help="Accept only examples that survive saving as PNG.")
]

Checkpoint = Annotated[
    Path | None, groups.model(help="Weights for the model: safetensors or a state dict.")
]
Mean = Annotated[str | None, groups.model(help="Subtracted from the inputs, per channel: a,b,c.")]
Std = Annotated[
    str | None, groups.model(help="What inputs are then divided by, per channel: a,b,c.")
]

Limit = Annotated[int | None, groups.data(help="Use a reproducible subset of this size.")]
Layout = Annotated[
    str | None, groups.data(help="How to read arrays: auto, channels-last or as-stored.")
]
Size = Annotated[int | None, groups.data(help="Scale and crop images to this side.")]
Resize = Annotated[int | None, groups.data(help="Scale the shorter side to this first.")]
Channels = Annotated[int | None, groups.data(help="Load images as grey (1) or RGB (3).")]
Classes = Annotated[Path | None, groups.data(help="The model's class names, one a line.")]
PREPARATION = ("layout", "size", "resize", "channels", "classes")

LabelColumn = Annotated[
    str | None,
    groups.data(help="The table's column of labels. By default label, target, class, ..."),
]
IgnoreColumns = Annotated[
    list[str] | None,
    groups.data("--ignore-column", help="A column that the model does not take. May be repeated."),
]
COLUMNS = ("label_column", "ignore_columns")

BatchSize = Annotated[
    int | None, groups.run(help="Samples in a batch. By default it suits their size.")
]
Device = Annotated[str | None, groups.run(help="cpu, cuda, cuda:1, ... By default a GPU, if any.")]
Json = Annotated[bool, groups.output("--json", help="Print JSON in place of the summary.")]
Quiet = Annotated[bool, groups.output("--quiet", help="Show no progress.")]

# The attack that train and transfer craft their examples with.
Rule = Annotated[
    str, groups.attack(help="pgd, raw-pgd, rgd or scale-free-rgd, each on cross-entropy.")
]
Step = Annotated[
    str | None,
    groups.attack(
        help="The step size as a multiple of eps, so 0.25 for 2/255 at 8/255. By default 0.25 for "
        "pgd, and 4 for scale-free-rgd. For raw-pgd and rgd it multiplies the gradient."
    ),
]
Steps = Annotated[int, groups.attack(help="The attack's number of steps.")]

_LIMITED = (
    "seed",
    "batch_size",
    "draws",
    "audit",
    "max_passes",
    "steps",
    "epochs",
    "size",
    "resize",
)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
_USUAL_STEPS = {"pgd": 0.25, "raw-pgd": None, "rgd": None, "scale-free-rgd": 4.0}


def read_step(rule: str, text: str | None) -> float:
    require_choice("--attack", rule, _USUAL_STEPS)
    step = _USUAL_STEPS[rule] if text is None else number("--step", text)
    if step is None:
        raise InputError(
            f"--attack {rule} needs a --step that suits the model: try 1, 10 and 100. "
            "scale-free-rgd needs no such search."
        )
    return step


def doubt_step(flags: SimpleNamespace) -> "Notice | None":
    """Papers give the step in the inputs' units. As a multiple of eps, that is next to nothing."""
    from jostle.results.notice import Notice

    if flags.step is None or flags.attack in ("raw-pgd", "rgd"):
        return None
    step = number("--step", flags.step)
    reach = step * (1 if flags.attack == "fast" else flags.steps)
    if reach >= 1 or not 0 < step <= 2 * flags.eps:
        return None
    return Notice(
        f"--step is a multiple of eps, so these steps together cover only {reach:.0%} of the "
        f"radius. For steps of {flags.step} in the inputs' units, give --step "
        f"{step / flags.eps:.3g}.",
        "absolute-step",
    )


def build_attack(rule: str, step: float, steps: int) -> "Attack":
    from jostle.attacks import Attack, pgd, raw_pgd, rgd
    from jostle.parts import CrossEntropy, ScaleFreeRGD

    if rule == "scale-free-rgd":
        return Attack(loss=CrossEntropy(), update=ScaleFreeRGD(step), steps=steps, keep="last")
    return {"pgd": pgd, "raw-pgd": raw_pgd, "rgd": rgd}[rule](step=step, steps=steps)


def number(flag: str, text: str) -> float:
    """A decimal number, or a fraction such as 8/255."""
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{flag} takes a number such as 0.5 or 8/255, not {text!r}.") from None


def read_numbers(flags: SimpleNamespace) -> None:
    """Replace the text of --eps and of the lists of numbers, and refuse what is past a limit."""
    if flags.eps is not None:
        flags.eps = number("--eps", flags.eps)
    for name in ("bounds", "mean", "std", "radii"):
        if (text := getattr(flags, name, None)) is not None:
            setattr(flags, name, [number(f"--{name}", part) for part in text.split(",")])
    require_within("radii", len(getattr(flags, "radii", None) or ()), "The number of --radii")
    for name in _LIMITED:
        require_within(name, getattr(flags, name, None), f"--{name.replace('_', '-')}")


def data_options(flags: SimpleNamespace) -> dict[str, Any]:
    """The flags that were given about how the data is read."""
    names = ("limit", *PREPARATION, *COLUMNS)
    return {name: value for name in names if (value := getattr(flags, name)) is not None}


def share(flag: str, text: str) -> float:
    """0.45 or 45%."""
    percent = text.strip().endswith("%")
    value = number(flag, text.strip().removesuffix("%")) / (100 if percent else 1)
    if not 0 <= value <= 1:
        raise InputError(f"{flag} takes a fraction such as 0.45, or a percentage such as 45%.")
    return round(value, 12)  # 57% must equal 57/100


def seconds(flag: str, text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smh]?)", text.strip().lower())
    if not match:
        raise InputError(f"{flag} takes a duration such as 90s, 10m or 2h, not {text!r}.")
    return float(match[1]) * _SECONDS[match[2]]
