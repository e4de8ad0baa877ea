"""`jostle demo`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from jostle.cli.outputs import require_place


def demo(
    console: Console,
    html: Annotated[Path, Option(help="Where to write the report.")] = Path("jostle-demo.html"),
) -> None:
    """Set plain PGD, AutoAttack and jostle side by side, on a small model that it trains first."""
    require_place(html)
    from jostle.demo import run_demo

    run_demo(console, html)
