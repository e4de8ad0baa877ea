"""The result of a transfer: which examples fooled which models."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from jostle.results.statistics import wilson_interval

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Rate:
    """A number of `successes` among `count` samples.

    Their share `value` and its 95 % Wilson `interval` are None where there is nothing to count.
    """

    successes: int
    count: int

    @property
    def value(self) -> float | None:
        return self.successes / self.count if self.count else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson_interval(self.successes, self.count) if self.count else None


@dataclass(frozen=True)
class Matrix:
    """Made by `measure`: which examples fooled which models, with a flag for each sample."""

    sources: Mapping[str, tuple[str, ...]]
    """The models that each source crafts on. Several are named as in "a + b"."""
    correct: Mapping[str, Tensor]
    """By model: which clean samples it gets right."""
    fooled: Mapping[tuple[str, str], Tensor]
    """By (source, target): which of the source's examples the target gets wrong."""

    def success(self, source: str, target: str) -> Rate:
        """Over all samples. It includes the mistakes that the target makes without an attack."""
        return _rate(self.fooled[source, target])

    def success_on_correct(self, source: str, target: str) -> Rate:
        """Over the samples that the target gets right without an attack."""
        return _rate(self.fooled[source, target][self.correct[target]])

    def to_dict(self) -> dict[str, Any]:
        """Every pair's rates as plain data, ready for `json.dumps`."""
        return {
            "format_version": FORMAT_VERSION,
            "clean_accuracy": {name: _plain(_rate(right)) for name, right in self.correct.items()},
            "pairs": [
                {
                    "source": source,
                    "target": target,
                    "white_box": target in self.sources[source],
                    "success": _plain(self.success(source, target)),
                    "success_on_correct": _plain(self.success_on_correct(source, target)),
                }
                for source, target in self.fooled
            ],
        }


def _rate(flags: Tensor) -> Rate:
    return Rate(int(flags.sum()), len(flags))


def _plain(rate: Rate) -> dict[str, Any]:
    return asdict(rate) | {"value": rate.value, "interval": rate.interval and list(rate.interval)}
