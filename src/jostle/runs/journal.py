"""The outcomes that a store holds, found by job and not by the call that asked for them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.results.store import Store, Table
from jostle.rows import take

_ODD = 0x2545F4914F6CDD1D
_UNNAMED_STAGE = "an earlier search"


@dataclass(frozen=True)
class SampleKeys:
    """Numbers that name each sample, wherever it stands in the data."""

    now: Tensor
    first: Tensor
    """Those of the samples that the run began with. Old segments count positions in these."""


@dataclass(frozen=True)
class Segment:
    """Jobs of one `kind` that were stored together, as the `order`-th piece of work in the run."""

    number: int
    kind: str
    stage: str
    order: int
    spent: Tensor
    """Forward passes, backward passes and seconds."""
    broken: Outcomes | None
    """The jobs that found an example."""

    @property
    def passes(self) -> int:
        return int(self.spent[:2].sum())


class Journal:
    def __init__(self, store: Store, names: Sequence[str], keys: SampleKeys) -> None:
        self.store, self._keys = store, keys
        self._by_key = keys.now.sort()
        self.names: list[str] = []
        self.segments: list[Segment] = []
        self._earlier: dict[str, list[Table]] = defaultdict(list)
        for name in names:
            self.open(name)

    def job_keys(self, samples: Tensor, variants: Tensor | int) -> Tensor:
        return self._keys.now[samples] + _ODD * torch.as_tensor(variants)

    def earlier(self, kind: str, keys: Tensor) -> list[Table]:
        """What was found earlier for these jobs, with their positions in `keys` as `job`."""
        if not self._earlier.get(kind):
            return []
        table = join(self._earlier[kind])
        rows = positions_of(keys, table["job_key"].sort(stable=True))
        job = (rows >= 0).nonzero()[:, 0]
        return [take(table, rows[job]) | {"job": job}] if len(job) else []

    def write(self, kind: str, stage: str, order: int, table: Table) -> str:
        """`table` has the columns `sample` and `job_key`, and the entry `spent`."""
        about = {
            "sample_key": self._keys.now[table["sample"]],
            "stage": torch.tensor(list(stage.encode(errors="replace")), dtype=torch.uint8),
            "order": torch.tensor(order),
        }
        return self.store.add(kind, table | about)

    def open(self, name: str) -> Table:
        """The rows of a segment, which is then listed in `segments`."""
        table, number = self.store.table(name), len(self.names)
        stage = bytes(table.pop("stage").tolist()).decode() if "stage" in table else _UNNAMED_STAGE
        order, spent, broken = int(table.pop("order", -1)), table.pop("spent"), None
        table["segment"] = torch.full_like(table["job"], number)
        if "broken" in table:
            table["row"] = table.get("stored", table["broken"]).cumsum(0) - 1
            broken = self._broken(table)
        self.names.append(name)
        self.segments.append(Segment(number, name.rpartition("-")[0], stage, order, spent, broken))
        if "job_key" in table:
            self._earlier[self.segments[-1].kind].append(table)
        return table

    def _broken(self, table: Table) -> Outcomes | None:
        keys = table["sample_key"] if "sample_key" in table else self._keys.first[table["sample"]]
        samples = positions_of(keys, self._by_key)
        rows = (table["broken"] & (samples >= 0)).nonzero()[:, 0]
        if not len(rows):
            return None
        columns = {"margin": table["checked_margin"]} | table | {"sample": samples}
        columns.pop("rival_margins", None)
        return Outcomes.blank(**take(columns, rows))


def positions_of(keys: Tensor, ordered: tuple[Tensor, Tensor]) -> Tensor:
    """Where each key stands among others, or −1. `ordered` is the result of their `sort`."""
    values, positions = ordered
    places = torch.searchsorted(values, keys).clamp_max(len(values) - 1)
    return positions[places].where(values[places] == keys, -1)


def join(tables: Sequence[Table]) -> Table:
    return {name: torch.cat([table[name] for table in tables]) for name in tables[0]}
