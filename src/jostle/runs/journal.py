"""The outcomes that a store holds, found by job and not by the call that asked for them."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.results.origin import SampleKeys
from jostle.results.store import EXAMPLES, Store, Table
from jostle.rows import concat, take

POINT_MARGINS = "point_margins"
"""An optional entry of a segment: the model's own margin at each of its stored points."""

_ODD = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class Segment:
    """Jobs of one `kind` that were stored together, as the `order`-th piece of work in the run.

    Attributes:
        spent: Forward passes, backward passes, seconds and model calls.
        samples: For each job, the position of its sample in the data at hand, or −1.
        broken: The jobs that found an example for one of those samples.
    """

    number: int
    kind: str
    stage: str
    order: int
    spent: Tensor
    samples: Tensor
    broken: Outcomes | None

    @property
    def passes(self) -> int:
        return int(self.spent[:2].sum())

    @property
    def calls(self) -> int:
        """Earlier releases did not count them, and have 0."""
        return int(self.spent[3])


class Journal:
    """An index of a store's segments, for the samples that `keys` name."""

    def __init__(self, store: Store, names: Sequence[str], keys: SampleKeys) -> None:
        self.store, self._keys = store, keys.sample_key
        self._by_key = self._keys.sort()
        self.call = hashlib.sha256(" ".join(names).encode()).hexdigest()
        """Differs from that of every earlier call that stored work, and is alike on all ranks."""
        self.names: list[str] = []
        self.segments: list[Segment] = []
        self._earlier: dict[str, list[Table]] = defaultdict(list)
        for name in names:
            self.open(name)

    @property
    def next_order(self) -> int:
        return 1 + max((segment.order for segment in self.segments), default=-1)

    def job_keys(self, samples: Tensor, variants: Tensor | int) -> Tensor:
        return self._keys[samples] + _ODD * torch.as_tensor(variants)

    def earlier(self, kind: str, keys: Tensor) -> list[Table]:
        """Find the stored outcomes of these jobs, with their positions in `keys` as `job`."""
        if not self._earlier.get(kind):
            return []
        table = concat(self._earlier[kind])
        self._earlier[kind] = [table]
        rows = positions_of(keys, table["job_key"].sort(stable=True))
        job = (rows >= 0).nonzero()[:, 0]
        return [take(table, rows[job]) | {"job": job}] if len(job) else []

    def attempts(self, stage: str) -> Tensor:
        """Count, for each sample, the stored jobs of a stage."""
        lists = [segment.samples for segment in self.segments if segment.stage == stage]
        samples = torch.cat([self._keys[:0], *lists])
        return samples[samples >= 0].bincount(minlength=len(self._keys))

    def write(self, kind: str, stage: str, order: int, table: Table) -> str:
        """Store a table that has the columns `sample` and `job_key`, and the entry `spent`."""
        header = {"stage": as_bytes(stage), "order": torch.tensor(order)}
        return self.store.add(kind, table | header | {"sample_key": self._keys[table["sample"]]})

    def open(self, name: str) -> Table:
        """List a segment in `segments`, and return its rows without their points."""
        table, number, kind = self.store.read(name), len(self.names), name.rpartition("-")[0]
        stage, order, spent = (table.pop(entry) for entry in ("stage", "order", "spent"))
        table = {key: rows for key, rows in table.items() if key not in (EXAMPLES, POINT_MARGINS)}
        table["segment"] = torch.full_like(table["job"], number)
        samples, broken = positions_of(table["sample_key"], self._by_key), None
        if "broken" in table:
            table["row"] = table["stored"].cumsum(0) - 1
            if len(rows := (table["broken"] & (samples >= 0)).nonzero()[:, 0]):
                columns = {key: table[key] for key in table.keys() - {"rival_margins"}}
                broken = Outcomes.blank(**take(columns | {"sample": samples}, rows))
        self.names.append(name)
        self.segments.append(
            Segment(
                number, kind, stage.numpy().tobytes().decode(), int(order), spent, samples, broken
            )
        )
        self._earlier[kind].append(table)
        return table


def as_bytes(text: str) -> Tensor:
    return torch.tensor(list(text.encode(errors="replace")), dtype=torch.uint8)


def positions_of(keys: Tensor, ordered: tuple[Tensor, Tensor]) -> Tensor:
    """Find where each key stands among others, or −1. `ordered` is the result of their `sort`."""
    values, positions = ordered
    places = torch.searchsorted(values, keys).clamp_max(len(values) - 1)
    return positions[places].where(values[places] == keys, -1)


def rows_of_run(count: int, stored: SampleKeys | None, keys: SampleKeys) -> Tensor:
    """Find a run's `count` samples in other data. If they are not all there, take its first rows.

    The caller compares fingerprints, which tell whether those rows are right, and what differs.
    """
    for name, wanted in vars(stored).items() if stored else ():
        if ((rows := positions_of(wanted, getattr(keys, name).sort())) >= 0).all():
            return rows
    return torch.arange(min(count, len(keys.sample_key)))
