"""RGD, Table 6: each rule from a random start and from the clean input."""

from dataclasses import replace

from matplotlib.figure import Figure

from jostle.parts import Uniform, Zero
from jostle.report.wording import counted
from jostle.studies.figures import plot_differences
from jostle.studies.options import MODEL_FLAGS, TUNING_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study
from jostle.studies.tables import Cell, Table
from jostle.studies.tuning import RULES, Rule, tune_rule, tuning_note
from jostle.studies.values import PAIRED_NOTE, accuracy, paired_difference

NEEDS = ("model", "data")
TAKES = MODEL_FLAGS | TUNING_FLAGS | {"eps": 8 / 255, "steps": (7,), "seeds": 5}


def run(study: Study) -> Outcome:
    subject, tuning = study.subject_and_tuning()
    rows: list[list[Cell]] = []
    gaps = []
    for rule in RULES:
        row: list[Cell] = [rule.name]
        survivors = []
        for started in (_starting(rule, Uniform()), _starting(rule, Zero())):
            size = tune_rule(tuning, started, study.steps).best
            attack = started.preset(step=size, steps=study.steps)
            survivors.append(subject.survivors(attack, study.seeds, rule.name))
            row += [rule.step_text(size), accuracy(survivors[-1])]
        gaps.append(paired_difference(survivors[1], survivors[0]))
        rows.append([*row, gaps[-1]])

    def draw(figure: Figure) -> None:
        names = [rule.name for rule in RULES]
        plot_differences(figure.subplots(), names, gaps, "zero against random start (points)")

    columns = ["rule", "random α", "random (%)", "zero α", "zero (%)", "zero against random"]
    title = f"Robust accuracy after {counted(study.steps, 'step')}, by start"
    return Outcome(
        [subject.describe(), tuning_note(tuning), PAIRED_NOTE],
        {"accuracy": Table(title, columns, rows)},
        {"difference": draw},
    )


def _starting(rule: Rule, start: Uniform | Zero) -> Rule:
    return replace(rule, preset=lambda **settings: replace(rule.preset(**settings), start=start))
