"""RGD, Tables 5 and 8: APGD against APGD whose first two steps are RGD's."""

from dataclasses import dataclass, replace

from matplotlib.figure import Figure
from torch import Tensor

from jostle.attacks import APGD, apgd_rgd
from jostle.engine import Task
from jostle.errors import require_count
from jostle.report.wording import counted
from jostle.studies.figures import panels, plot_differences, plot_values
from jostle.studies.options import MODEL_FLAGS, TUNING_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.stepwise import FirstSteps
from jostle.studies.study import Study
from jostle.studies.subject import Subject
from jostle.studies.tables import Cell, Table
from jostle.studies.tuning import RAW_GRID, tune
from jostle.studies.values import PAIRED_NOTE, accuracy, paired_difference

NEEDS = ("model", "data")
TAKES = MODEL_FLAGS | TUNING_FLAGS | {"eps": 16 / 255, "steps": (100,), "seeds": 5}

_OPENING = 2


@dataclass(frozen=True, kw_only=True)
class _APGDFromZero(APGD):
    """Tells what RGD adds from what its zero start does."""

    def _start(self, task: Task) -> Tensor:
        return task.region.center


def run(study: Study) -> Outcome:
    require_count("--steps", study.steps, least=_OPENING + 1)
    subject, tuning = study.subject_and_tuning()
    size = tune(
        tuning,
        "APGD + RGD",
        lambda step: FirstSteps(apgd_rgd(step=step, steps=study.steps), _OPENING),
        RAW_GRID,
    ).best
    attacks = {
        "APGD": (APGD(steps=study.steps), study.seeds),
        "APGD, zero start": (_APGDFromZero(steps=study.steps), 1),
        "APGD + RGD": (apgd_rgd(step=size, steps=study.steps), 1),
    }
    stages = {name: _stages(subject, name, *how) for name, how in attacks.items()}
    marks = [*range(_OPENING + 1), study.steps]

    gaps = {
        (name, mark): paired_difference(found[place], stages["APGD"][place])
        for place, mark in enumerate(marks)
        for name, found in stages.items()
        if name != "APGD"
    }
    rows: list[list[Cell]] = [
        [mark, name, accuracy(found[place]), gaps.get((name, mark))]
        for place, mark in enumerate(marks)
        for name, found in stages.items()
    ]

    def draw(figure: Figure) -> None:
        opening, ending = panels(figure, 2)
        for name, found in stages.items():
            plot_values(opening, marks[:-1], [accuracy(hits) for hits in found[:-1]], name)
        opening.set(xlabel="step", ylabel="robust accuracy (%)", xticks=marks[:-1])
        opening.legend()
        shown = {f"{name}, step {n}": gap for (name, n), gap in gaps.items() if n >= _OPENING}
        plot_differences(ending, list(shown), list(shown.values()), "against APGD (points)")
        figure.set_figwidth(8.5)

    note = (
        f"RGD's step, {size:.4g} on one sample's loss, was chosen by the accuracy after its two "
        f"steps on {counted(len(tuning.data), 'other sample')}."
    )
    columns = ["step", "attack", "robust accuracy (%)", "against APGD"]
    return Outcome(
        [subject.describe(), note, PAIRED_NOTE],
        {"accuracy": Table("Robust accuracy at the best point so far", columns, rows)},
        {"accuracy": draw},
    )


def _stages(subject: Subject, name: str, attack: APGD, seeds: int) -> list[Tensor]:
    """The survivors at the start, after each opening step, and at the end."""
    runs = [*(FirstSteps(attack, n) for n in range(_OPENING + 1)), replace(attack, stop_early=True)]
    return [subject.survivors(run, seeds, name) for run in runs]
