"""What can be compared. Each method gives one example for each sample, and perhaps its history."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pyautoattack
from jostle.evaluation.scheduler import Scheduler
from jostle.evaluation.search import Search
from torch import Tensor, nn

import jostle
from benchmarks.case import Case
from jostle import parts
from jostle.attacks import tmifpe_multi_targeted
from jostle.attacks.annealed import Annealed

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
    result = jostle.evaluate(model, (case.x, case.y), seed=seed, **case.threat, **options)
    return result.adversarial, [(point.passes, point.robust_accuracy) for point in result.history]


def with_other_attacks(change: Callable[[Annealed], Annealed], *arguments) -> Found:
    """The default, with `change` made to each of its gradient attacks."""
    attack = Search.attack

    def changed(search, named, *rest):
        if isinstance(named.method, Annealed):
            named = replace(named, method=change(named.method))
        return attack(search, named, *rest)

    with patch.object(Search, "attack", changed):
        return evaluate(*arguments)


def sign_steps(attack: Annealed) -> Annealed:
    """The T-MIFPE paper's update, the best rule on signs that was tried."""
    return replace(attack, update=parts.Momentum(parts.SignPGD(2.0)))


def cross_entropy(attack: Annealed) -> Annealed:
    return replace(attack, loss=parts.CrossEntropy()) if attack.loss == parts.TMIFPE() else attack


def only_cross_entropy(attack: Annealed) -> Annealed:
    return replace(attack, loss=parts.CrossEntropy())


def true_slopes(attack: Annealed) -> Annealed:
    return replace(attack, softness=0.0)


def without_allocation(model: nn.Module, case: Case, seed: int) -> Found:
    """Every pair meets all three descents. The later attacks keep to the rule."""
    spend = Scheduler.spend

    def on_all(scheduler, offer, *expected):
        descent = offer.targeted and offer.cost <= 33
        return spend(replace(scheduler, floor=1e30) if descent else scheduler, offer, *expected)

    with patch.object(Scheduler, "spend", on_all):
        return evaluate(model, case, seed)


METHODS: dict[str, Method] = {
    "autoattack": autoattack,
    "apgd-ce+t": partial(autoattack, only=["apgd-ce", "apgd-t"]),
    "t-mifpe-900": nine_hundred_steps,
    "quick": partial(evaluate, effort="quick"),
    "default": evaluate,
    "thorough": partial(evaluate, effort="thorough"),
    "no-rgd": partial(with_other_attacks, sign_steps),
    "no-t-mifpe": partial(with_other_attacks, cross_entropy),
    "only-ce": partial(with_other_attacks, only_cross_entropy),
    "no-softness": partial(with_other_attacks, true_slopes),
    "no-allocation": without_allocation,
}
USUAL = list(METHODS)[:6]
ABLATIONS = list(METHODS)[6:]
