"""RGD, Tables 2 and 6 and Figures 2 and 3: the update rules, each at its best step size."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure
from torch import Tensor

from jostle.errors import InputError
from jostle.parts import Uniform, Zero
from jostle.report.drawing import panels
from jostle.report.paired import paired_difference
from jostle.report.tables import Value
from jostle.report.wording import counted, radius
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
from jostle.studies.study import Study
from jostle.studies.subject import Subject
from jostle.studies.tuning import (
    HIDDEN_SIGN,
    PAPER_BATCH,
    PGD,
    RULES,
    SIGN_SIZES,
    Rule,
    StepSearch,
    tune_rule,
    tuning_note,
)

_GAP = "against PGD"
_RADIUS_FACTORS = (0.5, 1, 2)
_STEPS_ACROSS_RADII = 7


def _test(
    subject: Subject, tuning: Subject, rule: Rule, steps: int, seeds: int
) -> tuple[StepSearch, Tensor]:
    """Give the rule's step search, and the survivors at its best step size."""
    search = tune_rule(tuning, rule, steps)
    return search, subject.survivors(rule.preset(step=search.best, steps=steps), seeds, rule.name)


def _rows(tested: dict[Rule, tuple[StepSearch, Tensor]]) -> list[Row]:
    return [
        {
            "rule": rule.name,
            "α": rule.step_text(search.best),
            ACCURACY: accuracy(hits),
            _GAP: None if rule is PGD else paired_difference(hits, tested[PGD][1]),
        }
        for rule, (search, hits) in tested.items()
    ]


def run(study: Study) -> Outcome:
    """Compare the rules at one radius and number of steps."""
    subject, tuning = study.subject_and_tuning()
    steps, seeds = study.steps, study.options.seeds
    tested = {rule: _test(subject, tuning, rule, steps, seeds) for rule in (*RULES, HIDDEN_SIGN)}
    rows = _rows(tested)
    tried = [
        {"rule": rule.name, "α": rule.step_text(step), ACCURACY: Value(score)}
        for rule, (search, _) in tested.items()
        for step, score in search.scores.items()
    ]

    def draw(figure: Figure) -> None:
        signed, raw, paired = panels(figure, 3)
        for number, (rule, (search, _)) in enumerate(tested.items()):
            axes, unit = (signed, 1) if rule.sizes is SIGN_SIZES else (raw, PAPER_BATCH)
            sizes, scores = [unit * step for step in search.scores], list(search.scores.values())
            axes.plot(sizes, scores, "o-", color=f"C{number}", label=rule.name)
            axes.legend()
        raw.sharey(signed)
        signed.set(xlabel="α / ε", ylabel="robust accuracy, tuning samples (%)")
        raw.set(xlabel="α", xscale="log")
        plot_gaps(paired, rows, _GAP)

    tables = {
        "accuracy": table_of(f"Robust accuracy after {counted(steps, 'step')}", rows),
        "search": table_of("The step search", tried),
    }
    return Outcome(
        [subject.describe(), tuning_note(tuning), ACCURACY_NOTE], tables, {"search": draw}
    )


def run_starts(study: Study) -> Outcome:
    """Compare each rule from a random start and from the clean input."""
    subject, tuning = study.subject_and_tuning()
    steps, seeds = study.steps, study.options.seeds
    column, rows = "zero against random", []
    for rule in RULES:
        row: Row = {"rule": rule.name}
        hits = {}
        for name, start in (("random", Uniform()), ("zero", Zero())):
            search, hits[name] = _test(subject, tuning, _starting(rule, start), steps, seeds)
            row |= {f"{name} α": rule.step_text(search.best), f"{name} (%)": accuracy(hits[name])}
        rows.append(row | {column: paired_difference(hits["zero"], hits["random"])})
    table = table_of(f"Robust accuracy after {counted(steps, 'step')}, by start", rows)
    figures = {"difference": lambda figure: plot_gaps(figure.subplots(), rows, column)}
    return Outcome(
        [subject.describe(), tuning_note(tuning), ACCURACY_NOTE], {"accuracy": table}, figures
    )


def _starting(rule: Rule, start: Uniform | Zero) -> Rule:
    return replace(rule, preset=lambda **settings: replace(rule.preset(**settings), start=start))


def run_sweeps(study: Study) -> Outcome:
    """Compare the rules at half and twice the radius, and at other numbers of steps."""
    subject, tuning = study.subject_and_tuning()
    radii, (low, high) = [factor * subject.eps for factor in _RADIUS_FACTORS], subject.threat.bounds
    if radii[-1] >= high - low:
        raise InputError(
            f"The sweep goes up to twice --eps, and {radii[-1]:g} covers the whole box "
            f"[{low:g}, {high:g}]. Give a smaller --eps."
        )

    def rows(setting: Row, eps: float, steps: int) -> list[Row]:
        test = partial(_test, subject.at(eps), tuning.at(eps))
        tested = {rule: test(rule, steps, study.options.seeds) for rule in RULES}
        return [setting | row for row in _rows(tested)]

    by_radius = [row for eps in radii for row in rows({"ε": radius(eps)}, eps, _STEPS_ACROSS_RADII)]
    by_steps = [row for n in study.options.steps for row in rows({"steps": n}, radii[-1], n)]
    tables = {
        "radius": table_of(f"By radius, at {_STEPS_ACROSS_RADII} steps", by_radius),
        "steps": table_of(f"By steps, at ε = {radius(radii[-1])}", by_steps),
    }
    figures = {
        "radius": partial(_draw_sweep, tables["radius"].title, by_radius, "ε"),
        "steps": partial(_draw_sweep, tables["steps"].title, by_steps, "steps"),
    }
    return Outcome([subject.describe(), tuning_note(tuning), ACCURACY_NOTE], tables, figures)


def _draw_sweep(title: str, rows: Sequence[Row], varied: str, figure: Figure) -> None:
    levels, gaps = panels(figure, 2, sharex=True)
    figure.suptitle(title)
    gaps.axhline(0, color="grey", linewidth=0.8)
    plot_lines(levels, rows, varied, ACCURACY)
    plot_lines(gaps, rows, varied, _GAP)
