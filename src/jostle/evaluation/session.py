"""One evaluation, from a checked request to a saved result."""

import logging
import math
import time
from collections import deque
from contextlib import ExitStack
from functools import partial

import torch

from jostle.data.samples import Samples
from jostle.diagnostics import inspection
from jostle.diagnostics.inspection import Traits, inspect_model
from jostle.diagnostics.outputs import VOTES, choose_view, judge_clean_pass
from jostle.errors import InputError
from jostle.evaluation.fingerprints import checked_inputs, data_identity, model_identity
from jostle.evaluation.plan import Plan
from jostle.evaluation.request import Request, with_normalization
from jostle.evaluation.storage import begin_or_resume, finished_by_earlier_release, open_store
from jostle.evaluation.summary import summarize
from jostle.execution.dispatcher import Dispatcher, Limits
from jostle.execution.progress import Progress
from jostle.execution.ranks import Ranks
from jostle.models.classifier import Classifier, Model, borrow
from jostle.models.shortcuts import Shortcuts, suits_channels_last
from jostle.report.files import write_reports
from jostle.results.folder import RunFolder
from jostle.results.result import Result
from jostle.search.bench import Bench
from jostle.search.opening import open_search
from jostle.search.verifier import Verifier

_log = logging.getLogger("jostle")


def run_evaluation(model: Model, data: Samples, request: Request) -> Result:
    limits = Limits(
        time.monotonic() + (request.time_limit or math.inf), request.max_passes or math.inf
    )
    ranks = Ranks.of_default_group() if request.distributed else Ranks()
    with ExitStack() as stack:
        classifier, surrogate = _borrow_models(model, data, request, stack)
        store = open_store(request, data, ranks, stack)
        progress = stack.enter_context(Progress(request.progress and ranks.leads))
        batch_size = request.batch_size_for(math.prod(data.shape[1:]), classifier.device)
        dispatcher = Dispatcher(store, classifier.passes, batch_size, ranks, limits, progress)
        with ranks.together():
            traits = dispatcher.fit(partial(_inspect, classifier, data), inspection.SAMPLES)
            if ranks.leads:
                _admit(classifier, surrogate, data, request, progress)
        result = finished_by_earlier_release(request, data) or _search(
            classifier, surrogate, data, request, traits, dispatcher, ranks.leads
        )
        with ranks.together():
            if request.out is not None and ranks.leads:
                folder = RunFolder(request.out)
                folder.save_result(result)
                write_reports(
                    result, data, folder.path / "report.html", folder.path / "samples.csv"
                )
        return result


def _search(
    classifier: Classifier,
    surrogate: Classifier | None,
    data: Samples,
    request: Request,
    traits: Traits,
    dispatcher: Dispatcher,
    logs: bool,
) -> Result:
    view, early = choose_view(classifier, traits, surrogate is not None)
    verifier = Verifier(classifier, VOTES if traits.random else 1)
    classifier.before_pass = dispatcher.tick
    if traits.batch_dependent:
        classifier.company = data.inputs(torch.arange(1))
    shortcuts = Shortcuts(
        channels_last=dispatcher.fit(partial(_suits_channels_last, classifier, data), 2),
        wanted=[name for name in ("half", "compile") if getattr(request, name)],
    )
    bench = Bench(data, request.threat, verifier, view, surrogate, shortcuts=shortcuts)
    search, clean = open_search(bench, dispatcher, request.seed, traits.resolution)
    early += judge_clean_pass(classifier, clean)
    for notice in early:
        if notice.code == "near-chance" and logs:
            _log.warning("jostle: %s", notice)  # now, while there is time to press Ctrl-C
    plan = Plan(search, traits, request)
    plan.carry_out()
    return summarize(search, clean, plan, request, early)


def _borrow_models(
    model: Model, data: Samples, request: Request, stack: ExitStack
) -> tuple[Classifier, Classifier | None]:
    example = data.inputs(torch.arange(min(2, len(data), request.batch_size or 2)))

    def lend(function: Model) -> Classifier:
        normalized = with_normalization(function, request.mean, request.std)
        return stack.enter_context(borrow(normalized, example, request.device, request.seed))

    classifier = lend(model)
    classifier.check_classes("labels", data.labels)
    if request.surrogate is None:
        return classifier, None
    surrogate = lend(request.surrogate)
    if surrogate.classes != classifier.classes:
        raise InputError(
            f"The surrogate has {surrogate.classes} classes and the model {classifier.classes}. "
            "It must be a differentiable stand-in for the whole model."
        )
    classifier.passes.forward += surrogate.passes.forward
    surrogate.passes = classifier.passes
    return classifier, surrogate


def _inspect(classifier: Classifier, data: Samples, batch_size: int) -> Traits:
    rows = min(inspection.SAMPLES, batch_size)
    x = data.inputs(torch.arange(rows) * len(data) // rows)
    return inspect_model(classifier, x.to(classifier.device))


def _suits_channels_last(classifier: Classifier, data: Samples, batch_size: int) -> bool:
    x = data.inputs(torch.tensor([0, len(data) - 1])).to(classifier.device)
    return batch_size > 1 and suits_channels_last(classifier, x)


def _admit(
    classifier: Classifier,
    surrogate: Classifier | None,
    data: Samples,
    request: Request,
    progress: Progress,
) -> None:
    """Check every input, and that the run folder, if there is one, belongs to this run."""
    if request.out is None:
        deque(checked_inputs(data, request.threat, progress), maxlen=0)
        return
    first = data.inputs(torch.arange(1))
    identity = {
        "model": model_identity(classifier, first),
        "surrogate": surrogate and model_identity(surrogate, first),
        "data": data_identity(data, request.threat, progress),
    }
    begin_or_resume(request, identity)
