"""`jostle verify`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument

import jostle
from jostle.cli import groups, options
from jostle.cli.exits import Exit, print_json, stop, tell
from jostle.errors import InputError
from jostle.names import listed


def verify(
    console: Console,
    run: Annotated[Path, Argument(help="A folder that jostle evaluate --out wrote.")],
    model: Annotated[str | None, groups.model(help="By default the run's own model.")] = None,
    checkpoint: options.Checkpoint = None,
    data: Annotated[Path | None, groups.data(help="By default the run's own data.")] = None,
    criterion: Annotated[str | None, groups.goal(help="By default the run's own one.")] = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Check every stored example against the model again, without the search."""
    from jostle.cli.sources import load_sources
    from jostle.evaluation.verification import stored_threat
    from jostle.runs.folder import RunFolder

    given = {"model": model, "checkpoint": checkpoint, "data": data, "criterion": criterion}
    sources = dict(jostle.load_result(run).settings["sources"])
    own_code = sources.get("criterion", "")
    if model and not criterion and ":" in own_code:  # --model is how one avoids a stranger's code
        raise InputError(
            f"The run's criterion is {own_code!r}, and loading it runs that code. Give --criterion "
            "beside --model."
        )
    sources |= {name: value for name, value in given.items() if value is not None}
    if "model" not in sources or "data" not in sources:
        raise InputError(
            f"The run in {run} was made from Python. Give --model and --data, or call "
            "jostle.verify(run, model, data)."
        )
    tell(f"Loading the model {sources['model']!r}")
    threat = stored_threat(RunFolder(run))
    bounds = threat.bounds if threat.has_one_range else (0, 1)  # as evaluate read the data
    loaded = load_sources(sources, bounds, device, batch_size)
    outcome = jostle.verify(
        run,
        loaded.model,
        loaded.data,
        criterion=loaded.criterion,
        batch_size=batch_size,
        device=loaded.device,
    )
    if json:
        print_json(console, {"checked": outcome.checked, "failed": list(outcome.failed)})
    else:
        console.out(f"{outcome.checked} examples checked, {len(outcome.failed)} failed.")
    if outcome.failed:
        stop(Exit.CHECK_FAILED, f"No valid example for samples {listed(outcome.failed, 20)}")
