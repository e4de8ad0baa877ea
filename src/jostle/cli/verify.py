"""`jostle verify`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument

from jostle.cli import groups
from jostle.cli.exits import Exit, explaining_errors, print_json, stop
from jostle.cli.options import BatchSize, Checkpoint, Device, Json
from jostle.errors import InputError

_MOST_LISTED = 20


def verify(
    run: Annotated[Path, Argument(help="A folder that jostle evaluate --out wrote.")],
    model: Annotated[
        str | None, groups.model(help="By default the model that the run names.")
    ] = None,
    checkpoint: Checkpoint = None,
    data: Annotated[
        Path | None, groups.data(help="By default the data that the run names.")
    ] = None,
    batch_size: BatchSize = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Check every stored example against the model again, without the search."""
    with explaining_errors(), redirect_stdout(sys.stderr):
        from jostle.cli.sources import load_sources
        from jostle.evaluation import verification
        from jostle.runs.folder import RunFolder

        folder = RunFolder(run)
        given = {"model": model, "checkpoint": checkpoint, "data": data}
        sources = {"checkpoint": None, "data_options": {}} | folder.load_result().settings[
            "sources"
        ]
        sources |= {name: value for name, value in given.items() if value is not None}
        if "model" not in sources or "data" not in sources:
            raise InputError(
                f"The run in {run} was made from Python. Give --model and --data, or call "
                "jostle.verify(run, model, data)."
            )
        print(f"Loading the model {sources['model']!r}")
        threat = verification.stored_threat(folder)
        bounds = threat.bounds if threat.has_one_range else (0.0, 1.0)  # as evaluate read the data
        loaded = load_sources(sources, bounds, device, batch_size)
        outcome = verification.verify(
            run, loaded.model, loaded.data, batch_size=batch_size, device=loaded.device
        )
    if json:
        print_json({"checked": outcome.checked, "failed": list(outcome.failed)})
    else:
        print(f"{outcome.checked} examples checked, {len(outcome.failed)} failed.")
    if outcome.failed:
        listed = ", ".join(map(str, outcome.failed[:_MOST_LISTED]))
        more = ", ..." if len(outcome.failed) > _MOST_LISTED else ""
        stop(Exit.CHECK_FAILED, f"No valid example for samples {listed}{more}")
