"""`jostle compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from jostle.cli.exits import explaining_errors, print_json
from jostle.cli.options import Json


def compare(
    runs: Annotated[list[Path], Argument(help="Two or more run folders, on the same data.")],
    json: Json = False,
) -> None:
    """Set runs side by side, with a paired test and the worst case over them."""
    with explaining_errors():
        from rich.console import Console

        from jostle.report import comparison, terminal

        compared = comparison.compare(runs)
        if json:
            print_json(compared.to_dict())
        else:
            terminal.print_comparison(compared, Console(highlight=False))
