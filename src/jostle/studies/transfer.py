"""RGD, Table 4: how often the update rules' examples fool other models."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from jostle.attacks import Attack
from jostle.errors import InputError
from jostle.parts.logits import pick, widen
from jostle.report.runs import numbered
from jostle.report.tables import Value
from jostle.studies.cache import Tensors
from jostle.studies.outcome import SPREAD_NOTE, Outcome
from jostle.studies.rows import Row, accuracy, figure_of, gap, gaps, table_of
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject, seeds_for
from jostle.studies.tuning import PGD, RGD, RULES, Rule, best_step, tuning_note
from jostle.transfer.adapted import check_class_order, load_adapted

_TIE_BREAK = 1e-4  # points: less than one sample in a million


def run(study: Study) -> Outcome:
    source, tuning = study.subject_and_tuning()
    targets, tuning_targets = _targets(study, source, tuning)
    models = [source, *targets]

    def score(rule: Rule, step: float) -> float:
        """Give the targets' mean accuracy in percent. Their confidence in the label breaks ties."""
        attack = rule.preset(step=step, steps=study.steps)
        found = _tested(attack, tuning, tuning_targets, 0, f"step search for {rule.name}")
        confidence = float(found["confidence"].nan_to_num(1).mean())
        return 100 * float((~found["fooled"]).double().mean()) + _TIE_BREAK * confidence

    fooled = {}
    tried: list[Row] = []
    for rule in RULES:
        scores = rule.search(partial(score, rule))
        for step, left in scores.items():
            success, chosen = Value(abs(round(100 - left, 3))), "yes" * (step == best_step(scores))
            row = {"rule": rule.name, "α": rule.step_text(step)}
            tried.append({**row, "mean success (%)": success, "chosen": chosen})
        attack = rule.preset(step=best_step(scores), steps=study.steps)
        seeds = seeds_for(attack, study.options.seeds)
        runs = [_tested(attack, source, models, seed, rule.name)["fooled"] for seed in seeds]
        fooled[rule] = torch.stack(runs)

    over_all, on_correct = [], []
    names = numbered([f"{source.name} (source)", *(target.name for target in targets)])
    for number, (name, model) in enumerate(zip(names, models, strict=True)):
        over_all.append(_row(name, {r: fooled[r][:, :, number] for r in RULES}))
        on_correct.append(_row(name, {r: fooled[r][:, model.correct, number] for r in RULES}))
    note = f"{tuning_note(tuning)} Each rule got the size that fooled the targets most often."
    tables = {
        "all": table_of("Success over all samples (%)", over_all),
        "correct": table_of("Success over the samples that a model gets right (%)", on_correct),
        "search": table_of("The step search", tried),
    }
    figures = {"success": figure_of(gaps(on_correct, "RGD − PGD", "{model}"))}
    return Outcome([source.describe(), note, SPREAD_NOTE], tables, figures)


def _targets(study: Study, *subjects: Subject) -> list[list[Subject]]:
    """Load the targets for each subject's samples. Hub models scale those to their own size."""
    found: list[list[Subject]] = [[] for _ in subjects]
    for spec in dict.fromkeys(study.options.target):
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
    """Find whether each model is fooled, and its probability of the label, as (samples, models)."""

    def test(piece: Piece) -> Tensors:
        examples = source.attacked(attack, piece)
        logits = [model.logits(examples) for model in models]
        return {
            "fooled": torch.stack([z.argmax(1).ne(piece.y) & ~z.isnan().any(1) for z in logits], 1),
            "confidence": torch.stack([pick(widen(z).softmax(1), piece.y) for z in logits], 1),
        }

    key = ["transfer", attack, [model.identity for model in models]]
    return source.measure(label, key, test, seed, among=torch.ones_like(source.correct))


def _row(name: str, hits: dict[Rule, Tensor]) -> Row:
    count = hits[PGD].shape[1]
    rates: Row = {rule.name: accuracy(marks) for rule, marks in hits.items()}
    rates["RGD − PGD"] = gap(hits[RGD], hits[PGD])
    return {"model": name, "samples": count, **(rates if count else dict.fromkeys(rates))}
