"""One evaluation, from a checked request to a saved result."""

import math
import time
from contextlib import ExitStack
from typing import Any

import torch

from jostle.data.samples import Samples
from jostle.engine import Checker, Runner
from jostle.engine.checker import MOST_VOTES
from jostle.engine.runner import require_samples_to_attack
from jostle.errors import InputError
from jostle.evaluation import diagnostics
from jostle.evaluation.clean import CleanPass, first_evidence, run_clean_pass
from jostle.evaluation.course import carry_out
from jostle.evaluation.executor import Executor
from jostle.evaluation.gradients import GradientSetup
from jostle.evaluation.recheck import Recheck
from jostle.evaluation.record import Record
from jostle.evaluation.request import Request
from jostle.evaluation.result import Result
from jostle.evaluation.storage import identify_run, open_store, with_own_tensors
from jostle.evaluation.summary import summarize
from jostle.models.classifier import Classifier, Model, Passes
from jostle.models.fitting import fitted
from jostle.models.gradients import Backprop
from jostle.models.gradients.speed import in_fastest_layout
from jostle.models.opening import open_model, open_surrogate
from jostle.models.tf32 import without_tf32
from jostle.runs.dispatcher import Dispatcher, Limits
from jostle.runs.folder import RunFolder
from jostle.runs.journal import Journal
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks


def run_evaluation(model: Model, data: Samples, request: Request) -> Result:
    """Evaluate a model, going on from whatever the request's run folder holds."""
    deadline = time.monotonic() + (request.time_limit or math.inf)
    limits = Limits(deadline, request.max_passes or math.inf)
    ranks = Ranks.of_default_group() if request.distributed else Ranks()
    folder = None if request.out is None else RunFolder(request.out)
    data, request = with_own_tensors(data, request)
    with ExitStack() as stack:
        if request.smallest:  # a margin that outlasts TF32's error would add to every distance
            stack.enter_context(without_tf32())
        classifier, surrogate = _open_models(model, data, request, stack)
        store = open_store(folder, data, ranks, stack)
        progress = stack.enter_context(Progress(request.progress, ranks.leads))
        size = request.batch_size_for(classifier, data)
        recheck = Recheck(classifier, data, request.threat, size)
        run = ranks.from_leader(lambda: identify_run(folder, recheck, surrogate, request, progress))
        request = run.widened(request)
        if (result := run.earlier_result(request, data)) is None:
            journal = Journal(store, ranks.from_leader(store.names), run.keys)
            dispatcher = Dispatcher(
                journal, classifier.passes, classifier.fitting(size), ranks, limits, progress
            )
            if folder is not None:
                dispatcher.annotate = recheck.with_point_margins
            try:
                executor, clean = begin(classifier, surrogate, data, request, dispatcher)
                diagnostics.of_the_model(executor, request)
                diagnostics.of_the_clean_pass(executor, clean)
            except InputError:  # its cure changes the model or the labels, and so the run
                if folder is not None and run.is_new and ranks.leads:
                    folder.discard()
                raise
            if unrepeated := run.not_on_new_samples(request):
                executor.record.warn("earlier-attacks", names=", ".join(unrepeated))
            ending = carry_out(executor, first_evidence(executor, clean), request, stack)
            result = summarize(executor, request, clean, ending, run)
        ranks.from_leader(lambda: run.save(result))
        return result


def _open_models(
    model: Model, data: Samples, request: Request, stack: ExitStack
) -> tuple[Classifier, Classifier | None]:
    options: Any = {
        "batch_size": request.batch_size,
        "device": request.device,
        "seed": request.seed,
    }
    options |= {"passes": Passes(), "goal": request.threat.goal}
    surrogate = None
    if request.surrogate is not None:  # first, while modules that the two share have their modes
        normalized = fitted(request.surrogate, data, request.mean, request.std)
        surrogate = open_surrogate(normalized, data, stack, **options)
    normalized = fitted(model, data, request.mean, request.std)
    classifier = stack.enter_context(open_model(normalized, data, **options))
    classifier.check_question(data.labels, request.threat.goal)
    require_samples_to_attack(data, request.threat)
    if surrogate and surrogate.classes != classifier.classes:
        raise InputError(
            f"The surrogate has {surrogate.classes} classes and the model {classifier.classes}. "
            "It must be a differentiable stand-in for the whole model."
        )
    return classifier, surrogate


def begin(
    classifier: Classifier,
    surrogate: Classifier | None,
    data: Samples,
    request: Request,
    dispatcher: Dispatcher,
) -> tuple[Executor, CleanPass]:
    """Classify the clean inputs, and set up the executor for all that follows."""
    ends = data.inputs(torch.tensor([0, len(data) - 1])).to(classifier.attack_device)
    random, threat = classifier.traits.random, request.threat
    model = in_fastest_layout(classifier, ends)
    backward = Backprop(surrogate or model, (surrogate or model).logits)
    gradients = GradientSetup(model, backward, request.draws if random else 1)
    checker = Checker(classifier, max(MOST_VOTES, request.draws) if random else 1)
    clean = run_clean_pass(Runner(data, threat, gradients.stack(), checker), dispatcher)
    record = Record(~clean.wrong, threat.goal.applies(data.labels), dispatcher)
    record.note_progress("clean pass", clean.sample[:0])
    return Executor(data, threat, checker, gradients, dispatcher, record, request.seed), clean
