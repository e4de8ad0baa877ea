"""Turn a search that has ended into a Result."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch

from jostle.evaluation.checks import all_warnings
from jostle.evaluation.ledger import spread
from jostle.evaluation.search import SEARCH_VERSION, Search
from jostle.evaluation.stages.examples import EXAMPLES
from jostle.evaluation.storage import Admission
from jostle.results.examples import Examples
from jostle.results.result import VERDICTS, CurvePoint, Result
from jostle.results.statistics import wilson_interval
from jostle.runs.journal import Journal
from jostle.threat.by_column import column_settings

_MOST_POINTS = 200  # of the whole curve. Result.accuracy_at is exact between them


def summarize(search: Search, admission: Admission) -> Result:
    record, clean, dispatcher = search.record, search.clean, search.dispatcher
    journal, best, correct = dispatcher.journal, record.best, record.correct
    standing = VERDICTS.index("survived" if record.settled else "unfinished")
    codes = torch.where(best.broken, VERDICTS.index("broken"), standing)
    codes[~correct] = VERDICTS.index("misclassified")
    codes[~record.asked] = VERDICTS.index("left-out")
    margins = best.checked_margin.where(best.broken, search.ledger.margin.double())
    settings, complete = _settings(search, admission.attacks), dispatcher.stopped_by is None
    return Result(
        verdicts=tuple(VERDICTS[code] for code in codes.tolist()),
        margins=margins.where(correct, clean.checked_margin).where(record.asked, torch.nan),
        distances=best.distance.where(correct, 0).where(record.asked, torch.nan),
        broken_by=_first_to_break(journal, best.broken.tolist()),
        labels=search.data.labels.clone(),
        predictions=clean.prediction,
        adversarial_predictions=best.prediction.where(best.broken, clean.prediction),
        warnings=all_warnings(search),
        forward_passes=dispatcher.spent.forward,
        backward_passes=dispatcher.spent.backward,
        seconds=dispatcher.seconds,
        complete=complete,
        expected_accuracy=record.expected_accuracy,
        curve=_curve(search),
        audit=record.audit,
        history=tuple(record.history),
        settings=settings,
        _examples=Examples(journal.store, journal.names, best.segment, best.row),
        _origin=admission.origin(search.request, search.data, settings if complete else None),
    )


def _first_to_break(journal: Journal, broken: list[bool]) -> tuple[str | None, ...]:
    stages: dict[int, str] = {}
    for segment in sorted(journal.segments, key=lambda segment: -segment.order):
        if segment.broken:
            stages |= dict.fromkeys(segment.broken.sample.tolist(), segment.stage)
    return tuple(stages[sample] if fell else None for sample, fell in enumerate(broken))


def _curve(search: Search) -> tuple[CurvePoint, ...]:
    request, record, points = search.request, search.record, []
    radii, threat = set(request.radii), request.threat
    if threat.eps.numel() == 1 and not threat.unlimited:
        radii.add(float(threat.eps))
    if request.smallest:
        steps = record.best.distance[record.best.broken].unique().flip(0)
        radii |= {0.0, *spread(steps, _MOST_POINTS).tolist()}
    for radius in sorted(radii):
        standing = int((record.correct & ~record.within(radius)).sum())
        interval = wilson_interval(standing, record.judged)
        points.append(CurvePoint(radius, standing / record.judged, interval))
    return tuple(points)


def _settings(search: Search, earlier_attacks: Sequence[str]) -> dict[str, Any]:
    request, autocast = search.request, search.traits.autocast
    return request.deciding_settings() | {
        "attacks": list(dict.fromkeys([*earlier_attacks, *(one.name for one in request.attacks)])),
        "examples": any(one.stage == EXAMPLES for one in search.dispatcher.journal.segments),
        "batch_size": search.dispatcher.batch_size,
        "time_limit": request.time_limit and float(request.time_limit),
        "max_passes": request.max_passes and int(request.max_passes),
        "device": str(search.checker.classifier.device),
        "autocast": autocast and str(autocast),
        "shortcuts": search.gradients.shortcuts(),
        "input_shape": list(search.data.shape[1:]),
        "classes": search.traits.classes,
        **({"extra_inputs": list(names)} if (names := search.data.extra_names) else {}),
        **column_settings(request.threat, search.data.shape, search.data.feature_names),
        "selection": search.data.selection,
        "draws": search.gradients.draws,
        "votes": search.checker.votes,
        "search_version": SEARCH_VERSION,
        "sources": dict(request.sources),
        "versions": {
            "jostle": version("jostle"),
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
    }
