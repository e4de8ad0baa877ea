"""Run plans on a model whose earlier outcomes are kept, so that only new jobs reach the model."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from jostle.data.samples import Tensors
from jostle.evaluation.clean import first_evidence
from jostle.evaluation.course import situation_of
from jostle.evaluation.executor import Executor
from jostle.evaluation.phases import gradients
from jostle.evaluation.request import Request
from jostle.evaluation.session import begin
from jostle.models.opening import open_model
from jostle.results.origin import SampleKeys
from jostle.results.store import DiskStore
from jostle.runs.dispatcher import Dispatcher, Limits
from jostle.runs.journal import Journal
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks
from jostle.search.efforts import plan_for
from jostle.search.evidence import Evidence
from jostle.search.plan import Plan
from jostle.threat import Threat


@dataclass(frozen=True)
class Replayed:
    """The `passes` that the clean pass and the jobs took, and the jobs' `calls` in one batch."""

    evidence: Evidence
    passes: int
    calls: int


@contextmanager
def replaying(model, x, y, threat: dict, folder: Path) -> Iterator[Callable[..., Replayed]]:
    """Gives a function that searches with the default plan after a change to it."""
    data, keys, passes, calls = Tensors(x, y), torch.arange(len(x)), [], []
    request = Request(threat=Threat.build(data.shape, **threat))
    folder.mkdir(parents=True, exist_ok=True)

    class Counting(Executor):
        def run(self, *arguments):
            found = super().run(*arguments)
            passes.append(int((found.steps + found.gradients + 1).sum()))
            calls.append(int(found.steps.max()) + 1 + bool(found.broken.any()))
            return found

    with open_model(model, data) as classifier, ExitStack() as stack:
        journal = Journal(store := DiskStore(folder), store.names(), SampleKeys(keys, keys))
        size = 512 if x[0].numel() <= 1000 else 128
        dispatcher = Dispatcher(
            journal, classifier.passes, size, Ranks(), Limits(), Progress(False)
        )
        executor, clean = begin(classifier, None, data, request, dispatcher)
        executor, first = Counting(**vars(executor)), first_evidence(executor, clean)
        if first.standing.any():
            gradients.choose(executor, first, first.survivors, stack)
        plan = plan_for(situation_of(executor, first, request))

        def search(change: Callable[[Plan], Plan] = lambda plan: plan) -> Replayed:
            passes.clear()
            calls.clear()
            evidence = executor.search(change(plan), first)
            return Replayed(evidence, len(x) + sum(passes), sum(calls))

        yield search
