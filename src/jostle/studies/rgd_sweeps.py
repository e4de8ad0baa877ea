"""RGD, Figures 2 and 3: the rules at half and twice the radius, and at other numbers of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure
from torch import Tensor

from jostle.errors import InputError
from jostle.report.wording import radius
from jostle.studies.figures import panels, plot_values
from jostle.studies.options import MODEL_FLAGS, TUNING_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study
from jostle.studies.subject import Subject
from jostle.studies.tables import Cell, Table
from jostle.studies.tuning import PGD, RULES, Rule, tune_rule, tuning_note
from jostle.studies.values import PAIRED_NOTE, Value, accuracy, paired_difference

NEEDS = ("model", "data")
TAKES = MODEL_FLAGS | TUNING_FLAGS | {"eps": 8 / 255, "steps": (5, 10, 20), "seeds": 5}

_FACTORS = (0.5, 1, 2)
_STEPS_ACROSS_RADII = 7


@dataclass(frozen=True)
class _Setting:
    name: str | int
    sizes: dict[Rule, float]
    survivors: dict[Rule, Tensor]

    def against_pgd(self, rule: Rule) -> Value:
        return paired_difference(self.survivors[rule], self.survivors[PGD])


def run(study: Study) -> Outcome:
    subject, tuning = study.subject_and_tuning()
    widest, (low, high) = _FACTORS[-1] * subject.eps, subject.threat.bounds
    if widest >= high - low:
        raise InputError(
            f"The sweep goes up to twice --eps, and {widest:g} covers the whole box "
            f"[{low:g}, {high:g}]. Give a smaller --eps."
        )

    def measure(name: str | int, eps: float, steps: int) -> _Setting:
        return _measure(name, subject.at(eps), tuning.at(eps), steps, study.seeds)

    radii = [factor * subject.eps for factor in _FACTORS]
    by_radius = [measure(radius(eps), eps, _STEPS_ACROSS_RADII) for eps in radii]
    by_steps = [measure(steps, widest, steps) for steps in study.options.steps or ()]
    return Outcome(
        [subject.describe(), tuning_note(tuning), PAIRED_NOTE],
        {
            "radius": _table(f"By radius, at {_STEPS_ACROSS_RADII} steps", "ε", by_radius),
            "steps": _table(f"By steps, at ε = {radius(widest)}", "steps", by_steps),
        },
        {
            "radius": partial(_draw, f"ε, at {_STEPS_ACROSS_RADII} steps", by_radius),
            "steps": partial(_draw, f"steps, at ε = {radius(widest)}", by_steps),
        },
    )


def _measure(
    name: str | int, subject: Subject, tuning: Subject, steps: int, seeds: int
) -> _Setting:
    sizes = {rule: tune_rule(tuning, rule, steps).best for rule in RULES}
    survivors = {
        rule: subject.survivors(rule.preset(step=size, steps=steps), seeds, rule.name)
        for rule, size in sizes.items()
    }
    return _Setting(name, sizes, survivors)


def _table(title: str, varied: str, settings: Sequence[_Setting]) -> Table:
    rows: list[list[Cell]] = [
        [
            setting.name,
            rule.name,
            rule.step_text(size),
            accuracy(setting.survivors[rule]),
            None if rule is PGD else setting.against_pgd(rule),
        ]
        for setting in settings
        for rule, size in setting.sizes.items()
    ]
    return Table(title, [varied, "rule", "α", "robust accuracy (%)", "against PGD"], rows)


def _draw(varied: str, settings: Sequence[_Setting], figure: Figure) -> None:
    levels, gaps = panels(figure, 2, sharex=True)
    places = range(len(settings))
    gaps.axhline(0, color="grey", linewidth=0.8)
    for number, rule in enumerate(RULES):
        plot_values(levels, places, [accuracy(s.survivors[rule]) for s in settings], rule.name)
        if rule is not PGD:
            beside = [place + 0.06 * (number - 1.5) for place in places]
            values = [setting.against_pgd(rule) for setting in settings]
            plot_values(gaps, beside, values, rule.name, color=f"C{number}")
    levels.set_xticks(places, [str(setting.name) for setting in settings])
    levels.set(xlabel=varied, ylabel="robust accuracy (%)")
    gaps.set(xlabel=varied, ylabel="against PGD (points)")
    levels.legend()
