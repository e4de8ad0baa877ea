"""Stages for a model whose own gradients mislead: try other backward passes, or do without."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook

from jostle.engine import Outcomes
from jostle.evaluation import notices, repertoire
from jostle.evaluation.ledger import spread
from jostle.evaluation.search import Search
from jostle.evaluation.stages.ladder import attack_within_budget
from jostle.models.gradients import Gradients, Skipping, StraightThrough, trial_read
from jostle.models.gradients.bpda import Entries

_TRIAL = replace(repertoire.descent("trial of other gradients", 5, softness=0.0), coarse=False)
_TRIAL_SAMPLES = 16
_GAIN_TO_SWITCH = 1.05
_MOST_ENTRIES = 8
_SAME_SIGNS = 0.98


def choose(search: Search) -> None:
    _switch(search, search.ledger.open)


def replace_useless(search: Search) -> bool:
    return not search.gradients.missing and _switch(
        search, search.ledger.flat | search.ledger.met_nan
    )


def replace_beaten(search: Search) -> bool:
    if not (search.ledger.beaten.any() and _switch(search, search.ledger.open)):
        return False
    search.charged = 0  # the work so far was blind
    search.ledger.beaten.zero_()
    search.record.warnings[:] = [w for w in search.record.warnings if w.code != "still-finding"]
    return True


def attack_blind_spots(search: Search) -> None:
    """The scores of samples without a gradient mean nothing, so all of them get more work."""
    if not search.gradients.missing:
        samples = (search.ledger.flat | search.ledger.met_nan).nonzero()[:, 0]
        attack_within_budget(search, repertoire.restart(32, 1.0), samples)
        attack_within_budget(search, repertoire.square("gradient-free search", 500), samples)


def _switch(search: Search, suspects: Tensor) -> bool:
    """Take another backward pass if one does better on the `suspects`. Switches at most once."""
    samples, own = spread(suspects.nonzero()[:, 0], _TRIAL_SAMPLES), search.gradients.backward
    if not search.gradients.is_own or not len(samples):
        return False
    others: list[Gradients] = [StraightThrough(own)] if search.traits.rounds else []
    others += _skips_that_differ(own, search.runner.fetch(samples[:1])[0])
    if not others:
        return False
    before, *trials = (_trial(search, backward, samples) for backward in (own, *others))
    gains = [search.ledger.fall(trial.sample, trial.margin) for trial in (before, *trials)]
    if max(gains[1:]) <= _GAIN_TO_SWITCH * gains[0]:
        return False
    faults = {"missing" if search.gradients.missing else "zero": before.flat}
    faults["nan"] = before.nan_gradients > 0
    search.gradients.backward = best = others[gains[1:].index(max(gains[1:]))]
    search.ledger.flat.zero_()
    search.ledger.met_nan.zero_()
    counts = {kind: int(hit.sum()) for kind, hit in faults.items() if hit.any()}
    for kind, count in counts.items() or [("misleading", 0)]:
        search.warn(notices.cured_gradients(kind, count, len(samples), best.name))
    return True


def _trial(search: Search, backward: Gradients, samples: Tensor) -> Outcomes:
    stack = replace(search.gradients, backward=backward, shifts=None).stack()
    jobs = replace(search.jobs(samples), enough=None)
    outcomes = search.try_out(_TRIAL, jobs, replace(search.runner, gradients=stack))
    search.finish(_TRIAL.name)
    return outcomes


def _skips_that_differ(own: Gradients, x: Tensor) -> list[Gradients]:
    """Leaving out a plain normalisation changes no sign, so on most models there are none."""
    entries = Entries(own.classifier.padded(x))
    with register_module_forward_pre_hook(entries.before):
        own.logits(x)
    found: list[Gradients] = []
    known = [_signs(own, x)]
    for entry in range(min(len(entries.seen), _MOST_ENTRIES)):
        signs = _signs(Skipping(own, entry), x)
        if signs.any() and all((signs == other).float().mean() < _SAME_SIGNS for other in known):
            found.append(Skipping(own, entry))
            known.append(signs)
    return found


def _signs(gradients: Gradients, x: Tensor) -> Tensor:
    try:
        return trial_read(gradients, x).gradient.nan_to_num(0).sign()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # the part that was left in is not differentiable either
        return torch.zeros_like(x)
