"""Second opinions on the gradients. Where they raise a doubt, the later stages do more work."""

import math
from dataclasses import replace

import torch

from jostle.evaluation import notices, repertoire
from jostle.evaluation.search import Search
from jostle.threat import LINF, MISCLASSIFICATION

_EXPECTED = 0.01
_NOTICEABLE, _DECISIVE = 0.004, 0.25  # gains of the probe
_UNBOUNDED = repertoire.untargeted("unbounded radius", 20, softness=1.0)
# Any leap across the box is some mistake, but reaching certain classes takes short steps.
_UNBOUNDED_WITH_CARE = replace(repertoire.targeted(60, 0.2, step=0.3), name=_UNBOUNDED.name)
_FARTHEST = 8


def without_gradients(search: Search) -> None:
    """Where gradients are sound, a few random changes to their best point gain nothing."""
    offer = search.offer(repertoire.PROBE, search.sentinels())
    gain = search.scheduler.spend(offer, _EXPECTED)
    # On a random model, small gains are the luck of the draws.
    noticeable = gain > (_DECISIVE if search.traits.random else _NOTICEABLE)
    # Fine ripples give a short search little, but on many samples, and a longer one gets more.
    common = not search.traits.random and int(offer.trial.gains.count_nonzero()) > 1
    if noticeable or common:
        search.scheduler.luck, search.scheduler.floor = gain, max(search.scheduler.floor, 2 * gain)
    if noticeable and search.ledger.open.any():
        search.ledger.unranked[:] |= gain > _DECISIVE
        in_reach = int((search.ledger.scores(False) < 2 * gain).sum())
        unpursued = search.request.effort == "quick" and search.matters(in_reach)
        # Where the threat itself has steps, such gains say nothing about the model.
        if unpursued or not search.threat.is_discrete:
            search.warn(notices.probe_gained(unpursued), now=True)


def without_a_radius(search: Search) -> None:
    """With the whole box to move in, gradients must break even the farthest survivors."""
    threat, samples = search.threat, search.ledger.ranking()[-_FARTHEST:]
    # A mask or narrow bounds can make a sample unbreakable.
    confined = threat.mask is not None or not threat.has_one_range
    if confined or search.smaller_radius is not None or not len(samples):
        return
    if math.isinf(width := threat.bounds[1] - threat.bounds[0]):
        width = 10 * max(float(search.runner.inputs(samples).abs().max()), float(threat.eps.max()))
    norm = LINF if threat.norm.is_count else threat.norm  # its whole box is the same
    eps = width * norm.diagonal(math.prod(search.data.shape[1:]))
    runner = replace(search.runner, threat=replace(threat, norm=norm).at(eps))
    attack = _UNBOUNDED if threat.goal is MISCLASSIFICATION else _UNBOUNDED_WITH_CARE
    outcomes = search.try_out(attack, samples, runner, torch.zeros(len(samples)))
    if survivors := int(torch.count_nonzero(outcomes.margin > 0)):
        many = 4 * survivors > len(samples)
        search.ledger.unranked[:] |= many
        search.warn(notices.unbounded_survivors(survivors, len(samples), many), now=many)
