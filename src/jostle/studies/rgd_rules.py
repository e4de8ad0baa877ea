"""RGD, Table 2: the update rules at the same number of steps, each at its best step size."""

from matplotlib.figure import Figure

from jostle.studies.figures import panels, plot_differences
from jostle.studies.options import MODEL_FLAGS, TUNING_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study
from jostle.studies.tables import Cell, Table
from jostle.studies.tuning import (
    HIDDEN_SIGN,
    PAPER_BATCH,
    PGD,
    RULES,
    SIGN_GRID,
    tune_rule,
    tuning_note,
)
from jostle.studies.values import PAIRED_NOTE, Value, accuracy, paired_difference

NEEDS = ("model", "data")
TAKES = MODEL_FLAGS | TUNING_FLAGS | {"eps": 8 / 255, "steps": (7,), "seeds": 5}

_RULES = (*RULES, HIDDEN_SIGN)


def run(study: Study) -> Outcome:
    subject, tuning = study.subject_and_tuning()
    searches = {rule: tune_rule(tuning, rule, study.steps) for rule in _RULES}
    survivors = {
        rule: subject.survivors(
            rule.preset(step=search.best, steps=study.steps), study.seeds, rule.name
        )
        for rule, search in searches.items()
    }
    gaps = {rule: paired_difference(survivors[rule], survivors[PGD]) for rule in _RULES[1:]}
    results: list[list[Cell]] = [
        [rule.name, rule.step_text(search.best), accuracy(survivors[rule]), gaps.get(rule)]
        for rule, search in searches.items()
    ]
    tried: list[list[Cell]] = [
        [rule.name, rule.step_text(step), Value(score)]
        for rule, search in searches.items()
        for step, score in search.scores.items()
    ]

    def draw(figure: Figure) -> None:
        signed, raw, paired = panels(figure, 3)
        for number, (rule, search) in enumerate(searches.items()):
            axes, unit = (signed, 1) if rule.grid is SIGN_GRID else (raw, PAPER_BATCH)
            sizes, scores = [unit * step for step in search.scores], list(search.scores.values())
            axes.plot(sizes, scores, "o-", color=f"C{number}", label=rule.name)
        raw.sharey(signed)
        signed.set(xlabel="α / ε", ylabel="robust accuracy, tuning samples (%)")
        raw.set(xlabel="α", xscale="log")
        signed.legend()
        raw.legend()
        names = [rule.name for rule in gaps]
        plot_differences(paired, names, list(gaps.values()), "against PGD, test samples (points)")

    return Outcome(
        [subject.describe(), tuning_note(tuning), PAIRED_NOTE],
        {
            "accuracy": Table(
                f"Robust accuracy after {study.steps} steps",
                ["rule", "α", "robust accuracy (%)", "against PGD"],
                results,
            ),
            "search": Table("The step search", ["rule", "α", "robust accuracy (%)"], tried),
        },
        {"search": draw},
    )
