"""`jostle evaluate`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

from jostle.cli import groups, options, question
from jostle.cli.exits import Exit, explaining_errors, print_json, stop
from jostle.errors import InputError

if TYPE_CHECKING:
    from jostle.cli.sources import Loaded
    from jostle.evaluation.own_attacks import OwnAttack
    from jostle.evaluation.request import Request
    from jostle.evaluation.result import Result

Text = str | None


def evaluate(
    model: Annotated[
        str,
        groups.model(
            help="file.py:function or module:function that returns the model, or a name after "
            "timm:, torchvision:, hf: or robustbench:."
        ),
    ],
    data: Annotated[
        Path,
        groups.data(help="An .npz file, class folders, a CSV or Parquet file, CIFAR or MNIST."),
    ],
    eps: Annotated[
        Text,
        groups.threat(
            help="The radius, in the inputs' units: 8/255, or age=2,income=500. Under L0, a count."
        ),
    ] = None,
    norm: Annotated[str, groups.threat(help="The norm: Linf, L2, L1 or L0.")] = "Linf",
    patch: Annotated[
        Text, groups.threat(help="In place of --eps: a patch of 5 or 3x8 pixels, anywhere.")
    ] = None,
    smallest: Annotated[
        bool,
        groups.goal("--smallest", help="Find each sample's smallest perturbation. Needs no --eps."),
    ] = False,
    targets: Annotated[
        Text,
        groups.goal(
            "--targets",
            "--target",
            help="The class to reach, or an .npy file with one for each sample.",
        ),
    ] = None,
    source_classes: Annotated[
        Text, groups.data(help="Attack only samples of these classes: 3,5.")
    ] = None,
    reject: Annotated[Text, groups.goal(help="The classes by which the model abstains.")] = None,
    bounds: Annotated[
        str,
        groups.threat(
            help="Valid values: 0,1, or age=18:90,income=0:inf, or an .npy file of (lower, upper)."
        ),
    ] = "0,1",
    fixed: Annotated[Text, groups.threat(help="Columns that may not change: age,sex.")] = None,
    integer: Annotated[Text, groups.threat(help="Columns that stay whole numbers, or all.")] = None,
    mask: Annotated[
        Path | None, groups.threat(help="An .npy array: 1 where inputs may change.")
    ] = None,
    eight_bit: options.EightBit = False,
    checkpoint: options.Checkpoint = None,
    mean: options.Mean = None,
    std: options.Std = None,
    surrogate: Annotated[
        Text, groups.attack(help="A differentiable stand-in, named like --model.")
    ] = None,
    limit: options.Limit = None,
    layout: options.Layout = "auto",
    size: options.Size = None,
    resize: options.Resize = None,
    channels: options.Channels = None,
    classes: options.Classes = None,
    label_column: options.LabelColumn = None,
    ignore_columns: options.IgnoreColumns = None,
    effort: Annotated[
        str,
        groups.attack(help="quick, default or thorough. none runs only --attack and --examples."),
    ] = "default",
    attack: Annotated[
        list[str] | None,
        groups.attack(
            help="A further attack, as file.py:name or module:name: one of jostle's, such as "
            "jostle.attacks:APGD, a function (model, x, y) -> x_adv, or what builds either without "
            "arguments. May be repeated."
        ),
    ] = None,
    examples: Annotated[
        Path | None,
        groups.attack(
            help="A candidate for each input, in an .npy, .npz, .safetensors or .pt file."
        ),
    ] = None,
    radii: Annotated[
        Text, groups.goal(help="Smaller radii to report too, such as 2/255,4/255.")
    ] = None,
    audit: Annotated[
        int,
        groups.attack(help="Test the nearest survivors and this many others with far more work."),
    ] = 0,
    draws: Annotated[
        int, groups.attack(help="For a random model, average each gradient over this many passes.")
    ] = 8,
    seed: Annotated[int, groups.run(help="Decides every random choice of the search.")] = 0,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    compile: Annotated[bool, groups.run("--compile", help="Search with torch.compile.")] = False,
    half: Annotated[bool, groups.run("--half", help="Begin the search in float16.")] = False,
    time: Annotated[
        Text, groups.run(help="Stop with a partial result after 90s, 10m, 2h, ...")
    ] = None,
    max_passes: Annotated[
        int | None, groups.run(help="Stop with a partial result after this many passes.")
    ] = None,
    out: Annotated[
        Path | None,
        groups.output(help="A folder for examples and reports. A rerun goes on from it."),
    ] = None,
    html: Annotated[Path | None, groups.output(help="Write the report page to this file.")] = None,
    csv: Annotated[
        Path | None, groups.output(help="Write a row for each sample to this file.")
    ] = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    fail_under: Annotated[
        Text,
        groups.output(
            help="Exit with 1 below this robust accuracy (0.45), or if partial or unreliable."
        ),
    ] = None,
) -> None:
    """Find a model's robust accuracy: an upper bound, with a checked example for each break."""
    flags = SimpleNamespace(**locals())
    with explaining_errors("Repeat the command to go on." if out else ""):
        question.read_flags(flags)
        options.read_numbers(flags)
        flags.time = None if time is None else options.seconds("--time", time)
        flags.fail_under = None if fail_under is None else options.share("--fail-under", fail_under)
        _check(flags)
        _run(flags)


