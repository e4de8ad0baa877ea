"""Changes to the default plan, each of which takes one thing away."""

from collections.abc import Callable
from dataclasses import replace

from jostle import parts
from jostle.attacks import Attack
from jostle.attacks.annealed import Annealed
from jostle.search.efforts import Situation, plan_for
from jostle.search.plan import Plan, SearchAttack
from jostle.threat import LINF

Change = Callable[[Plan], Plan]


def in_every_attack(change: Callable[[Attack], Attack], kind: type = Attack) -> Change:
    def changed(attack: SearchAttack) -> SearchAttack:
        method = attack.method
        return replace(attack, method=change(method)) if isinstance(method, kind) else attack

    return lambda plan: plan.with_attacks(changed)


def setting(**numbers: float) -> Change:
    return lambda plan: plan.with_settings(**numbers)


def without_stage(name: str) -> Change:
    def change(plan: Plan) -> Plan:
        ladders = (
            replace(ladder, stages=tuple(one for one in ladder.stages if one.name != name))
            for ladder in plan.ladders
        )
        return replace(plan, ladders=tuple(ladders))

    return change


def sign_steps(attack: Attack) -> Attack:
    """The T-MIFPE paper's update, the best rule on signs that was tried."""
    return replace(attack, update=parts.Momentum(parts.SignPGD(2.0)), schedule=parts.Cosine())


def cross_entropy(attack: Attack) -> Attack:
    return replace(attack, loss=parts.CrossEntropy()) if attack.loss == parts.TMIFPE() else attack


def without_ranking(plan: Plan) -> Plan:
    """Every rival of every survivor meets the three descents. The later stages keep to the rule."""
    descents = (
        replace(stage, attacks=(replace(stage.attacks[0], rivals=stage.rivals),), rivals=0)
        for stage in plan.ladders[0].stages[:3]
    )
    ladder = replace(plan.ladders[0], stages=plan.ladders[0].stages[3:], presumed_gain=0.01)
    return replace(plan, opening=(*plan.opening, *descents), ladders=(ladder, *plan.ladders[1:]))


PARTS: dict[str, Change] = {
    "no-rgd": in_every_attack(sign_steps),
    "no-t-mifpe": in_every_attack(cross_entropy),
    "no-softness": in_every_attack(lambda one: replace(one, softness=0.0), Annealed),
    "no-enlargement": in_every_attack(lambda one: replace(one, enlargement=0.0), Annealed),
    "no-ranking": without_ranking,
    "no-checks": lambda plan: replace(plan, checks=()),
}


def in_first_ladder(**values: float) -> Change:
    return lambda plan: replace(plan, ladders=(replace(plan.ladders[0], **values), plan.ladders[1]))


def without_attack(words: str) -> Change:
    return lambda plan: plan.with_attacks(lambda one: None if words in one.name else one)


STAGES = plan_for(Situation("default", LINF, free_features=1, rivals=1)).ladders[0].stages
NUMBERS: dict[str, Change] = {
    "reach 3": setting(reach=3.0),
    "plain mean of the gains": setting(power=1.0),
    "half the patience": setting(patience=200.0),
    "no more patience on a large set": setting(patience_per_sample=0.0),
    "no carry": in_first_ladder(carry=0.0),
    "one stage at a time": setting(width=1),
    "no threshold": setting(threshold=1.0),
    "no giving up": lambda plan: plan.with_attacks(lambda one: replace(one, gives_up=False)),
    "no widening": setting(widening=1.0),
    "no deepening": setting(deepening=1.0),
    "no spare passes": setting(spare_passes=0.0),
    "only the first check": lambda plan: replace(plan, checks=plan.checks[:1]),
    "no checks": PARTS["no-checks"],
    "no polishing": without_attack("polishing"),
    "no random points": without_attack("random points"),
    **{f"no {one.name}": without_stage(one.name) for one in STAGES},
}
