"""RGD, Tables 2, 5, 6 and 8 and Figures 2 and 3: the update rules, each at its best step size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from jostle.attacks import APGD, apgd_rgd
from jostle.engine import Task
from jostle.errors import InputError, require_count
from jostle.parts import Uniform, Zero
from jostle.report.tables import Value
from jostle.report.wording import counted, radius
from jostle.studies.outcome import SPREAD_NOTE, Outcome
from jostle.studies.rows import ACCURACY, Row, accuracy, figure_of, gap, gaps, lines, table_of
from jostle.studies.stepwise import FirstSteps
from jostle.studies.study import Study
from jostle.studies.subject import Subject
from jostle.studies.tuning import HIDDEN_SIGN, PAPER_BATCH, RULES, Rule, best_step, tuning_note

_GAP = "against PGD"
_STEPS_ACROSS_RADII = 7
_OPENING = 2  # the steps of RGD with which the paper begins APGD


@dataclass(frozen=True)
class _Contest:
    """Tunes rules on some samples, and tests them on others."""

    subject: Subject
    tuning: Subject
    seeds: int

    @classmethod
    def of(cls, study: Study) -> "_Contest":
        return cls(*study.subject_and_tuning(), study.options.seeds)

    def at(self, eps: float) -> "_Contest":
        return _Contest(self.subject.at(eps), self.tuning.at(eps), self.seeds)

    def test(self, rule: Rule, steps: int) -> tuple[str, Tensor]:
        """Give the rule's best step size in words, and the survivors at that size."""
        step = best_step(rule.accuracies(self.tuning, steps))
        attack = rule.preset(step=step, steps=steps)
        return rule.step_text(step), self.subject.survivors(attack, self.seeds, rule.name)

    def rows(self, rules: Sequence[Rule], steps: int) -> list[Row]:
        tested = {rule.name: self.test(rule, steps) for rule in rules}
        return [
            {"rule": name, "α": size, ACCURACY: accuracy(hits), _GAP: gap(hits, tested["PGD"][1])}
            for name, (size, hits) in tested.items()
        ]

    def notes(self) -> list[str]:
        return [self.subject.describe(), tuning_note(self.tuning), SPREAD_NOTE]


def run(study: Study) -> Outcome:
    """Compare the rules at one radius and number of steps."""
    contest, rules = _Contest.of(study), (*RULES, HIDDEN_SIGN)
    rows, tried = contest.rows(rules, study.steps), []
    signed: list[Row] = []
    raw: list[Row] = []
    for rule in rules:
        for step, score in rule.accuracies(contest.tuning, study.steps).items():  # from the cache
            tried.append({"rule": rule.name, "α": rule.step_text(step), ACCURACY: Value(score)})
            panel, unit = (signed, 1) if rule.signed else (raw, PAPER_BATCH)
            panel.append(tried[-1] | {"α": unit * step})
    tables = {
        "accuracy": table_of(f"Robust accuracy after {counted(study.steps, 'step')}", rows),
        "search": table_of("The step search", tried),
    }
    figure = figure_of(
        lines(signed, "α", ACCURACY, xlabel="α / ε", title="tuning samples"),
        lines(raw, "α", ACCURACY, xscale="log", title="tuning samples"),
        gaps(rows, _GAP),
    )
    return Outcome(contest.notes(), tables, {"search": figure})


def run_starts(study: Study) -> Outcome:
    """Compare each rule from a random start and from the clean input."""
    contest, column, rows = _Contest.of(study), "zero against random", []
    for rule in RULES:
        row: Row = {"rule": rule.name}
        hits = {}
        for name, start in (("random", Uniform()), ("zero", Zero())):
            row[f"{name} α"], hits[name] = contest.test(_starting(rule, start), study.steps)
            row[f"{name} (%)"] = accuracy(hits[name])
        rows.append(row | {column: gap(hits["zero"], hits["random"])})
    table = table_of(f"Robust accuracy after {counted(study.steps, 'step')}, by start", rows)
    figure = figure_of(gaps(rows, column))
    return Outcome(contest.notes(), {"accuracy": table}, {"difference": figure})


def _starting(rule: Rule, start: Uniform | Zero) -> Rule:
    return replace(rule, preset=lambda **settings: replace(rule.preset(**settings), start=start))


def run_sweeps(study: Study) -> Outcome:
    """Compare the rules at half and twice the radius, and at other numbers of steps."""
    contest = _Contest.of(study)
    eps, (low, high) = contest.subject.eps, contest.subject.threat.bounds
    if 2 * eps >= high - low:
        raise InputError(
            f"The sweep goes up to twice --eps, and {2 * eps:g} covers the whole box "
            f"[{low:g}, {high:g}]. Give a smaller --eps."
        )
    by_radius = [
        {"ε": radius(size)} | row
        for size in (eps / 2, eps, 2 * eps)
        for row in contest.at(size).rows(RULES, _STEPS_ACROSS_RADII)
    ]
    by_steps = [
        {"steps": steps} | row
        for steps in study.options.steps
        for row in contest.at(2 * eps).rows(RULES, steps)
    ]
    tables, figures = {}, {}
    for key, varied, rows, title in (
        ("radius", "ε", by_radius, f"By radius, at {_STEPS_ACROSS_RADII} steps"),
        ("steps", "steps", by_steps, f"By steps, at ε = {radius(2 * eps)}"),
    ):
        tables[key] = table_of(title, rows)
        figures[key] = figure_of(*(lines(rows, varied, y, title=title) for y in (ACCURACY, _GAP)))
    return Outcome(contest.notes(), tables, figures)


@dataclass(frozen=True, kw_only=True)
class _APGDFromZero(APGD):
    """APGD from the clean input, which separates the effect of RGD from that of its start."""

    def _start(self, task: Task) -> Tensor:
        return task.region.center


def run_apgd(study: Study) -> Outcome:
    """Compare APGD with APGD whose first steps are RGD's."""
    steps, column = study.steps, "against APGD"
    require_count("--steps", steps, least=_OPENING + 1)
    subject, tuning = study.subject_and_tuning()
    opening = Rule("APGD + RGD", lambda **settings: FirstSteps(apgd_rgd(**settings), _OPENING))
    size = best_step(opening.accuracies(tuning, steps))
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
            figures = {ACCURACY: accuracy(hits), column: gap(hits, found["APGD"])}
            rows.append({"step": step, "attack": name, **figures})
    figure = figure_of(
        lines([row for row in rows if row["step"] <= _OPENING], "step", ACCURACY, "attack"),
        gaps([row for row in rows if row["step"] >= _OPENING], column, "{attack}, step {step}"),
    )
    note = (
        f"RGD's step, {size:.4g} on one sample's loss, was chosen by the accuracy after its two "
        f"steps on {counted(len(tuning.data), 'other sample')}."
    )
    tables = {"accuracy": table_of("Robust accuracy at the best point so far", rows)}
    return Outcome([subject.describe(), note, SPREAD_NOTE], tables, {"accuracy": figure})
