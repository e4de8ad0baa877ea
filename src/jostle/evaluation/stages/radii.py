"""Stages that improve examples: firmer ones, and ones for the smaller radii."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.engine.outcomes import Checked
from jostle.evaluation import repertoire
from jostle.evaluation.search import Search
from jostle.parts.logits import lead, widen

_FIRMING = replace(repertoire.targeted(16, softness=0.3), name="firming")
_BISECTIONS = 8


def firm_up(search: Search, among: Tensor) -> None:
    """Give the samples in the mask `among` whose example is thin one more try at a firm one."""
    ledger = search.ledger
    samples = (ledger.thin(search.record.best) & among).nonzero()[:, 0]
    if len(samples) and search.request.effort != "none":
        targets = ledger.rivals[samples, ledger.least[samples].argmin(1)]
        search.attack(_FIRMING, samples, targets)


def descend(search: Search, attack: Callable[[Search], None]) -> None:
    """Search the smaller radii, largest first.

    What survives a radius survives all below it, and an example that shrinks below a radius counts
    there too. Only the samples in between are attacked again.
    """
    record, radii = search.record, search.request.radii
    fresh, smaller_radii = record.best.broken, [r for r in radii if r < float(search.threat.eps)]
    for eps in [*reversed(smaller_radii), None] if radii else ():
        if fresh.any():
            shrink(search, fresh.nonzero()[:, 0])
        if not eps:
            return
        between = record.best.broken & ~record.within(eps)
        if between.any():
            smaller = search.at(eps, between.clone())
            attack(smaller)
            firm_up(smaller, between & record.within(eps))
        fresh = between & record.within(eps)


def shrink(search: Search, samples: Tensor) -> None:
    """Bisect the line from each clean input to its example, keeping the example firm."""
    runner, best = search.runner, search.record.best
    places = best.place

    def work(chosen: Tensor, batch_size: int) -> Iterator[Checked]:
        for jobs in chosen.split(batch_size):
            rows = samples[jobs]
            (x, about), firm = runner.fetch(rows), search.ledger.firm[rows]
            region = runner.threat.around(x, rows)
            far = near = search.points_at(places, rows).to(region.center)
            scale, least = torch.ones_like(far[:, :1]), best.margin[rows].to(far)
            for halving in range(1, _BISECTIONS + 1):
                shorter = scale - 0.5**halving
                trial = region.snap(region.shrunk(far, shorter))
                margin = lead(widen(runner.logits(trial.view_as(x), about)), about.labels).to(far)
                holds = margin < firm.to(far)
                near, scale = (
                    trial.where(holds[:, None], near),
                    shorter.where(holds[:, None], scale),
                )
                least = margin.where(holds, least)
            yield runner.check(Outcomes.blank(jobs, rows, margin=least), near, scale[:, 0] < 1)

    # Shrinking another example of the same sample is another job.
    which = (best.distance + best.checked_margin)[samples].view(torch.int64)
    cost = _BISECTIONS * runner.gradients.cost + search.checker.votes
    outcomes = search.run("shrinking", search.kind("shrinking"), samples, which, cost, work)
    search.keep_nearest(outcomes)
    search.finish("shrinking")
