"""The error that the T-MIFPE paper bounds but does not measure: real gradients against exact."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pickle import PicklingError

import torch
from torch import Tensor, nn

from jostle.attacks import tmifpe_pgd
from jostle.errors import InputError
from jostle.models.opening import open_model
from jostle.parts.logits import nearest_rivals
from jostle.report.tables import Value
from jostle.studies.cache import Tensors
from jostle.studies.outcome import Outcome
from jostle.studies.rounding import LOSSES, RoundedModel
from jostle.studies.rows import Panel, Row, figure_of, lines, table_of
from jostle.studies.scenarios import PRECISIONS, Scenario
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject

_LEAST_DRAWN = 1e-17  # stands in for 0 on the logarithmic axis


def run(study: Study) -> Outcome:
    subject = study.subject()
    for dtype in PRECISIONS.values():
        with _rounded(subject, dtype):
            pass  # refuse a model that cannot change its precision before any work
    work = partial(_measure, subject, study.steps)
    found = subject.measure("gradients", ["error", study.steps], work)
    rows, parts = [], []
    for scenario in Scenario:
        measured = {
            (precision, loss): errors
            for precision in PRECISIONS
            for loss, errors in zip(
                LOSSES, found[f"{scenario.name} {precision}"].unbind(1), strict=True
            )
            if len(errors)
        }
        for (precision, loss), errors in measured.items():
            case = {"scenario": str(scenario), "samples": len(errors), "precision": precision}
            rows.append(case | {"loss": loss} | _summary(errors))
        if measured:
            parts.append(_panel(scenario, measured))
    notes = [
        subject.describe(),
        "The error is the distance between a gradient and the exact one, both at unit length: 1 if "
        "the gradient is lost to zero. The exact one is taken in 64 bits, in a form that cannot "
        "cancel, at the same rounded weights and inputs. For the loss alone, only the logits and "
        "their gradient are rounded.",
        f"The successful scenarios are at the points that {study.steps} steps of T-MIFPE broke. "
        f"The figure shows the median and the 10th to 90th percentile, with 0 at {_LEAST_DRAWN:g}.",
    ]
    table = table_of("The measured error of the input gradient", rows)
    return Outcome(notes, {"error": table}, {"error": figure_of(*parts, columns=2)})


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


def _panel(scenario: Scenario, measured: dict[tuple[str, str], Tensor]) -> Panel:
    rows, levels = [], torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64)
    for (precision, loss), errors in measured.items():
        low, middle, high = errors[:, 0].quantile(levels).clamp_min(_LEAST_DRAWN).tolist()
        rows.append(
            {"precision": precision, "loss": loss, "error": Value(middle, None, (low, high))}
        )
    return lines(rows, "precision", "error", "loss", title=scenario, yscale="log")
