"""RGD, Tables 1 and 7 and Figure 1: what each step does to the accuracy and the perturbation."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from jostle.attacks import Attack
from jostle.results.store import Table as Tensors
from jostle.studies.figures import panels, plot_values
from jostle.studies.options import MODEL_FLAGS, TUNING_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.stepwise import Transition, Watched
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject, runs_of
from jostle.studies.tables import Cell, Table
from jostle.studies.tuning import PGD, RULES, Rule, tune_rule, tuning_note
from jostle.studies.values import PAIRED_NOTE, Value, accuracy, over_seeds, paired_difference

NEEDS = ("model", "data")
TAKES = MODEL_FLAGS | TUNING_FLAGS | {"eps": 8 / 255, "steps": (7,), "seeds": 5}

_BINS = 21
_ON_BOUNDARY = 1 - 1e-3  # of the radius: its bounds are rounded inward
_HISTOGRAMS = 4
_MEASURES = ("robust accuracy (%)", "on the boundary (%)", "mean change of δ")


@dataclass(frozen=True)
class _Trace:
    """Each tensor begins with the axes (runs, steps)."""

    survivors: Tensor
    boundary: Tensor
    change: Tensor
    histogram: Tensor

    def at(self, step: int) -> list[Value]:
        return [
            accuracy(self.survivors[:, step]),
            over_seeds(100 * self.boundary[:, step], ".1f"),
            over_seeds(self.change[:, step], ".3g"),
        ]


def run(study: Study) -> Outcome:
    subject, tuning = study.subject_and_tuning()
    sizes = {rule: tune_rule(tuning, rule, study.steps).best for rule in RULES}
    traces = {
        rule: _trace(subject, rule.preset(step=size, steps=study.steps), study.seeds, rule.name)
        for rule, size in sizes.items()
    }
    rows: list[list[Cell]] = []
    for rule, trace in traces.items():
        for step in range(study.steps):
            gap = paired_difference(trace.survivors[:, step], traces[PGD].survivors[:, step])
            named: list[Cell] = [rule.name, rule.step_text(sizes[rule]), step + 1]
            rows.append([*named, *trace.at(step), None if rule is PGD else gap])
    note = "Shares and changes are over all values of the samples that are right without an attack."
    columns = ["rule", "α", "step", *_MEASURES, "accuracy against PGD"]
    return Outcome(
        [subject.describe(), tuning_note(tuning), note, PAIRED_NOTE],
        {"steps": Table("After each step", columns, rows)},
        {
            "steps": partial(_draw_steps, traces, study.steps),
            "histograms": partial(_draw_histograms, traces, study.steps),
        },
    )


def _trace(subject: Subject, attack: Attack, seeds: int, label: str) -> _Trace:
    runs = [
        subject.measure(label, ["steps", attack], partial(_watch, subject, attack), seed)
        for seed in range(runs_of(attack, seeds))
    ]
    survivors = [torch.stack([subject.spread(step) for step in run["right"].T]) for run in runs]
    means = (
        torch.stack([run[name].double().mean(0) for run in runs])
        for name in ("boundary", "change", "histogram")
    )
    return _Trace(torch.stack(survivors), *means)


def _watch(subject: Subject, attack: Attack, piece: Piece) -> Tensors:
    """Tensors that begin with the axes (samples, steps)."""
    seen: dict[str, list[list[Tensor]]] = defaultdict(lambda: [[] for _ in range(attack.steps)])

    def note(move: Transition) -> None:
        depth = (move.after - move.task.region.center) / subject.eps
        bins = ((depth + 1) * _BINS / 2).long().clamp_(0, _BINS - 1)
        counts = depth.new_zeros(len(depth), _BINS).scatter_add_(1, bins, torch.ones_like(depth))
        measures = {
            "right": move.logits_after().argmax(1) == move.task.labels,
            "boundary": (depth.abs() >= _ON_BOUNDARY).float().mean(1),
            "change": (move.after - move.before).abs().mean(1),
            "histogram": counts / depth.shape[1],
        }
        for name, values in measures.items():
            seen[name][move.step].append(values)

    subject.attacked(Watched(attack, note), piece)
    return {name: torch.stack([torch.cat(s) for s in steps], 1) for name, steps in seen.items()}


def _draw_steps(traces: dict[Rule, _Trace], steps: int, figure: Figure) -> None:
    grid = panels(figure, len(_MEASURES))
    for number, (axes, name) in enumerate(zip(grid, _MEASURES, strict=True)):
        for rule, trace in traces.items():
            values = [trace.at(step)[number] for step in range(steps)]
            plot_values(axes, range(1, steps + 1), values, rule.name)
        axes.set(xlabel="step", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    grid[0].legend()


def _draw_histograms(traces: dict[Rule, _Trace], steps: int, figure: Figure) -> None:
    shown = torch.linspace(0, steps - 1, _HISTOGRAMS).round().long().unique().tolist()
    grid = iter(panels(figure, len(shown), len(traces), sharex=True, sharey=True))
    figure.set_size_inches(1 + 2.3 * len(shown), 1.9 * len(traces))
    edges = torch.linspace(-1, 1, _BINS + 1).tolist()
    for number, (rule, trace) in enumerate(traces.items()):
        for step in shown:
            axes, shares = next(grid), 100 * trace.histogram[:, step].mean(0)
            axes.stairs(shares.tolist(), edges, fill=True, color=f"C{number}")
            axes.set(title=f"{rule.name}, step {step + 1}", xlabel="δ / ε", ylabel="values (%)")
            axes.label_outer()
