"""Improve examples: ones that are clearly adversarial, and ones for the smaller radii."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.engine.outcomes import Checked
from jostle.evaluation import diagnostics
from jostle.evaluation.executor import Executor
from jostle.evaluation.request import Request
from jostle.parts.logits import lead, widen
from jostle.search.evidence import Evidence
from jostle.search.plan import Plan
from jostle.search.repertoire import polishing

Attacking = Callable[[Executor, Evidence, Plan], Evidence]
"""The search and the user's attacks, at the executor's radius."""

_BISECTIONS = 8


def widen_narrow_margins(executor: Executor, evidence: Evidence) -> Evidence:
    """Push on each example that another batch size or device might undo."""
    samples = evidence.barely_broken.nonzero()[:, 0]
    if not len(samples) or executor.gradients.black_box:
        return evidence
    stage, targets = "deepening", evidence.rivals[samples, evidence.least[samples].argmin(1)]
    order = executor.order(stage, polishing(6), evidence, samples, targets)
    return evidence.note(executor.attack([replace(order, starts=evidence.best.place)]))


def descend(
    executor: Executor, evidence: Evidence, request: Request, plan: Plan, attack: Attacking
) -> Evidence:
    """Search the smaller radii, largest first.

    What survives a radius survives all below it, and an example that shrinks below a radius counts
    there too. Only the samples in between are attacked again.
    """
    if not request.radii:
        return evidence
    evidence = shrink(executor, evidence, evidence.best.broken)
    smaller = [eps for eps in request.radii if 0 < eps < float(executor.threat.eps)]
    plan = plan.with_settings(spare_passes=plan.settings.spare_passes / max(1, len(smaller)))
    for eps in reversed(smaller):
        between = evidence.best.broken & ~evidence.within(eps)
        found = attack(there := executor.at(eps), evidence.restarted(between), plan)
        diagnostics.of_a_search(executor.record, plan, found)
        found = found if request.effort == "none" else widen_narrow_margins(there, found)
        evidence = shrink(executor, evidence.with_nearest(found.best), found.best.broken)
    return evidence


def shrink(executor: Executor, evidence: Evidence, among: Tensor) -> Evidence:
    """Bisect the line from each clean input to its example, keeping it clearly adversarial."""
    runner, best, samples = executor.runner, evidence.best, among.nonzero()[:, 0]

    def work(chosen: Tensor, batch_size: int) -> Iterator[Checked]:
        for jobs in chosen.split(batch_size):
            rows = samples[jobs]
            (x, annotations), enough = runner.fetch(rows), evidence.enough[rows]
            region = runner.threat.around(x, rows)
            far = near = executor.points_at(best.place, rows).to(region.center)
            scale, least = torch.ones_like(far[:, :1]), best.margin[rows].to(far)
            for halving in range(1, _BISECTIONS + 1):
                shorter = scale - 0.5**halving
                trial = region.snap(region.shrunk(far, shorter))
                margin = lead(
                    widen(runner.logits(trial.view_as(x), annotations)), annotations.labels
                ).to(far)
                holds = margin < enough.to(far)
                near = trial.where(holds[:, None], near)
                scale, least = shorter.where(holds[:, None], scale), margin.where(holds, least)
            yield runner.check(Outcomes.blank(jobs, rows, margin=least), near, scale[:, 0] < 1)

    # Shrinking another example of the same sample is another job.
    which = (best.distance + best.checked_margin)[samples].view(torch.int64)
    cost, kind = (
        _BISECTIONS * runner.gradients.cost + executor.checker.votes,
        executor.kind("shrink"),
    )
    return evidence.with_nearest(executor.run("shrinking", kind, samples, which, cost, work))
