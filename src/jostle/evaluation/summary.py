"""Turn a search that has ended into a Result."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch

from jostle.data.question import named_classes
from jostle.evaluation.clean import CleanPass
from jostle.evaluation.course import Ending
from jostle.evaluation.diagnostics import final_warnings
from jostle.evaluation.executor import Executor
from jostle.evaluation.phases import examples, vote
from jostle.evaluation.record import Record
from jostle.evaluation.request import Request
from jostle.evaluation.result import Result
from jostle.evaluation.storage import RunState
from jostle.results.examples import Examples
from jostle.results.measurement import VERDICTS, CurvePoint
from jostle.results.statistics import wilson_interval
from jostle.rows import spread
from jostle.runs.journal import Journal
from jostle.search.efforts import SEARCH_VERSION
from jostle.search.evidence import Evidence
from jostle.threat.by_column import column_settings

_MOST_POINTS = 200  # of the whole curve. Result.accuracy_at is exact between them


def summarize(
    executor: Executor, request: Request, clean: CleanPass, ending: Ending, run: RunState
) -> Result:
    record, dispatcher, evidence = executor.record, executor.dispatcher, ending.evidence
    journal, best, correct = dispatcher.journal, evidence.best, record.correct
    standing = VERDICTS.index("survived" if ending.settled else "unfinished")
    codes = torch.where(best.broken, VERDICTS.index("broken"), standing)
    codes[~correct] = VERDICTS.index("misclassified")
    codes[~record.asked] = VERDICTS.index("left-out")
    margins = best.checked_margin.where(best.broken, evidence.margin.double())
    settings = _settings(executor, request, run.attacks)
    calls_known = all(segment.calls or not segment.passes for segment in journal.segments)
    # A criterion's first score stands for no success, and the others for its margins.
    shift = int(executor.traits.any_outputs)
    return Result(
        verdicts=tuple(VERDICTS[code] for code in codes.tolist()),
        margins=margins.where(correct, clean.checked_margin).where(record.asked, torch.nan),
        distances=best.distance.where(correct, 0).where(record.asked, torch.nan),
        broken_by=_first_to_break(journal, best.broken.tolist()),
        labels=executor.data.labels.clone(),
        predictions=clean.prediction - shift,
        adversarial_predictions=best.prediction.where(best.broken, clean.prediction) - shift,
        warnings=final_warnings(record, request, int((correct & ~best.broken).sum())),
        forward_passes=dispatcher.spent.forward,
        backward_passes=dispatcher.spent.backward,
        model_calls=dispatcher.spent.calls if calls_known else None,
        seconds=dispatcher.seconds,
        complete=not executor.stopped,
        expected_accuracy=ending.expected_accuracy,
        curve=_curve(request, record, evidence),
        check=ending.check,
        audit=ending.audit,
        history=tuple(record.history),
        settings=settings,
        _examples=Examples(journal.store, journal.names, best.segment, best.row),
        _origin=run.origin(request, executor.data, None if executor.stopped else settings),
    )


def _first_to_break(journal: Journal, broken: list[bool]) -> tuple[str | None, ...]:
    stages: dict[int, str] = {}
    for segment in sorted(journal.segments, key=lambda segment: -segment.order):
        if segment.broken:
            stages |= dict.fromkeys(segment.broken.sample.tolist(), segment.stage)
    return tuple(
        stages.get(sample, vote.STAGE) if fell else None for sample, fell in enumerate(broken)
    )


def _curve(request: Request, record: Record, evidence: Evidence) -> tuple[CurvePoint, ...]:
    radii, threat, points = set(request.radii), request.threat, []
    if threat.eps.numel() == 1 and not threat.unlimited:
        radii.add(float(threat.eps))
    if request.smallest:
        steps = evidence.best.distance[evidence.best.broken].unique().flip(0)
        radii |= {0.0, *spread(steps, _MOST_POINTS).tolist()}
    for radius in sorted(radii):
        standing = int((record.correct & ~evidence.within(radius)).sum())
        interval = wilson_interval(standing, record.judged)
        points.append(CurvePoint(radius, standing / record.judged, interval))
    return tuple(points)


def _settings(
    executor: Executor, request: Request, earlier_attacks: Sequence[str]
) -> dict[str, Any]:
    autocast, segments = executor.traits.autocast, executor.dispatcher.journal.segments
    goal = request.threat.goal
    return request.deciding_settings() | {
        "attacks": list(dict.fromkeys([*earlier_attacks, *(one.name for one in request.attacks)])),
        "examples": any(one.stage == examples.EXAMPLES for one in segments),
        "batch_size": executor.dispatcher.driver.batch_size,
        "time_limit": request.time_limit and float(request.time_limit),
        "max_passes": request.max_passes and int(request.max_passes),
        "device": str(executor.checker.classifier.device),
        "autocast": autocast and str(autocast),
        "shortcuts": executor.gradients.shortcuts(),
        "input_shape": list(executor.data.shape[1:]),
        **({} if executor.traits.any_outputs else {"classes": executor.traits.classes}),
        **({"black_box": answers} if (answers := executor.gradients.black_box) else {}),
        **({"extra_inputs": list(names)} if (names := executor.data.extra_names) else {}),
        **column_settings(request.threat, executor.data.shape, executor.data.feature_names),
        **({"named_classes": named} if (named := named_classes(goal, executor.data)) else {}),
        "selection": executor.data.selection,
        "draws": executor.gradients.draws,
        "votes": executor.checker.votes,
        "search_version": SEARCH_VERSION,
        "sources": dict(executor.data.sources),
        "versions": {
            "jostle": version("jostle"),
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
    }
