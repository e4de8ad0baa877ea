"""RGD, Tables 5 and 8: APGD against APGD whose first two steps are RGD's."""

from dataclasses import dataclass, replace

from matplotlib.figure import Figure
from torch import Tensor

from jostle.attacks import APGD, apgd_rgd
from jostle.engine import Task
from jostle.errors import require_count
from jostle.report.drawing import panels
from jostle.report.paired import paired_difference
from jostle.report.wording import counted
from jostle.studies.outcome import Outcome
from jostle.studies.rows import (
    ACCURACY,
    ACCURACY_NOTE,
    Row,
    accuracy,
    plot_gaps,
    plot_lines,
    table_of,
)
from jostle.studies.stepwise import FirstSteps
from jostle.studies.study import Study
from jostle.studies.tuning import RAW_SIZES, tune

_OPENING = 2
_GAP = "against APGD"


@dataclass(frozen=True, kw_only=True)
class _APGDFromZero(APGD):
    """APGD from the clean input, which separates the effect of RGD from that of its start."""

    def _start(self, task: Task) -> Tensor:
        return task.region.center


def run(study: Study) -> Outcome:
    steps = study.steps
    require_count("--steps", steps, least=_OPENING + 1)
    subject, tuning = study.subject_and_tuning()

    def opening(size: float) -> FirstSteps:
        return FirstSteps(apgd_rgd(step=size, steps=steps), _OPENING)

    size = tune(tuning, "APGD + RGD", opening, RAW_SIZES).best
    attacks = {
        "APGD": (APGD(steps=steps), study.options.seeds),
        "APGD, zero start": (_APGDFromZero(steps=steps), 1),
        "APGD + RGD": (apgd_rgd(step=size, steps=steps), 1),
    }
    rows: list[Row] = []
    for step in (*range(_OPENING + 1), steps):
        found = {}
        for name, (attack, seeds) in attacks.items():
            cut = FirstSteps(attack, step) if step < steps else replace(attack, stop_early=True)
            hits = found[name] = subject.survivors(cut, seeds, name)
            gap = None if name == "APGD" else paired_difference(hits, found["APGD"])
            rows.append({"step": step, "attack": name, ACCURACY: accuracy(hits), _GAP: gap})

    def draw(figure: Figure) -> None:
        early, late = panels(figure, 2)
        plot_lines(early, [r for r in rows if r["step"] <= _OPENING], "step", ACCURACY, "attack")
        plot_gaps(late, [r for r in rows if r["step"] >= _OPENING], _GAP, "{attack}, step {step}")

    note = (
        f"RGD's step, {size:.4g} on one sample's loss, was chosen by the accuracy after its two "
        f"steps on {counted(len(tuning.data), 'other sample')}."
    )
    table = table_of("Robust accuracy at the best point so far", rows)
    return Outcome(
        [subject.describe(), note, ACCURACY_NOTE], {"accuracy": table}, {"accuracy": draw}
    )
