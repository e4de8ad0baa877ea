"""Run jobs in half precision, and again at the model's own wherever that casts any doubt."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from jostle.engine.outcomes import Checked
from jostle.rows import take


def in_half_first(
    run: Callable[[Tensor, bool], Iterator[Checked]], jobs: Tensor, faults: list[str]
) -> Iterator[Checked]:
    """`run` takes the jobs and whether to use half precision. An overflow is noted in `faults`."""
    again = [jobs[:0]]
    for outcomes, examples in run(jobs, True):
        overflowed, broken = outcomes.nan_gradients > 0, outcomes.broken
        if overflowed.any():
            faults.append("it overflows")
        doubtful = ~broken & (overflowed | (outcomes.zero_gradients > 0) | (outcomes.margin <= 0))
        again.append(outcomes.job[doubtful])
        sound = replace(
            outcomes,
            margin=outcomes.checked_margin.where(broken, outcomes.margin),
            nan_gradients=torch.zeros_like(outcomes.nan_gradients),  # no fault of the model
        )
        yield take(sound, (~doubtful).nonzero()[:, 0]), examples
    yield from run(torch.cat(again), False)
