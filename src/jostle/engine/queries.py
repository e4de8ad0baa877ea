"""What attacks ask of the model, and how the questions of several attacks share one call."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from jostle.models.extras import Extras, passing
from jostle.models.gradients import Gradients, Objective, Reading, Softness
from jostle.rows import concat, take

Value = TypeVar("Value")

_FEW_ROWS = 16  # a needless backward pass of so many costs less than a call of their own


@dataclass(frozen=True)
class Query:
    """The answer is the logits of `x` if there are no `objectives`, and else a reading for each."""

    gradients: Gradients
    x: Tensor
    extras: Extras
    objectives: Sequence[Objective] = ()
    softness: Softness | None = None


Asking = Generator[Query, Any, Value]
"""Code that yields its queries, is sent their answers, and returns a value."""


def answer_together(askers: Sequence[Asking[Value]]) -> list[Value]:
    """Run all to their ends. Queries that wait at the same time share a call where they can."""
    values: dict[int, Value] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(askers)))
    while answers:
        waiting: dict[int, Query] = {}
        for number, answer in answers.items():
            try:
                waiting[number] = askers[number].send(answer)
            except StopIteration as end:
                values[number] = end.value
        answers = {}
        for numbers in _calls(waiting):
            answers |= zip(numbers, _answer([waiting[n] for n in numbers]), strict=True)
    return [values[number] for number in range(len(askers))]


def _calls(waiting: dict[int, Query]) -> Iterable[list[int]]:
    """Group the queries by the model call that answers them.

    A few rows that need no gradient join those that do. A query of several objectives stays alone.
    """
    forward_rows = sum(len(query.x) for query in waiting.values() if not query.objectives)
    groups: dict[object, list[int]] = defaultdict(list)
    for number, query in waiting.items():
        backward = bool(query.objectives) or forward_rows <= _FEW_ROWS
        shared = id(query.gradients), backward
        groups[shared if len(query.objectives) < 2 else number].append(number)
    return groups.values()


def _answer(queries: Sequence[Query]) -> Sequence[Any]:
    """Answer in one call. Rows without an objective get one of zero, and keep only the logits."""
    first, sizes = queries[0], [len(query.x) for query in queries]
    x, extras = concat([(query.x, query.extras) for query in queries])
    if not any(query.objectives for query in queries):
        with passing(extras):
            return first.gradients.logits(x).split(sizes)
    if len(queries) == 1:
        return [_read(first)]

    def objective(logits: Tensor) -> Tensor:
        parts = zip(queries, logits.split(sizes), strict=True)
        return torch.cat(
            [one.objectives[0](z) if one.objectives else z.new_zeros(len(z)) for one, z in parts]
        )

    softness = None
    if any(query.softness for query in queries):
        softness = concat([one.softness or Softness.even(one.x, 0.0, 1.0) for one in queries])
    whole = next(_read(Query(first.gradients, x, extras, [objective], softness)))
    readings = (take(whole, slice(*ends)) for ends in pairwise([0, *accumulate(sizes)]))
    pairs = zip(queries, readings, strict=True)
    return [[reading] if query.objectives else reading.logits for query, reading in pairs]


def _read(query: Query) -> Iterator[Reading]:
    """Each backward pass runs when it is asked for, so that only one gradient is held."""
    with passing(query.extras):
        readings = query.gradients.read(query.x, query.objectives, query.softness)
        first = next(readings)
    yield first
    yield from readings
