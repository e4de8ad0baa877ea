"""T-MIFPE, Figure 2: the bound on the gradient's relative error, on the logits of its caption."""

from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor

from jostle.parts.scaling import best_scale, top_gap, underflow_limit
from jostle.report.drawing import panels
from jostle.report.tables import Cell, Table, Value
from jostle.studies.outcome import Outcome
from jostle.studies.scenarios import PRECISIONS, Scenario, behind_top
from jostle.studies.study import Study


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


def run(study: Study) -> Outcome:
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
    return Outcome(notes, {"error": table}, {"error": _draw})


def _draw(figure: Figure) -> None:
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
