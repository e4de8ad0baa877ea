"""The error that the T-MIFPE paper bounds but does not measure: real gradients against exact."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pickle import PicklingError

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from jostle.attacks import tmifpe_pgd
from jostle.errors import InputError
from jostle.models.opening import open_model
from jostle.parts.logits import nearest_rivals
from jostle.results.store import Table as Tensors
from jostle.studies.contest import require_dense_norm
from jostle.studies.figures import panels
from jostle.studies.options import MODEL_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.rounding import LOSSES, Twins
from jostle.studies.scenarios import PRECISIONS, Scenario
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject
from jostle.studies.tables import Cell, Table
from jostle.studies.values import Value

NEEDS = ("model", "data")
TAKES = MODEL_FLAGS | {"eps": 8 / 255, "norm": "Linf", "steps": (10,)}

_LEAST_DRAWN = 1e-17  # stands in for 0 on the logarithmic axis

_Errors = dict[tuple[Scenario, str], Tensor]


def run(study: Study) -> Outcome:
    require_dense_norm(study.options)
    subject = study.subject()
    for dtype in PRECISIONS.values():
        with _twins(subject, dtype):
            pass  # refuse a model that cannot change its precision before any work
    work = partial(_measure, subject, study.steps)
    found = subject.measure("gradients", ["error", study.steps], work)
    errors = {
        (scenario, precision): found[key]
        for scenario in Scenario
        for precision in PRECISIONS
        if len(found[key := f"{scenario.name} {precision}"])
    }
    rows: list[list[Cell]] = [
        [str(scenario), len(measured), precision, loss, *_summary(measured[:, number])]
        for (scenario, precision), measured in errors.items()
        for number, loss in enumerate(LOSSES)
    ]
    notes = [
        subject.describe(),
        "The error is the distance between a gradient and the exact one, both at unit length: 1 if "
        "the gradient is lost to zero. The exact one is taken in 64 bits, in a form that cannot "
        "cancel, at the same rounded weights and inputs. For the loss alone, only the logits and "
        "their gradient are rounded.",
        f"The successful scenarios are at the points that {study.steps} steps of T-MIFPE broke. "
        f"The figure shows an error of 0 at {_LEAST_DRAWN:g}.",
    ]
    columns = ["scenario", "samples", "precision", "loss", "median error", "90th percentile"]
    columns += ["median, loss alone", "wrong signs (%)", "lost (%)"]
    table = Table("The measured error of the input gradient", columns, rows)
    return Outcome(notes, {"error": table}, {"error": partial(_draw, errors)})


@contextmanager
def _twins(subject: Subject, dtype: torch.dtype) -> Iterator[Twins]:
    advice = (
        "This study copies the model and runs it in 16, 32 and 64 bits, so it needs an nn.Module "
        "with floating-point weights that works after .half() and .double()."
    )
    if not isinstance(subject.model, nn.Module):
        raise InputError(f"The model is a plain function. {advice}")
    opened = partial(open_model, data=subject.data, device=subject.device)
    try:
        rounded = deepcopy(subject.model).to(dtype)
        exact = deepcopy(rounded).double()
        for model, wanted in ((rounded, dtype), (exact, torch.float64)):
            with opened(model) as trial:
                if trial.dtype != wanted:
                    raise InputError("It has no weights.")
    except (InputError, RuntimeError, TypeError, PicklingError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The model cannot run in {dtype}: {reason}\n{advice}") from error
    with opened(rounded) as first, opened(exact) as second:
        yield Twins(first, second, dtype)


def _measure(subject: Subject, steps: int, piece: Piece) -> Tensors:
    attacked = subject.attacked(tmifpe_pgd(steps=steps), piece)
    broken = subject.broken(piece, attacked)
    points = {False: (piece.x, piece.y), True: (attacked[broken], piece.y[broken])}
    found = {}
    for precision, dtype in PRECISIONS.items():
        with _twins(subject, dtype) as twins:
            for scenario in Scenario:
                x, labels = points[scenario.fooled]
                errors = [torch.zeros(0, len(LOSSES), 4, dtype=torch.float64)]
                for start in range(0, len(x), subject.batch_size):
                    rows = slice(start, start + subject.batch_size)
                    errors.append(_errors(twins, scenario, x[rows], labels[rows]).cpu())
                found[f"{scenario.name} {precision}"] = torch.cat(errors)
    return found


def _errors(twins: Twins, scenario: Scenario, x: Tensor, labels: Tensor) -> Tensor:
    # The nearest rival trails at a clean input, and leads at a broken one.
    targets = nearest_rivals(twins.exact(x), labels, 1)[:, 0] if scenario.targeted else None
    return twins.errors(x, labels, targets)


def _summary(measured: Tensor) -> list[Cell]:
    whole, alone, signs, lost = measured.unbind(1)
    sizes = (whole.median(), whole.quantile(0.9), alone.median())
    return [
        *(Value(float(size), style=".1e") for size in sizes),
        *(Value(100 * float(flags.mean())) for flags in (signs, lost)),
    ]


def _draw(errors: _Errors, figure: Figure) -> None:
    grid = panels(figure, 2, 2, sharey=True)
    levels = torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64)
    for axes, scenario in zip(grid, Scenario, strict=True):
        axes.set(title=scenario, yscale="log", xlim=(-0.5, len(PRECISIONS) - 0.5))
        axes.set_xticks(range(len(PRECISIONS)), list(PRECISIONS))
        if not any(measured is scenario for measured, _ in errors):
            axes.text(0.5, 0.5, "no sample was broken", ha="center", transform=axes.transAxes)
            continue
        for number, loss in enumerate(LOSSES):
            sizes = torch.stack([errors[scenario, name][:, number, 0] for name in PRECISIONS])
            low, middle, high = sizes.quantile(levels, dim=1).clamp_min(_LEAST_DRAWN).numpy()
            places = [place + 0.2 * (number - 1) for place in range(len(PRECISIONS))]
            axes.errorbar(places, middle, [middle - low, high - middle], fmt="o", label=loss)
    figure.supylabel("error of the gradient: median, and 10th to 90th percentile", size=9)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
