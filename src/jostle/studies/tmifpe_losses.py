"""T-MIFPE, Tables 1 and 2: one attack with each loss in turn, beside APGD-CE and AutoAttack."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks import APGD, tmifpe_pgd
from jostle.compat import AutoAttack
from jostle.data.samples import Tensors as InMemory
from jostle.data.subset import limit
from jostle.errors import InputError, require_choice
from jostle.parts import DLR, MIFPE, TMIFPE, Cosine, CrossEntropy, Linear, Margin
from jostle.parts.losses import Loss
from jostle.parts.schedules import Schedule
from jostle.report.wording import counted
from jostle.studies.cache import Tensors
from jostle.studies.outcome import SPREAD_NOTE, Outcome
from jostle.studies.rows import ACCURACY, Row, accuracy, figure_of, gap, gaps, table_of
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject

_LOSSES: dict[str, Loss] = {
    "CE": CrossEntropy(),
    "C&W": Margin(),
    "DLR": DLR(),
    "MIFPE": MIFPE(),
    "T-MIFPE": TMIFPE(),
}
_SCHEDULES: dict[str, Schedule] = {"cosine": Cosine(), "linear": Linear()}
_LEAD, _LAG = "T-MIFPE against it", "against AutoAttack"


def run_targeted(study: Study) -> Outcome:
    return run(study, rivals=9)


def run(study: Study, rivals: int = 0) -> Outcome:
    """Compare the losses, aimed in turn at the nearest `rivals` classes, or else untargeted."""
    options, steps = study.options, study.steps
    require_choice("--schedule", options.schedule, _SCHEDULES)
    if options.autoattack_limit != 0 and tuple(options.bounds) != (0, 1):
        raise InputError(
            "AutoAttack takes inputs in [0, 1] only. With other --bounds, leave it out with "
            "--autoattack-limit 0."
        )
    subject = study.subject()
    attack = tmifpe_pgd(steps=steps, schedule=_SCHEDULES[options.schedule])
    attacks = {"APGD-CE": APGD(steps=steps, stop_early=True)} | {
        name: replace(attack, loss=loss, rivals=rivals, stop_early=True)
        for name, loss in _LOSSES.items()
    }
    survivors = {name: subject.survivors(a, options.seeds, name) for name, a in attacks.items()}
    rows = [
        {"attack": name, ACCURACY: accuracy(hits), _LEAD: gap(survivors["T-MIFPE"], hits)}
        for name, hits in survivors.items()
    ]
    aimed = f"{min(rivals, subject.classes - 1)} × {steps} targeted"
    title = f"Robust accuracy at {aimed if rivals else f'{steps} untargeted'} steps"
    tables, drawn = {"accuracy": table_of(title, rows)}, [gaps(rows, _LEAD, "{attack}")]
    notes = [subject.describe(), f"The step falls from 2ε on a {options.schedule} schedule."]
    if rivals:
        notes.append(f"APGD-CE stays untargeted, at {steps} steps.")
    if options.autoattack_limit != 0:
        chosen = _subset(subject.data.labels, options.autoattack_limit)
        rows = _beside_autoattack(subject, survivors, chosen)
        drawn.append(gaps(rows, _LAG, "{attack}"))
        title = f"Beside AutoAttack, on {counted(int(chosen.sum()), 'sample')}"
        tables["autoattack"] = table_of(title, rows)
    return Outcome([*notes, SPREAD_NOTE], tables, {"difference": figure_of(*drawn)})


def _beside_autoattack(subject: Subject, survivors: dict[str, Tensor], chosen: Tensor) -> list[Row]:
    among = chosen & subject.correct
    found = subject.measure("AutoAttack", "autoattack", partial(_autoattack, subject), among=among)
    reference = subject.spread(found.get("survived"), among)[chosen]
    hits = {name: marks[:, chosen] for name, marks in survivors.items()}
    hits |= {"T-MIFPE and AutoAttack": hits["T-MIFPE"] & reference, "AutoAttack": reference}
    return [
        {"attack": name, ACCURACY: accuracy(own), _LAG: gap(own, reference)}
        for name, own in hits.items()
    ]


def _subset(labels: Tensor, count: int | None) -> Tensor:
    """Mark the samples that --limit would take."""
    everything = torch.arange(len(labels))
    taken = limit(InMemory(torch.zeros(len(labels), 1), labels), count or len(labels)).origin
    return torch.isin(everything, everything if taken is None else taken)


def _autoattack(subject: Subject, piece: Piece) -> Tensors:
    norm = str(subject.threat.norm)
    # One piece can take hours, so AutoAttack keeps its own progress within it.
    state = subject.cache.path(
        ["autoattack", subject.identity, subject.eps, norm, piece.index.tolist()]
    )
    with subject.opened():  # AutoAttack itself would leave a model in training mode
        adversary = AutoAttack(
            subject.model, norm, subject.eps, piece.seed, verbose=False, device=subject.device
        )
        examples = adversary.run_standard_evaluation(
            piece.x, piece.y, bs=subject.batch_size, state_path=state
        )
    state.unlink(missing_ok=True)
    return {"survived": ~subject.broken(piece, examples)}
