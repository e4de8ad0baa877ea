"""The flags of `jostle evaluate` that say what the attacker wants and may do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from jostle.cli import options, values
from jostle.cli.groups import goal, threat
from jostle.errors import InputError

Names = list[str] | None


@dataclass(frozen=True)
class QuestionFlags:
    """The threat and the goal. Columns and classes stay text, for `jostle.evaluate` to find."""

    eps: Annotated[
        float | dict[str, float] | None,
        threat(help="The radius, in the inputs' units: 8/255, or age=2,debt=9. Under L0, a count."),
        values.radius,
    ] = None
    norm: Annotated[str, threat(help="The norm: Linf, L2, L1 or L0.")] = "Linf"
    patch: Annotated[
        tuple[int, int] | None, threat(help="In place of --eps: 5 or 3x8 pixels."), values.sides
    ] = None
    bounds: Annotated[
        values.Range | dict[str, values.OpenRange] | Path,
        threat(help="Valid values: 0,1, or age=18:90,debt=0:inf, or a .npy of (lower, upper)."),
        values.bounds,
    ] = (0, 1)
    fixed: Annotated[Names, threat(help="Columns that may not change: a,b."), values.names] = None
    integer: Annotated[Names, threat(help="Columns that stay whole, or all."), values.names] = None
    one_hot: Annotated[
        Names, threat(help="One category's columns: a,b,c, or a for all named a_... Repeatable.")
    ] = None
    mask: Annotated[Path | None, threat(help="An .npy array: 1 where inputs may change.")] = None
    eight_bit: options.EightBit = False
    targets: Annotated[
        str | Path | None,
        goal(help="The class to reach, or an .npy file with one for each sample."),
        values.text_or_file,
    ] = None
    reject: Annotated[Names, goal(help="Classes by which the model abstains."), values.names] = None
    criterion: Annotated[
        str | None,
        goal(help="What counts as success: 'TopK(5)', 'Tolerance(0.5)', ... or file.py:function."),
    ] = None
    source_classes: Annotated[Names, goal(help="Attack only these classes."), values.names] = None
    smallest: Annotated[bool, goal(help="Find each smallest perturbation. Needs no --eps.")] = False
    radii: Annotated[
        list[float] | None, goal(help="Smaller radii to report too: 2/255,4/255."), values.numbers
    ] = None

    def __post_init__(self) -> None:
        if self.fixed and self.mask:
            raise InputError("--fixed and --mask both say what may change. Give one of them.")

    @property
    def value_range(self) -> values.Range:
        """The range over which the grey levels of images are spread."""
        return self.bounds if isinstance(self.bounds, tuple) else (0, 1)

    @property
    def files(self) -> list[Path]:
        return [value for value in vars(self).values() if isinstance(value, Path)]
