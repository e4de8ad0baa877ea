"""The course of an evaluation after its clean pass. This is the file to read first."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from jostle.evaluation import diagnostics
from jostle.evaluation.executor import Executor
from jostle.evaluation.phases import (
    black_box,
    examples,
    gradients,
    own_attacks,
    radii,
    smallest,
    speed,
    vote,
)
from jostle.evaluation.request import Request
from jostle.results.measurement import Audit, Check
from jostle.search import policy
from jostle.search.efforts import Situation
from jostle.search.evidence import Evidence
from jostle.search.plan import Plan


@dataclass(frozen=True)
class Ending:
    """`settled` says whether the survivors at the full radius are final."""

    evidence: Evidence
    settled: bool
    check: Check | None
    audit: Audit | None
    expected_accuracy: float | None


def carry_out(executor: Executor, evidence: Evidence, request: Request, stack: ExitStack) -> Ending:
    threat, searching = request.threat, request.effort != "none"

    def attack(executor: Executor, evidence: Evidence, plan: Plan) -> Evidence:
        """All that happens at one radius."""
        evidence = executor.search(plan, evidence)
        evidence = examples.keep_other_examples(executor, evidence, request)
        return own_attacks.run_attacks(executor, evidence, request)

    examples.check_examples(executor, request)
    if searching:
        own_attacks.try_functions(executor, evidence, request)
        evidence = examples.keep_examples_from_before(executor, evidence)
    if black_box.is_declared(executor.gradients):
        executor.gradients.black_box = "scores"  # until it is known better
    if searching and evidence.standing.any():
        at_a_radius = executor
        if threat.unlimited:
            evidence, typical = smallest.first_estimate(executor, evidence)
            at_a_radius = executor.at(typical)
        samples = evidence.searched.nonzero()[:, 0] if threat.unlimited else evidence.survivors
        if not executor.gradients.black_box:
            gradients.choose(at_a_radius, evidence.restarted(evidence.searched), samples, stack)
        black_box.examine(at_a_radius, samples)
        speed.try_shortcuts(at_a_radius, samples, request)

    plan = request.planner(situation_of(executor, evidence, request))
    check = audit = None
    if not threat.unlimited:
        evidence = attack(executor, evidence, plan)
        if not executor.stopped:
            check, audit = policy.last_check(plan, evidence), policy.audit(plan, evidence)
        diagnostics.of_a_search(executor.record, plan, evidence)
    settled = not (executor.stopped or threat.unlimited)

    plan = replace(plan, audit=None)
    evidence = radii.widen_narrow_margins(executor, evidence) if searching else evidence
    if request.smallest:
        evidence = smallest.minimise(executor, evidence, request, plan, attack)
        settled |= not executor.stopped
    evidence = radii.descend(executor, evidence, request, plan, attack)
    evidence = examples.keep_all(executor, evidence, request)
    evidence, expected = vote.final_vote(executor, evidence, request)
    diagnostics.at_the_end(executor, request, evidence)
    return Ending(evidence, settled, check, audit, expected)


def situation_of(executor: Executor, evidence: Evidence, request: Request) -> Situation:
    return Situation(
        effort=request.effort,
        norm=request.threat.norm,
        free_features=executor.free_features,
        rivals=evidence.rivals.shape[1],
        discrete=request.threat.is_discrete,
        audit=request.audit,
        has_second_opinion=executor.gradients.second is not None,
        has_categories=request.threat.one_hot is not None,
        black_box=executor.gradients.black_box,
    )
