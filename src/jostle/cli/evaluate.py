"""`jostle evaluate`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from rich.console import Console

import jostle
from jostle.cli import groups, options, values
from jostle.cli.exits import Exit, print_json, stop, tell
from jostle.cli.groups import goal, output, run, threat
from jostle.cli.options import DataFlags, ModelFlags
from jostle.cli.outputs import data_files, model_files, refuse_overwriting, require_place
from jostle.errors import InputError

if TYPE_CHECKING:
    from jostle.cli.sources import Loaded

File = Path | None
Names = list[str] | None

# What each flag's .npy file holds, and along which axis it may have a row for each sample.
_ARRAYS = {
    "mask": ("a mask of 0 and 1", 0),
    "targets": ("the targets", 0),
    "bounds": ("(lower, upper)", 1),
}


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
    integer: Annotated[
        Names | bool, threat(help="Columns that stay whole, or all."), values.names_or_all
    ] = None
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

    @property
    def value_range(self) -> values.Range:
        """The range over which the grey levels of images are spread."""
        return self.bounds if isinstance(self.bounds, tuple) else (0, 1)


@dataclass(frozen=True)
class SearchFlags:
    """Which attacks run, where, and for how long."""

    effort: Annotated[
        Literal["quick", "default", "thorough", "none"],
        groups.attack(metavar="LEVEL", help="quick, default, thorough, or none but your own."),
    ] = "default"
    attack: Annotated[
        Names,
        groups.attack(
            help="A further attack, as file.py:name or module:name: one of jostle's, such as "
            "jostle.attacks:APGD, a function (model, x, y) -> x_adv, or what builds either without "
            "arguments. Repeatable."
        ),
    ] = None
    examples: Annotated[
        File, groups.attack(help="A candidate for each input: .npy, .npz, .safetensors or .pt.")
    ] = None
    surrogate: Annotated[
        str | None, groups.attack(help="A differentiable stand-in, named like --model.")
    ] = None
    audit: Annotated[
        int, groups.attack(help="Test the nearest survivors and this many others much harder.")
    ] = 0
    draws: Annotated[int, groups.attack(help="Passes in each gradient of a random model.")] = 8
    seed: options.Seed = 0
    batch_size: options.BatchSize = None
    device: options.Device = None
    compile: Annotated[bool, run(help="Search with torch.compile.")] = False
    half: Annotated[bool, run(help="Begin the search in float16.")] = False
    time: Annotated[float | None, run(help="Stop after 90s, 10m, 2h, ..."), values.seconds] = None
    max_passes: Annotated[int | None, run(help="Stop after this many passes.")] = None


def evaluate(
    console: Console,
    model: ModelFlags,
    data: DataFlags,
    question: QuestionFlags,
    search: SearchFlags,
    out: Annotated[File, output(help="A folder for the run. A rerun goes on from it.")] = None,
    html: Annotated[File, output(help="Write the report page to this file.")] = None,
    csv: Annotated[File, output(help="Write a row for each sample to this file.")] = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    fail_under: Annotated[
        float | None,
        output(help="Exit with 1 below this robust accuracy (0.45), or if partial or unreliable."),
        values.share,
    ] = None,
) -> None:
    """Find a model's robust accuracy: an upper bound, with a checked example for each break."""
    if fail_under is not None and question.smallest and question.eps is None:
        raise InputError("--fail-under tests the figure at one radius. Give that as --eps.")
    if question.fixed and question.mask:
        raise InputError("--fixed and --mask both say what may change. Give one of them.")
    html = require_place(html, out, "report.html")
    csv = require_place(csv, out, "samples.csv")
    flags = vars(model) | vars(data) | vars(question) | vars(search)
    files = [value for value in flags.values() if isinstance(value, Path)]
    code = model_files(model.model, search.surrogate, question.criterion, *search.attack or ())
    refuse_overwriting([html, csv], [*code, *files, *data_files(data.data)], run=out)

    from jostle.cli.sources import check_hub_flags, load_sources
    from jostle.cli.torchrun import torchrun_group
    from jostle.report.files import write_reports
    from jostle.report.terminal import print_summary

    check_hub_flags(model.model, model.mean, model.std, question.value_range)
    sources = _sources(model, data, question, search)
    with torchrun_group() as ranks:
        loaded = load_sources(sources, question.value_range, search.device, search.batch_size)
        loaded.data.sources = sources
        arguments = _arguments(loaded, question, search, data.layout or "auto")
        refuse_overwriting([html, csv], loaded.files())
        result = jostle.evaluate(
            loaded.model,
            loaded.data,
            mean=model.mean,
            std=model.std,
            out=out,
            distributed=ranks.count > 1,
            progress=not quiet,
            **arguments,
        )
    if not ranks.leads:
        return
    if json:
        print_json(console, result.to_dict())
    else:
        print_summary(result, console)
    write_reports(result, loaded.data, html=html, csv=csv)
    if out and not quiet:
        tell(f"Report: {out / 'report.html'}")
    if fail_under is not None:
        _gate(result, fail_under)