def _check(flags: SimpleNamespace) -> None:
    for spec in flags.attack or ():
        source, _, name = spec.rpartition(":")
        if not source or not all(part.isidentifier() for part in name.split(".")):
            raise InputError(
                f"--attack takes file.py:name or module:name, such as jostle.attacks:pgd, not "
                f"{spec!r}. A file of examples goes in --examples."
            )
    if flags.effort == "none" and not flags.attack and not flags.examples:
        raise InputError("--effort none runs only what you bring. Add --attack or --examples.")
    for path in filter(None, (flags.html, flags.csv)):
        in_run_folder = flags.out and path.parent.resolve() == flags.out.resolve()
        if path.is_dir() or not (path.parent.is_dir() or in_run_folder):
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")


def _run(flags: SimpleNamespace) -> None:
    from rich.console import Console

    from jostle.cli.sources import check_hub_flags, load_sources
    from jostle.cli.torchrun import torchrun_group
    from jostle.evaluation.session import run_evaluation
    from jostle.report.files import write_reports
    from jostle.report.terminal import print_summary
    from jostle.threat.arguments import read_bounds

    check_hub_flags(flags.model, flags.mean, flags.std, flags.bounds)
    flags.bounds, sources = read_bounds(flags.bounds), _sources(flags)
    # Whatever the user's code prints must not end up in the JSON.
    with torchrun_group() as rank, redirect_stdout(sys.stderr):
        loaded = load_sources(sources, flags.bounds, flags.device, flags.batch_size)
        loaded.data.sources = sources
        result = run_evaluation(loaded.model, loaded.data, _request(flags, loaded, sources))
    if rank:
        return
    if flags.json:
        print_json(result.to_dict())
    else:
        print_summary(result, Console(highlight=False))
    write_reports(result, loaded.data, html=flags.html, csv=flags.csv)
    if flags.out and not flags.quiet:
        print(f"Report: {flags.out / 'report.html'}", file=sys.stderr)
    if flags.fail_under is not None:
        _gate(result, flags.fail_under)


def _sources(flags: SimpleNamespace) -> dict[str, Any]:
    def absolute(path: Path | None) -> str | None:
        return None if path is None else str(path.expanduser().resolve())

    def located(spec: str) -> str:
        file, _, name = spec.rpartition(":")
        return f"{absolute(Path(file))}:{name}" if file.endswith(".py") else spec

    reading = options.data_options(flags)
    reading["classes"] = absolute(flags.classes)
    reading["source_classes"] = question.listed(flags.source_classes) or None
    brought = {
        "attack_specs": list(dict.fromkeys(map(located, flags.attack or ()))),
        "examples_file": absolute(flags.examples),
    }
    return {
        "model": located(flags.model),
        "checkpoint": absolute(flags.checkpoint),
        "data": absolute(flags.data),
        "data_options": {name: value for name, value in reading.items() if value is not None},
        **{name: value for name, value in brought.items() if value},
        "command": ["jostle", *sys.argv[1:]],
    }


def _request(flags: SimpleNamespace, loaded: "Loaded", sources: dict[str, Any]) -> "Request":
    import torch.distributed as dist

    from jostle.cli.sources import moved
    from jostle.data.tensor_files import read_candidates
    from jostle.evaluation.request import Request
    from jostle.loading import load_model

    return Request(
        threat=question.threat_of(flags, loaded),
        mean=flags.mean,
        std=flags.std,
        effort=flags.effort,
        attacks=_attacks(sources.get("attack_specs", [])),
        examples=flags.examples
        and read_candidates(flags.examples, loaded.data, loaded.total, flags.layout, flags.bounds),
        radii=flags.radii or (),
        smallest=flags.smallest,
        audit=flags.audit,
        surrogate=flags.surrogate and moved(load_model(flags.surrogate).model, loaded.device),
        draws=flags.draws,
        seed=flags.seed,
        batch_size=flags.batch_size,
        device=loaded.device,
        compile=flags.compile,
        half=flags.half,
        out=flags.out,
        time_limit=flags.time,
        max_passes=flags.max_passes,
        distributed=dist.is_available() and dist.is_initialized(),
        progress=not flags.quiet,
    )


def _attacks(specs: list[str]) -> list["OwnAttack"]:
    from jostle.evaluation.own_attacks import read_attacks
    from jostle.loading.user_code import load_attack

    attacks: list[OwnAttack] = []
    names: list[str] = []
    for spec in specs:
        source, _, name = spec.rpartition(":")
        attack = load_attack(source, name)
        names.append(name)
        number = names.count(name)
        try:
            attacks += read_attacks({f"{name} {number}" if number > 1 else name: attack})
        except InputError as error:
            raise InputError(
                f"--attack {spec}: {error}\nTo set an attack's arguments, name a function of your "
                "own that takes none and returns the attack."
            ) from None
    return attacks


def _gate(result: "Result", least: float) -> None:
    if not result.complete:
        stop(Exit.CHECK_FAILED, "Failed: the run is partial.")
    if not result.reliable:
        stop(Exit.CHECK_FAILED, "Failed: the figure is unreliable. See the warnings.")
    if result.robust_accuracy < least:
        stop(
            Exit.CHECK_FAILED, f"Failed: {result.question} {result.robust_accuracy:g} < {least:g}."
        )
