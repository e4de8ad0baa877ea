"""T-MIFPE's protocol: one attack with each loss in turn, beside APGD-CE and AutoAttack."""

from dataclasses import replace
from functools import partial

import torch
from matplotlib.figure import Figure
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
from jostle.results.store import Table as Tensors
from jostle.studies.figures import panels, plot_differences
from jostle.studies.options import MODEL_FLAGS, Options
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study
from jostle.studies.subject import Piece, Subject
from jostle.studies.tables import Cell, Table
from jostle.studies.values import PAIRED_NOTE, Value, accuracy, paired_difference
from jostle.threat import L1, parse_norm

PROTOCOL = MODEL_FLAGS | {
    "eps": 8 / 255,
    "norm": "Linf",
    "steps": (100,),
    "seeds": 1,
    "schedule": "cosine",
    "autoattack_limit": None,
}

_LOSSES: dict[str, Loss] = {
    "CE": CrossEntropy(),
    "C&W": Margin(),
    "DLR": DLR(),
    "MIFPE": MIFPE(),
    "T-MIFPE": TMIFPE(),
}
_SCHEDULES: dict[str, Schedule] = {"cosine": Cosine(), "linear": Linear()}


def hold_contest(study: Study, rivals: int) -> Outcome:
    options = study.options
    _check(options)
    subject = study.subject()
    attack = tmifpe_pgd(steps=study.steps, schedule=_SCHEDULES[str(options.schedule)])
    attack = replace(attack, rivals=rivals, stop_early=True)
    apgd = APGD(steps=study.steps, stop_early=True)
    survivors = {"APGD-CE": subject.survivors(apgd, study.seeds, "APGD-CE")}
    for name, loss in _LOSSES.items():
        survivors[name] = subject.survivors(replace(attack, loss=loss), study.seeds, name)

    gaps = {
        name: paired_difference(survivors["T-MIFPE"], hits)
        for name, hits in survivors.items()
        if name != "T-MIFPE"
    }
    aimed = f"{min(rivals, subject.classes - 1)} × {study.steps} targeted"
    title = f"Robust accuracy at {aimed if rivals else f'{study.steps} untargeted'} steps"
    tables = {"accuracy": _table(title, survivors, "T-MIFPE against it", gaps)}
    drawn = {"T-MIFPE against each (points)": gaps}
    notes = [subject.describe(), f"The step falls from 2ε on a {options.schedule} schedule."]
    if rivals:
        notes.append(f"APGD-CE stays untargeted, at {study.steps} steps.")
    if options.autoattack_limit != 0:
        tables["autoattack"], behind = _beside_autoattack(subject, survivors, options)
        drawn["each against AutoAttack (points)"] = behind
    return Outcome([*notes, PAIRED_NOTE], tables, {"difference": partial(_draw, drawn)})


def require_dense_norm(options: Options) -> None:
    if parse_norm(options.norm or "Linf") is L1:
        raise InputError(
            "The paper's attack is defined for Linf and L2. Give one of them as --norm."
        )


def _check(options: Options) -> None:
    require_choice("--schedule", options.schedule, _SCHEDULES)
    require_dense_norm(options)
    if options.autoattack_limit != 0 and tuple(options.bounds or (0, 1)) != (0, 1):
        raise InputError(
            "AutoAttack takes inputs in [0, 1] only. With other --bounds, leave it out with "
            "--autoattack-limit 0."
        )


def _beside_autoattack(
    subject: Subject, survivors: dict[str, Tensor], options: Options
) -> tuple[Table, dict[str, Value]]:
    chosen = _subset(subject.data.labels, options.autoattack_limit)
    among = chosen & subject.correct
    found = subject.measure("AutoAttack", "autoattack", partial(_autoattack, subject), among=among)
    reference = subject.spread(found.get("survived"), among)[chosen]
    rows = {name: hits[:, chosen] for name, hits in survivors.items()}
    rows["T-MIFPE and AutoAttack"] = rows["T-MIFPE"] & reference
    gaps = {name: paired_difference(hits, reference) for name, hits in rows.items()}
    title = f"Beside AutoAttack, on {counted(len(reference), 'sample')}"
    return _table(title, rows | {"AutoAttack": reference}, "against AutoAttack", gaps), gaps


def _subset(labels: Tensor, count: int | None) -> Tensor:
    """Marks the samples that --limit would take."""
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


def _table(title: str, survivors: dict[str, Tensor], against: str, gaps: dict[str, Value]) -> Table:
    rows: list[list[Cell]] = [
        [name, accuracy(hits), gaps.get(name)] for name, hits in survivors.items()
    ]
    return Table(title, ["attack", "robust accuracy (%)", against], rows)


def _draw(differences: dict[str, dict[str, Value]], figure: Figure) -> None:
    grid = panels(figure, len(differences))
    figure.set_figwidth(4.5 * len(grid))
    for axes, (label, gaps) in zip(grid, differences.items(), strict=True):
        plot_differences(axes, list(gaps), list(gaps.values()), label)
