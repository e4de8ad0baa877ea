"""Turn the state of a search into a Result."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch

from jostle.evaluation.plan import Plan
from jostle.evaluation.request import Request
from jostle.results.notice import Notice
from jostle.results.result import VERDICTS, CurvePoint, Milestone, Result
from jostle.results.statistics import wilson_interval
from jostle.results.store import Table
from jostle.search.state import Course, Search


def summarize(
    search: Search, clean: Table, plan: Plan, request: Request, early: Sequence[Notice]
) -> Result:
    course, data = search.course, search.bench.data
    proofs, correct, dispatcher = course.proofs, course.correct, course.dispatcher
    codes = torch.full_like(
        data.labels, VERDICTS.index("survived" if plan.settled else "unfinished")
    )
    codes[proofs.exists] = VERDICTS.index("broken")
    codes[~correct] = VERDICTS.index("misclassified")
    margins = proofs.margin.where(proofs.exists, search.ledger.margin.double())
    return Result(
        verdicts=tuple(VERDICTS[code] for code in codes.tolist()),
        margins=margins.where(correct, clean["checked_margin"]),
        distances=proofs.distance.where(correct, 0),
        broken_by=tuple(proofs.stage),
        labels=data.labels.clone(),
        predictions=clean["prediction"],
        adversarial_predictions=proofs.prediction.where(proofs.exists, clean["prediction"]),
        warnings=(*early, *plan.warnings()),
        forward_passes=dispatcher.spent.forward,
        backward_passes=dispatcher.spent.backward,
        seconds=dispatcher.seconds,
        complete=dispatcher.stopped_by is None,
        curve=_curve(course, request),
        audit=plan.audit,
        history=_milestones(course),
        settings=_settings(search, request),
        _examples=course.examples(),
        _inputs=data.inputs,
    )


def _curve(course: Course, request: Request) -> tuple[CurvePoint, ...]:
    eps, count = request.threat.eps, len(course.correct)
    points = []
    for radius in request.radii or ([float(eps)] if eps.numel() == 1 else []):
        standing = int((course.correct & ~course.proofs.within(radius)).sum())
        points.append(CurvePoint(radius, standing / count, wilson_interval(standing, count)))
    return tuple(points)


def _milestones(course: Course) -> tuple[Milestone, ...]:
    """The last round of each stretch of one stage."""
    history, count = course.history, len(course.correct)
    following = [stage for stage, _, _ in history[1:]] + [""]
    return tuple(
        Milestone(stage, passes, standing / count)
        for (stage, passes, standing), after in zip(history, following, strict=True)
        if stage != after
    )


def _settings(search: Search, request: Request) -> dict[str, Any]:
    bench = search.bench
    return request.deciding_settings() | {
        "batch_size": search.course.dispatcher.batch_size,
        "time_limit": request.time_limit and float(request.time_limit),
        "max_passes": request.max_passes and int(request.max_passes),
        "device": str(bench.classifier.device),
        "shortcuts": bench.shortcuts.names(),
        "input_shape": list(bench.data.shape[1:]),
        "classes": bench.classifier.classes,
        "selection": bench.data.selection,
        "votes": bench.verifier.votes,
        "sources": dict(request.sources),
        "versions": {
            "jostle": version("jostle"),
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
    }
