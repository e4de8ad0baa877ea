"""What can be compared. Each method gives one example for each sample, and perhaps its history."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyautoattack
from torch import Tensor, nn

from benchmarks.ablations import PARTS
from benchmarks.case import Case
from jostle.attacks import tmifpe_multi_targeted
from jostle.data.samples import Tensors
from jostle.evaluation.request import Request
from jostle.evaluation.session import run_evaluation
from jostle.search.efforts import plan_for
from jostle.search.plan import Plan
from jostle.threat import Threat

Found = tuple[Tensor, list[tuple[int, float]]]
Method = Callable[[nn.Module, Case, int], Found]


def autoattack(model: nn.Module, case: Case, seed: int, only: list[str] | None = None) -> Found:
    adversary = pyautoattack.AutoAttack(model, seed=seed, device=case.x.device, **case.threat)
    adversary.attacks_to_run = only or adversary.attacks_to_run
    return adversary.run_standard_evaluation(case.x, case.y)[0], []


def nine_hundred_steps(model: nn.Module, case: Case, seed: int) -> Found:
    """The T-MIFPE paper's attack. Like the others, it leaves a sample once that is broken."""
    attack = replace(tmifpe_multi_targeted(), stop_early=True)
    return attack(model, case.x, case.y, seed=seed, batch_size=250, **case.threat), []


def evaluate(model: nn.Module, case: Case, seed: int, **options) -> Found:
    request = Request(threat=Threat.build(case.x.shape, **case.threat), seed=seed, **options)
    result = run_evaluation(model, Tensors(case.x, case.y), request)
    return result.adversarial, [(point.passes, point.robust_accuracy) for point in result.history]


def ablated(change: Callable[[Plan], Plan], model: nn.Module, case: Case, seed: int) -> Found:
    return evaluate(model, case, seed, planner=lambda situation: change(plan_for(situation)))


METHODS: dict[str, Method] = {
    "autoattack": autoattack,
    "apgd-ce+t": partial(autoattack, only=["apgd-ce", "apgd-t"]),
    "t-mifpe-900": nine_hundred_steps,
    "quick": partial(evaluate, effort="quick"),
    "default": evaluate,
    "thorough": partial(evaluate, effort="thorough"),
    **{name: partial(ablated, change) for name, change in PARTS.items()},
}
USUAL = list(METHODS)[:6]
ABLATIONS = list(PARTS)
