"""RGD, Table 4: how often the update rules' examples fool other models."""

from collections.abc import Sequence
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from jostle.attacks import Attack
from jostle.errors import InputError
from jostle.parts.logits import pick, widen
from jostle.results.store import Table as Tensors
from jostle.studies.figures import panels, plot_differences
from jostle.studies.options import MODEL_FLAGS, TUNING_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject, runs_of
from jostle.studies.tables import Cell, Table
from jostle.studies.tuning import PGD, RGD, RULES, Rule, search_step, tuning_note
from jostle.studies.values import Value, accuracy, paired_difference
from jostle.transfer.loading import check_class_order, load_adapted

NEEDS = ("model", "data", "target")
TAKES = MODEL_FLAGS | TUNING_FLAGS | {"eps": 8 / 255, "steps": (10,), "seeds": 5}

_TIE_BREAK = 1e-4  # points: less than one sample in a million


def run(study: Study) -> Outcome:
    source, tuning = study.subject_and_tuning()
    targets, tuning_targets = _targets(study, source, tuning)
    models = [source, *targets]

    def standing(rule: Rule, step: float) -> float:
        """The targets' mean accuracy in percent. Their confidence in the label breaks ties."""
        attack = rule.preset(step=step, steps=study.steps)
        found = _tested(attack, tuning, tuning_targets, 0, f"step search for {rule.name}")
        confidence = float(found["confidence"].nan_to_num(1).mean())
        return 100 * float((~found["fooled"]).double().mean()) + _TIE_BREAK * confidence

    searches, fooled = {}, {}
    for rule in RULES:
        searches[rule] = search_step(partial(standing, rule), rule.grid)
        attack = rule.preset(step=searches[rule].best, steps=study.steps)
        seeds = range(runs_of(attack, study.seeds))
        runs = [_tested(attack, source, models, seed, rule.name)["fooled"] for seed in seeds]
        fooled[rule] = torch.stack(runs)

    names = [f"{source.name} (source)", *(target.name for target in targets)]
    over_all = [{rule: fooled[rule][..., n] for rule in RULES} for n in range(len(models))]
    on_correct = [
        {rule: hits[:, model.correct] for rule, hits in by_rule.items()}
        for model, by_rule in zip(models, over_all, strict=True)
    ]
    tried: list[list[Cell]] = [
        [
            rule.name,
            rule.step_text(step),
            Value(abs(round(100 - score, 3))),
            "yes" * (step == search.best),
        ]
        for rule, search in searches.items()
        for step, score in search.scores.items()
    ]
    return Outcome(
        [
            source.describe(),
            f"{tuning_note(tuning)} Each rule got the size that fooled the targets most often.",
            "± is the standard deviation over seeds; an attack that draws nothing runs once. "
            "Differences are in points, with a paired 95 % interval.",
        ],
        {
            "all": _table("Success over all samples (%)", names, over_all),
            "correct": _table(
                "Success over the samples that a model gets right (%)", names, on_correct
            ),
            "search": Table("The step search", ["rule", "α", "mean success (%)", "chosen"], tried),
        },
        {"success": lambda figure: _draw(figure, names, on_correct)},
    )


def _targets(study: Study, *subjects: Subject) -> list[list[Subject]]:
    """The targets on each subject's samples. Hub models scale those to their own size."""
    found: list[list[Subject]] = [[] for _ in subjects]
    for spec in dict.fromkeys(study.options.target or ()):
        loaded = load_adapted(spec)
        check_class_order({"the data": subjects[0].data.class_names, spec: loaded.class_names})
        if loaded.prepare and subjects[0].threat.bounds != (0, 1):
            raise InputError("A hub model takes its inputs in [0, 1]. Leave out --bounds.")
        if isinstance(loaded.model, nn.Module):
            loaded.model.to(subjects[0].device)
        for targets, subject in zip(found, subjects, strict=True):
            targets.append(study.subject_of(spec, loaded.model, subject.data, subject.device))
            if targets[-1].classes != subject.classes:
                raise InputError(
                    f"{spec} has {targets[-1].classes} classes, and {subject.name} has "
                    f"{subject.classes}. Give models of one task."
                )
    return found


def _tested(
    attack: Attack, source: Subject, models: Sequence[Subject], seed: int, label: str
) -> Tensors:
    """(samples, models): whether each is fooled, and the probability that it gives the label."""

    def test(piece: Piece) -> Tensors:
        examples = source.attacked(attack, piece)
        logits = [_logits(model, examples) for model in models]
        return {
            "fooled": torch.stack([z.argmax(1).ne(piece.y) & ~z.isnan().any(1) for z in logits], 1),
            "confidence": torch.stack([pick(widen(z).softmax(1), piece.y) for z in logits], 1),
        }

    key = ["transfer", attack, [model.identity for model in models]]
    return source.measure(label, key, test, seed, among=torch.ones_like(source.correct))


def _logits(model: Subject, x: Tensor) -> Tensor:
    with model.opened() as classifier:
        return torch.cat([classifier(batch) for batch in x.split(model.batch_size)])


def _table(title: str, names: Sequence[str], hits: Sequence[dict[Rule, Tensor]]) -> Table:
    rows: list[list[Cell]] = []
    for name, by_rule in zip(names, hits, strict=True):
        count = by_rule[PGD].shape[1]
        rates = [*map(accuracy, by_rule.values()), paired_difference(by_rule[RGD], by_rule[PGD])]
        rows.append([name, count, *(rate if count else None for rate in rates)])
    return Table(title, ["model", "samples", *(rule.name for rule in RULES), "RGD − PGD"], rows)


def _draw(figure: Figure, names: Sequence[str], hits: Sequence[dict[Rule, Tensor]]) -> None:
    rows = {name: h for name, h in zip(names, hits, strict=True) if h[PGD].numel()}
    bars, gains = panels(figure, 2)
    figure.set_size_inches(9, 1.6 + 0.45 * len(names))
    gaps = [paired_difference(by_rule[RGD], by_rule[PGD]) for by_rule in rows.values()]
    plot_differences(gains, list(rows), gaps, "RGD − PGD (points)")
    for number, rule in enumerate(RULES):
        places = [row + 0.26 * (number - 1) for row in range(len(rows))]
        rates = [accuracy(by_rule[rule]).mean for by_rule in rows.values()]
        bars.barh(places, rates, height=0.26, label=rule.name)
    bars.sharey(gains)
    gains.tick_params(labelleft=False)
    bars.set(xlabel="success over the samples that a model gets right (%)")
    figure.legend(loc="outside upper center", ncols=len(RULES))
