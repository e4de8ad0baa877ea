"""`jostle evaluate`."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import jostle
from jostle.cli import groups, options, values
from jostle.cli.exits import Exit, print_json, stop, tell
from jostle.cli.groups import output, run
from jostle.cli.options import DataFlags, ModelFlags
from jostle.cli.outputs import data_files, model_files, refuse_overwriting, require_place
from jostle.cli.question import QuestionFlags
from jostle.errors import InputError

if TYPE_CHECKING:
    from jostle.cli.sources import Loaded

File = Path | None


@dataclass(frozen=True)
class SearchFlags:
    """Which attacks run, where, and for how long."""

    effort: Annotated[
        Literal["quick", "default", "thorough", "none"],
        groups.attack(metavar="LEVEL", help="quick, default, thorough, or none but your own."),
    ] = "default"
    attack: Annotated[
        list[str] | None,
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
    html = require_place(html, out, "report.html")
    csv = require_place(csv, out, "samples.csv")
    code = model_files(model.model, search.surrogate, question.criterion, *search.attack or ())
    files = [model.checkpoint, data.classes, search.examples, *question.files]
    refuse_overwriting([html, csv], [*code, *files, *data_files(data.data)], run=out)

    from rich.console import Console

    from jostle.cli import sources
    from jostle.cli.torchrun import torchrun_group
    from jostle.report.files import write_reports
    from jostle.report.terminal import print_summary

    sources.check_hub_flags(model.model, model.mean, model.std, question.value_range)
    # Whatever the user's code prints must not end up in the JSON.
    with torchrun_group() as rank, redirect_stdout(sys.stderr):
        found = sources.to_store(
            model, data, question.source_classes, search.attack, search.examples, question.criterion
        )
        loaded = sources.load_sources(found, question.value_range, search.device, search.batch_size)
        loaded.data.sources = found
        refuse_overwriting([html, csv], loaded.files())
        result = _evaluate(loaded, model, data, question, search, out, quiet)
    if rank:
        return
    if json:
        print_json(result.to_dict())
    else:
        print_summary(result, Console(highlight=False))
    write_reports(result, loaded.data, html=html, csv=csv)
    if out and not quiet:
        tell(f"Report: {out / 'report.html'}")
    if fail_under is not None:
        _gate(result, fail_under)


def _evaluate(
    loaded: "Loaded",
    model: ModelFlags,
    data: DataFlags,
    question: QuestionFlags,
    search: SearchFlags,
    out: File,
    quiet: bool,
) -> "jostle.Result":
    """Read the files that the flags name, and call `jostle.evaluate`."""
    from jostle.cli.sources import load_attacks, moved
    from jostle.cli.torchrun import is_distributed
    from jostle.data.tensor_files import read_candidates
    from jostle.loading import load_model

    targets, bounds, examples, surrogate = question.targets, question.bounds, None, None
    mask = loaded.array(question.mask, "a mask of 0 and 1") if question.mask else None
    if search.examples:
        reading = data.layout or "auto", question.value_range
        examples = read_candidates(search.examples, loaded.data, len(loaded.whole), *reading)
    if search.surrogate:
        surrogate = moved(load_model(search.surrogate).model, loaded.device)
    return jostle.evaluate(
        loaded.model,
        loaded.data,
        eps=question.eps,
        norm=question.norm,
        patch=question.patch,
        targets=loaded.array(targets, "the targets") if isinstance(targets, Path) else targets,
        reject=question.reject,
        criterion=loaded.criterion,
        smallest=question.smallest,
        bounds=loaded.array(bounds, "(lower, upper)", 1) if isinstance(bounds, Path) else bounds,
        mask=dict.fromkeys(question.fixed, False) if question.fixed else mask,
        integer=True if question.integer == ["all"] else question.integer or None,
        one_hot=[values.group(text) for text in question.one_hot or ()],
        eight_bit=question.eight_bit,
        radii=question.radii or (),
        mean=model.mean,
        std=model.std,
        effort=search.effort,
        attacks=load_attacks(search.attack),
        examples=examples,
        audit=search.audit,
        surrogate=surrogate,
        draws=search.draws,
        seed=search.seed,
        batch_size=search.batch_size,
        device=loaded.device,
        compile=search.compile,
        half=search.half,
        out=out,
        time_limit=search.time,
        max_passes=search.max_passes,
        distributed=is_distributed(),
        progress=not quiet,
    )


def _gate(result: "jostle.Result", least: float) -> None:
    if not result.complete:
        stop(Exit.CHECK_FAILED, "Failed: the run is partial.")
    if not result.reliable:
        stop(Exit.CHECK_FAILED, "Failed: the figure is unreliable. See the warnings.")
    if (figure := result.robust_accuracy) < least:
        stop(Exit.CHECK_FAILED, f"Failed: {result.question} {figure:g} < {least:g}.")
