"""T-MIFPE, Figures 1 and 2: where its scale t* lies, and the bound on the gradient's error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor

from jostle.parts.logits import widen
from jostle.parts.scaling import T_FLOOR, best_scale, best_t, top_gap, underflow_limit
from jostle.report.drawing import panels
from jostle.report.tables import Cell, Table, Value
from jostle.studies.cache import Tensors
from jostle.studies.outcome import Outcome
from jostle.studies.scenarios import PRECISIONS, Scenario, behind_top
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject

_CLASS_COUNTS = (10, 100, 1000)
_TWO_CLASS_PEAK = T_FLOOR - 1
_NEAR = 0.1
_BINS = 100
_HALVINGS = 60


def run(study: Study) -> Outcome:
    """Compute the bounds that confine t*, and the values that it takes on a model."""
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
        {"values": partial(_draw_values, t)},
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


def _draw_values(t: Tensor, figure: Figure) -> None:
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


@dataclass(frozen=True)
class _Case:
    scenario: Scenario
    logits: tuple[float, ...]
    aim: int
    """The label, or the target."""

    @property
    def behind(self) -> Tensor:
        return behind_top(torch.tensor([self.logits], dtype=torch.float64))

    @property
    def gap(self) -> float:
        return float(top_gap(self.behind))

    def best_t(self, dtype: torch.dtype) -> float:
        scale = best_scale(self.behind, torch.tensor([self.aim]), underflow_limit(dtype))
        return float(scale) * self.gap

    def bounds(self, ts: list[float], dtype: torch.dtype) -> list[float]:
        scale = torch.tensor(ts, dtype=torch.float64) / self.gap
        logits, aims = -self.behind.expand(len(ts), -1), torch.full((len(ts),), self.aim)
        return (torch.finfo(dtype).eps / self.scenario.leading_term(logits, aims, scale)).tolist()


_CLEAN = (2.5, -1.3, 0.8, 3.8, -0.9, 1.7, -2.1, 3.6, 0.4, -1.5)
_CASES = (
    _Case(Scenario.UNBROKEN, _CLEAN, 3),
    _Case(Scenario.BROKEN, (1.2, -1.5, 0.5, 1.9, -1.2, 4.2, -2.3, 2.0, 0.1, -1.8), 3),
    _Case(Scenario.UNREACHED, _CLEAN, 7),
    _Case(Scenario.REACHED, (1.0, 4.5, 0.3, 1.2, -1.0, 1.5, -2.5, 2.8, 0.0, -1.8), 1),
)


def run_bound(study: Study) -> Outcome:
    """Compute the bound on the logits that the caption of Figure 2 gives."""
    rows: list[list[Cell]] = []
    for case in _CASES:
        for precision, dtype in PRECISIONS.items():
            t = case.best_t(dtype)
            bounds = [Value(bound, spec=".2e") for bound in case.bounds([case.gap, 1, t], dtype)]
            rows.append([str(case.scenario), precision, Value(t, spec=".4f"), *bounds])
    notes = [
        "The bound is the precision's machine epsilon over G(t), for a gradient of size 1 between "
        "the top two logits. CE has t = Δ, MIFPE t = 1, and T-MIFPE t = t*, with its floor.",
        "The paper's caption leaves two classes open. Here the broken sample's label is 3, and the "
        "target not yet reached is the nearest rival, 7.",
    ]
    columns = ["scenario", "precision", "t*", "CE", "MIFPE", "T-MIFPE"]
    table = Table("The bound on the relative error", columns, rows)
    return Outcome(notes, {"error": table}, {"error": _draw_bounds})


def _draw_bounds(figure: Figure) -> None:
    grid = panels(figure, 2, 2)
    for axes, case in zip(grid, _CASES, strict=True):
        for number, (precision, dtype) in enumerate(PRECISIONS.items()):
            best = case.best_t(dtype)
            # Beyond a large t*, the class's probability underflows and the bound means nothing.
            ts = [0.05 * (max(best, 10) / 0.05) ** (step / 200) for step in range(201)]
            axes.plot(ts, case.bounds(ts, dtype), color=f"C{number}", label=precision)
            star = "t*" if dtype is torch.float64 else None
            axes.plot(best, case.bounds([best], dtype), "k*", markersize=8, label=star)
        axes.axvline(1, color="grey", linestyle=":", label="MIFPE")
        axes.set(title=case.scenario, xlabel="t", ylabel="error bound", xscale="log", yscale="log")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
