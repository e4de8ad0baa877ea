"""What attacks ask of the model, and how the questions of several attacks share one call."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from jostle.models.extras import Extras, passing
from jostle.models.gradients import Gradients, Objective, Reading, Softness
from jostle.rows import concat, take

Value = TypeVar("Value")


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
        alike: dict[object, dict[int, Query]] = defaultdict(dict)
        for number, answer in answers.items():
            try:
                query = askers[number].send(answer)
            except StopIteration as end:
                values[number] = end.value
                continue
            count = len(query.objectives)
            alike[(id(query.gradients), count) if count < 2 else number][number] = query
        answers = {}
        for queries in alike.values():
            answers |= zip(queries, _answer(list(queries.values())), strict=True)
    return [values[number] for number in range(len(askers))]


def _answer(queries: Sequence[Query]) -> Sequence[Any]:
    first, sizes = queries[0], [len(query.x) for query in queries]
    x, extras = concat([(query.x, query.extras) for query in queries])
    if not first.objectives:
        with passing(extras):
            return first.gradients.logits(x).split(sizes)
    if len(queries) == 1:
        return [_read(first)]

    def objective(logits: Tensor) -> Tensor:
        parts = zip(queries, logits.split(sizes), strict=True)
        return torch.cat([query.objectives[0](part) for query, part in parts])

    soft = any(query.softness for query in queries)
    softness = (
        concat([query.softness or Softness.even(query.x, 0.0, 1.0) for query in queries])
        if soft
        else None
    )
    reading = next(_read(Query(first.gradients, x, extras, [objective], softness)))
    return [[take(reading, slice(*ends))] for ends in pairwise([0, *accumulate(sizes)])]


def _read(query: Query) -> Iterator[Reading]:
    """Each backward pass runs when it is asked for, so that only one gradient is held."""
    with passing(query.extras):
        readings = query.gradients.read(query.x, query.objectives, query.softness)
        first = next(readings)
    yield first
    yield from readings
