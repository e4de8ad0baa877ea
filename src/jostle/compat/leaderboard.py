"""Entries for RobustBench's leaderboard."""

import json
import math
from os import PathLike
from pathlib import Path
from typing import Any

from jostle.compat.autoattack import AutoAttack, Figures
from jostle.errors import InputError, require_choice
from jostle.evaluation.result import Result
from jostle.files import write_json
from jostle.report.wording import radius
from jostle.runs.identity import nearly_equal

_BOARDS = {  # classes, test images, and the radius under each norm
    "cifar10": (10, 10_000, {"Linf": 8 / 255, "L2": 0.5}),
    "cifar100": (100, 10_000, {"Linf": 8 / 255}),
    "imagenet": (1000, 5000, {"Linf": 4 / 255}),
}
_DETAILS = (
    *("link", "name", "authors", "additional_data", "number_forward_passes", "venue"),
    *("architecture", "reported", "footnote"),
)
_OTHER_THREATS = (
    *("mask", "eight_bit", "targets", "reject", "patch", "integer", "feature_bounds"),
    *("extra_inputs", "criterion", "one_hot"),
)
_NOT_ONE_FUNCTION = ("random-model", "random-outputs", "training-mode")
_TOLERANCE = 0.01  # of an output: devices and batch sizes round differently


def leaderboard_entry(
    autoattack: AutoAttack | None = None,
    *,
    dataset: str,
    external: Result | None = None,
    out: str | PathLike[str] | None = None,
    **details: Any,
) -> dict[str, Any]:
    """Make a model's entry for RobustBench's leaderboard, as in its `model_info` folder.

    Args:
        autoattack: A drop-in that has run `run_standard_evaluation` in its unchanged standard
            version. Nothing else can supply `autoattack_acc`.
        dataset: "cifar10", "cifar100" or "imagenet". The threat must be one that it is ranked by.
        external: A result of `jostle.evaluate` on the same samples. Its figure goes under
            `external`, the leaderboard's field for other evaluations, and a footnote names it.
        out: A JSON file to write the entry to.
        **details: Any of `link`, `name`, `authors`, `additional_data`, `number_forward_passes`,
            `venue`, `architecture`, `reported` and `footnote`.

    Raises:
        InputError: A run does not fit the leaderboard. The message says how.
    """
    require_choice("dataset", dataset, _BOARDS)
    for name in details:
        require_choice("A detail of the entry", name, _DETAILS)
    runs, notes = {}, [details.get("footnote")]
    if autoattack is not None:
        runs["autoattack_acc"] = _of_autoattack(autoattack)
    if external is not None:
        runs["external"] = _of_result(external)
        notes.append(
            f"{_percent(external.robust_accuracy)}% robust accuracy is by jostle "
            f"{external.settings['versions']['jostle']} with effort {external.settings['effort']}, "
            "not by AutoAttack."
        )
    if not runs:
        raise InputError("Give an AutoAttack that has run, a result as external=, or both.")
    first, *others = runs.values()
    for run in runs.values():
        _check_threat(run, dataset)
    if any(not _same_case(first, other) for other in others):
        raise InputError(
            "The two runs differ in their norm, their labels, their clean accuracy or the model's "
            "outputs. Run both on the same model and the same samples."
        )
    _, count, radii = _BOARDS[dataset]
    if len(first.labels) != count:
        notes.append(f"Evaluated on {len(first.labels):,} images, not on the usual {count:,}.")
    entry = {name: details.get(name) for name in _DETAILS if name != "footnote"} | {
        "dataset": dataset,
        "eps": radius(radii[first.norm]),
        "clean_acc": _percent(first.clean_accuracy),
        **{field: _percent(run.robust_accuracy) for field, run in runs.items()},
        "unreliable": any(notice.unreliable for run in runs.values() for notice in run.warnings),
    }
    if footnote := " ".join(str(note) for note in notes if note):
        entry["footnote"] = footnote
    if out is not None:
        _write(entry, Path(out).expanduser())
    return entry


def _of_autoattack(adversary: object) -> Figures:
    if not isinstance(adversary, AutoAttack):
        raise InputError(
            f"Only jostle.AutoAttack can supply AutoAttack's figure, and this is a "
            f"{type(adversary).__name__}. Give a result of jostle.evaluate as external=."
        )
    if adversary._departures:
        raise InputError(
            "Only the unchanged standard version counts as AutoAttack on the leaderboard, but here "
            f"{'; '.join(adversary._departures)}. Run a new AutoAttack with version='standard'."
        )
    if adversary._figures is None:
        raise InputError("This AutoAttack has no figure yet. Call run_standard_evaluation first.")
    return adversary._figures


def _of_result(result: object) -> Figures:
    if not isinstance(result, Result):
        raise InputError(
            f"external must be a result of jostle.evaluate, not a {type(result).__name__}."
        )
    settings = result.settings
    other = [key for key in _OTHER_THREATS if settings.get(key, False) is not False]
    other += ["bounds"] * (list(settings["bounds"]) != [0, 1])
    if other:
        raise InputError(
            f"The leaderboard has no threat with {other[0]}. Evaluate again without setting it."
        )
    if not result.complete:
        raise InputError("A limit ended this evaluation early. Finish it first.")
    model = result._origin.manifest["model"]
    problem = settings["norm"], settings["eps"], settings["classes"], result.labels
    shares = result.clean_accuracy, result.robust_accuracy
    return Figures(*problem, *shares, result.warnings, model and model["outputs"])


def _check_threat(run: Figures, dataset: str) -> None:
    classes, _, radii = _BOARDS[dataset]
    wanted = radii.get(run.norm, math.nan)
    if not isinstance(run.eps, float) or not math.isclose(run.eps, wanted, rel_tol=1e-4):
        ranked = " and ".join(f"{norm} {radius(eps)}" for norm, eps in radii.items())
        raise InputError(
            f"The leaderboard ranks {dataset} at {ranked}, but this run is at {run.norm} "
            f"{run.eps}. Run it again with that threat."
        )
    if run.classes != classes:
        raise InputError(
            f"{dataset} has {classes} classes, but the model has {run.classes}. Check dataset."
        )
    if any(notice.code in _NOT_ONE_FUNCTION for notice in run.warnings):
        raise InputError(
            "The leaderboard takes deterministic models only, and this one was random or in "
            "training mode. Call model.eval(), and run it again."
        )


def _same_case(one: Figures, other: Figures) -> bool:
    # On another device or batch size, a few inputs near a boundary may change sides.
    alike = abs(one.clean_accuracy - other.clean_accuracy) <= 1e-3
    if one.outputs and other.outputs:
        alike &= nearly_equal(one.outputs, other.outputs, _TOLERANCE)
    return alike and one.norm == other.norm and one.labels.equal(other.labels)


def _percent(share: float) -> str:
    return f"{100 * share:.2f}"


def _write(entry: dict[str, Any], path: Path) -> None:
    try:
        json.dumps(entry, allow_nan=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, entry)
    except (TypeError, ValueError, OSError) as error:
        raise InputError(
            f"Cannot write the entry: {error}. out must name a file that can be written, and the "
            "details must be text, numbers or booleans."
        ) from None
