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
from jostle.report.drawing import panels
from jostle.report.tables import Value
from jostle.studies.cache import Tensors
from jostle.studies.outcome import Outcome
from jostle.studies.rounding import LOSSES, RoundedModel
from jostle.studies.rows import Row, table_of
from jostle.studies.scenarios import PRECISIONS, Scenario
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject
from jostle.studies.tmifpe_losses import require_dense_norm

_LEAST_DRAWN = 1e-17  # stands in for 0 on the logarithmic axis

_Errors = dict[tuple[Scenario, str], Tensor]


def run(study: Study) -> Outcome:
    require_dense_norm(study.options)
    subject = study.subject()
    for dtype in PRECISIONS.values():
        with _rounded(subject, dtype):
            pass  # refuse a model that cannot change its precision before any work
    work = partial(_measure, subject, study.steps)
    found = subject.measure("gradients", ["error", study.steps], work)
    errors = {
        (scenario, precision): found[key]
        for scenario in Scenario
        for precision in PRECISIONS
        if len(found[key := f"{scenario.name} {precision}"])
    }
    rows = [
        {"scenario": str(scenario), "samples": len(measured), "precision": precision, "loss": loss}
        | _summary(measured[:, number])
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
    table = table_of("The measured error of the input gradient", rows)
    return Outcome(notes, {"error": table}, {"error": partial(_draw, errors)})


@contextmanager
def _rounded(subject: Subject, dtype: torch.dtype) -> Iterator[RoundedModel]:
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
                    raise InputError("it has no weights.")
    except (InputError, RuntimeError, TypeError, PicklingError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The model cannot run in {dtype}: {reason}\n{advice}") from error
    with opened(rounded) as first, opened(exact) as second:
        yield RoundedModel(first, second, dtype)


def _measure(subject: Subject, steps: int, piece: Piece) -> Tensors:
    attacked = subject.attacked(tmifpe_pgd(steps=steps), piece)
    broken = subject.broken(piece, attacked)
    points = {False: (piece.x, piece.y), True: (attacked[broken], piece.y[broken])}
    found = {}
    for precision, dtype in PRECISIONS.items():
        with _rounded(subject, dtype) as model:
            for scenario in Scenario:
                x, labels = points[scenario.fooled]
                errors = [torch.zeros(0, len(LOSSES), 4, dtype=torch.float64)]
                for start in range(0, len(x), subject.batch_size):
                    rows = slice(start, start + subject.batch_size)
                    errors.append(_errors(model, scenario, x[rows], labels[rows]).cpu())
                found[f"{scenario.name} {precision}"] = torch.cat(errors)
    return found


def _errors(model: RoundedModel, scenario: Scenario, x: Tensor, labels: Tensor) -> Tensor:
    # The nearest rival trails at a clean input, and leads at a broken one.
    targets = nearest_rivals(model.exact(x), labels, 1)[:, 0] if scenario.targeted else None
    return model.errors(x, labels, targets)


def _summary(measured: Tensor) -> Row:
    whole, alone, signs, lost = measured.unbind(1)
    return {
        "median error": Value(float(whole.median()), spec=".1e"),
        "90th percentile": Value(float(whole.quantile(0.9)), spec=".1e"),
        "median, loss alone": Value(float(alone.median()), spec=".1e"),
        "wrong signs (%)": Value(100 * float(signs.mean())),
        "lost (%)": Value(100 * float(lost.mean())),
    }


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
