"""T-MIFPE, Figure 1: the bounds that confine t*, and the values that it takes on a model."""

import math
from collections.abc import Callable
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor

from jostle.parts.logits import widen
from jostle.parts.scaling import T_FLOOR, best_t, top_gap
from jostle.report.drawing import panels
from jostle.report.tables import Cell, Table, Value
from jostle.studies.cache import Tensors
from jostle.studies.outcome import Outcome
from jostle.studies.scenarios import Scenario, behind_top
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject

_CLASS_COUNTS = (10, 100, 1000)
_TWO_CLASS_PEAK = T_FLOOR - 1
_NEAR = 0.1
_BINS = 100
_HALVINGS = 60


def run(study: Study) -> Outcome:
    subject = study.subject()
    found = subject.measure("t*", "scale", partial(_scales, subject))
    t = found["t"]
    limits: list[list[Cell]] = [
        [classes, *(Value(end, spec=".4f") for end in (*_interval(classes), _peak(classes)))]
        for classes in sorted({*_CLASS_COUNTS, subject.classes})
    ]
    measures = {
        "median t*, before the floor": t.median(),
        "least t*": t.min(),
        "largest t*": t.max(),
        "under the floor of 1.278 (%)": 100 * (t < T_FLOOR - 1e-4).double().mean(),
        f"within {_NEAR} of the floor (%)": 100 * ((t - T_FLOOR).abs() <= _NEAR).double().mean(),
        "median G(1) / G(t*)": found["at one"].median(),
        "least G(1) / G(t*)": found["at one"].min(),
    }
    rows: list[list[Cell]] = [[name, Value(float(v), spec=".3f")] for name, v in measures.items()]
    note = "t* is that of an untargeted attack's first step, on the samples that are right."
    columns = ["classes", "paper's least t*", "paper's largest t*", "largest possible t*"]
    return Outcome(
        [subject.describe(), note],
        {
            "bounds": Table("Where t* can lie", columns, limits),
            "values": Table("t* on the model", ["measure", "value"], rows),
        },
        {"values": partial(_draw, t)},
    )


def _scales(subject: Subject, piece: Piece) -> Tensors:
    behind = behind_top(widen(subject.logits(piece.x)).double())
    ratios = behind / top_gap(behind)[:, None]
    t = best_t(ratios.sort(1).values[:, 1:].clamp_min(1))
    term = partial(Scenario.UNBROKEN.leading_term, -ratios, piece.y)
    return {"t": t, "at one": term(torch.ones_like(t)) / term(t)}


def _envelope(t: float, classes: int) -> float:
    """Give the upper bound on Δ·G(t), where all rivals tie. Two classes give the lower bound."""
    rivals = (classes - 1) * math.exp(-t)
    return t * rivals / (1 + rivals)


def _peak(classes: int) -> float:
    """Find where the upper bound peaks, at 1 + W((K − 1)/e)."""
    return _bisect(lambda t: t - 1 - (classes - 1) * math.exp(-t), 1, 100)


def _interval(classes: int) -> tuple[float, float]:
    """Find where the upper bound is above the peak of the lower one."""

    def excess(t: float) -> float:
        return _envelope(t, classes) - _TWO_CLASS_PEAK

    return _bisect(excess, 0, _peak(classes)), _bisect(excess, 100, _peak(classes))


def _bisect(function: Callable[[float], float], below: float, above: float) -> float:
    for _ in range(_HALVINGS):
        middle = (below + above) / 2
        below, above = (middle, above) if function(middle) < 0 else (below, middle)
    return above


def _draw(t: Tensor, figure: Figure) -> None:
    bounds, values = panels(figure, 2)
    grid = torch.logspace(-1, math.log10(20), 400).tolist()
    for classes in reversed(_CLASS_COUNTS):
        bounds.plot(grid, [_envelope(t, classes) for t in grid], label=f"upper, K = {classes}")
    bounds.plot(grid, [_envelope(t, 2) for t in grid], color="black", label="lower")
    bounds.axhline(_TWO_CLASS_PEAK, color="grey", linestyle="--", linewidth=0.8)
    bounds.axvspan(*_interval(1000), ymax=0.72, color="C0", alpha=0.08, label="t* for K = 1000")
    bounds.set(xlabel="t", ylabel="Δ·G(t)", xscale="log", yscale="log", ylim=(0.01, 100))
    bounds.legend(loc="upper left", ncols=2, fontsize=8)
    span = (min(0.9, float(t.min())), max(1.5, float(t.max())))
    values.hist(t.numpy(), _BINS, range=span)
    values.axvline(1, color="C1", linestyle=":", label="MIFPE")
    values.axvline(T_FLOOR, color="black", linestyle="--", linewidth=0.8, label="floor, 1.278")
    values.set(xlabel="t*, before the floor", ylabel="samples")
    values.legend()
