"""RGD, Tables 1 and 7 and Figure 1: what each step does to the accuracy and the perturbation."""

from collections import defaultdict
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor

from jostle.attacks import Attack
from jostle.report.drawing import panels
from jostle.studies.cache import Tensors
from jostle.studies.outcome import SPREAD_NOTE, Outcome
from jostle.studies.rows import ACCURACY, Row, accuracy, figure_of, gap, lines, over_seeds, table_of
from jostle.studies.stepwise import Transition, Watched
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject, seeds_for
from jostle.studies.tuning import PGD, RULES, Rule, best_step, tuning_note

_BINS = 21
_ON_BOUNDARY = 1 - 1e-3  # of the radius: its bounds are rounded inward
_HISTOGRAMS = 4
_BOUNDARY, _CHANGE = "on the boundary (%)", "mean change of δ"


def run(study: Study) -> Outcome:
    subject, tuning = study.subject_and_tuning()
    traces: dict[Rule, Tensors] = {}
    rows: list[Row] = []
    for rule in RULES:
        size = best_step(rule.accuracies(tuning, study.steps))
        attack = rule.preset(step=size, steps=study.steps)
        trace = traces[rule] = _trace(subject, attack, study.options.seeds, rule.name)
        for step in range(study.steps):
            hits, reference = trace["survivors"][:, step], traces[PGD]["survivors"][:, step]
            row = {
                ACCURACY: accuracy(hits),
                _BOUNDARY: over_seeds(100 * trace["boundary"][:, step], ".1f"),
                _CHANGE: over_seeds(trace["change"][:, step], ".3g"),
                "accuracy against PGD": None if rule is PGD else gap(hits, reference),
            }
            rows.append({"rule": rule.name, "α": rule.step_text(size), "step": step + 1, **row})
    figure = figure_of(*(lines(rows, "step", y) for y in (ACCURACY, _BOUNDARY, _CHANGE)))
    note = "Shares and changes are over all values of the samples that are right without an attack."
    return Outcome(
        [subject.describe(), tuning_note(tuning), note, SPREAD_NOTE],
        {"steps": table_of("After each step", rows)},
        {"steps": figure, "histograms": partial(_draw_histograms, traces, study.steps)},
    )


def _trace(subject: Subject, attack: Attack, seeds: int, label: str) -> Tensors:
    """Give the survivors, and means over the samples. All begin with the axes (runs, steps)."""
    work = partial(_watch, subject, attack)
    runs = [subject.measure(label, ["steps", attack], work, s) for s in seeds_for(attack, seeds)]
    survivors = [torch.stack([subject.spread(step) for step in run["right"].T]) for run in runs]
    return {"survivors": torch.stack(survivors)} | {
        name: torch.stack([run[name].double().mean(0) for run in runs])
        for name in ("boundary", "change", "histogram")
    }


def _watch(subject: Subject, attack: Attack, piece: Piece) -> Tensors:
    """Measure each step of `attack`, in tensors that begin with the axes (samples, steps)."""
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


def _draw_histograms(traces: dict[Rule, Tensors], steps: int, figure: Figure) -> None:
    shown = torch.linspace(0, steps - 1, _HISTOGRAMS).round().long().unique().tolist()
    grid = iter(panels(figure, len(shown), len(traces), sharex=True, sharey=True))
    figure.set_size_inches(1 + 2.3 * len(shown), 1.9 * len(traces))
    edges = torch.linspace(-1, 1, _BINS + 1).tolist()
    for number, (rule, trace) in enumerate(traces.items()):
        for step in shown:
            axes, shares = next(grid), 100 * trace["histogram"][:, step].mean(0)
            axes.stairs(shares.tolist(), edges, fill=True, color=f"C{number}")
            axes.set(title=f"{rule.name}, step {step + 1}", xlabel="δ / ε", ylabel="values (%)")
            axes.label_outer()