def _sources(
    model: ModelFlags, data: DataFlags, question: QuestionFlags, search: SearchFlags
) -> dict[str, Any]:
    """Describe a run's inputs as its folder stores them, so that `verify` finds them anywhere."""
    reading = vars(data) | {"data": None, "classes": _absolute(data.classes)}
    reading |= {"source_classes": question.source_classes}
    further = {
        "attack_specs": list(dict.fromkeys(map(_located, search.attack or ()))),
        "examples_file": _absolute(search.examples),
        "criterion": question.criterion and _located(question.criterion),
    }
    return {
        "model": _located(model.model),
        "checkpoint": _absolute(model.checkpoint),
        "data": _absolute(data.data),
        "data_options": {name: value for name, value in reading.items() if value is not None},
        **{name: value for name, value in further.items() if value},
        "command": ["jostle", *sys.argv[1:]],
    }


def _absolute(path: File) -> str | None:
    return None if path is None else str(path.expanduser().resolve())


def _located(spec: str) -> str:
    file, _, name = spec.rpartition(":")
    return f"{_absolute(Path(file))}:{name}" if file.endswith(".py") else spec


def _arguments(
    loaded: "Loaded", question: QuestionFlags, search: SearchFlags, layout: str
) -> dict[str, Any]:
    """Turn flags into arguments of `jostle.evaluate`, by reading the files that they name."""
    from jostle.cli.sources import load_attacks, moved
    from jostle.data.tensor_files import read_candidates
    from jostle.loading import load_model

    given = vars(question) | vars(search)
    given["criterion"], given["device"] = loaded.criterion, loaded.device
    del given["source_classes"], given["attack"]
    given["time_limit"] = given.pop("time")
    given["attacks"] = load_attacks(loaded.data.sources.get("attack_specs", ()))
    given["one_hot"] = [values.names(g) if "," in g else g.strip() for g in question.one_hot or ()]
    if fixed := given.pop("fixed"):
        given["mask"] = dict.fromkeys(fixed, False)
    for name, (meaning, axis) in _ARRAYS.items():
        if isinstance(given[name], Path):
            given[name] = loaded.array(given[name], meaning, axis)
    if search.examples:
        reading = len(loaded.whole), layout, question.value_range
        given["examples"] = read_candidates(search.examples, loaded.data, *reading)
    if search.surrogate:
        given["surrogate"] = moved(load_model(search.surrogate).model, loaded.device)
    return {name: value for name, value in given.items() if value is not None}


def _gate(result: "jostle.Result", least: float) -> None:
    if not result.complete:
        stop(Exit.CHECK_FAILED, "Failed: the run is partial.")
    if not result.reliable:
        stop(Exit.CHECK_FAILED, "Failed: the figure is unreliable. See the warnings.")
    if (figure := result.robust_accuracy) < least:
        stop(Exit.CHECK_FAILED, f"Failed: {result.question} {figure:g} < {least:g}.")
