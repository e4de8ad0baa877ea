"""What an evaluation found."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from jostle.devices import HOST, host_by_default
from jostle.errors import InputError
from jostle.results.examples import Examples
from jostle.results.notice import Notice
from jostle.results.origin import Origin
from jostle.results.statistics import wilson_interval

FORMAT_VERSION = 1
"""That of the summaries in JSON. A run folder has a version of its own."""

CAVEAT = (
    "Robust accuracy is an upper bound: a stronger attack may break more samples. "
    "The 95 % interval covers the sampling of the data alone."
)
_GENERAL_CAVEAT = (
    "Each figure under attack is an upper bound: a stronger attack may find more or smaller "
    "examples. A 95 % interval covers the sampling of the data alone."
)

Verdict = Literal["misclassified", "broken", "survived", "unfinished", "left-out"]
VERDICTS: tuple[Verdict, ...] = ("misclassified", "broken", "survived", "unfinished", "left-out")


@dataclass(frozen=True)
class CurvePoint:
    """The `robust_accuracy` at the radius `eps`, with its 95 % `interval`."""

    eps: float
    robust_accuracy: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Check:
    """The search's last check: the `attack` met `checked` survivors, and `broken` of them fell.

    With 95 % confidence, running it on all other survivors would lower the figure by at most
    `bound`. The confidence allows for the checks before it.
    """

    attack: str
    checked: int
    broken: int
    bound: float


@dataclass(frozen=True)
class Audit:
    """`audited` survivors met the strongest ensemble, and `broken` of them fell.

    With 95 % confidence, running it on the others would lower the figure by at most `bound`.
    """

    audited: int
    broken: int
    bound: float


@dataclass(frozen=True)
class Milestone:
    """The `robust_accuracy` after a `stage` of the search, and the `passes` spent until then."""

    stage: str
    passes: int
    robust_accuracy: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Measurement:
    """The figures of an evaluation. Tensors have one entry per sample and are on the CPU.

    Attributes:
        verdicts: "misclassified" without any attack, "broken" by a checked example, "survived",
            "unfinished" where a limit ended the search first, or "left-out" where the label is
            the target. With `targets` or `reject`, "misclassified" means that the clean input is
            already the attacker's success.
        margins: The highest logit of a safe class, usually the label, minus the highest other one:
            at the example, or else the least that the search saw.
        distances: The norm of the smallest adversarial perturbation found: 0 if misclassified,
            infinite if none was found, and NaN if the sample is left out.
        broken_by: The stage of the search or the attack of yours that first broke each sample, or
            None. The names of stages may change between releases.
        labels: The true classes, or a criterion's labels as they were given.
        predictions: The model's class for the clean input. Under a criterion, the position of the
            lowest margin if that is below zero, and else −1.
        adversarial_predictions: Its class for the example, or else for the clean input.
        warnings: Strings that also have a stable `code` and a flag `unreliable`.
        forward_passes: How often a sample went forward through the model.
        backward_passes: How often one went backward.
        model_calls: How often the model was called, each time on a batch. A GPU's time depends on
            this too. None if an earlier release did any of the work.
        seconds: The time that the evaluation took.
        complete: False if a limit on time or passes ended the search.
        check: What the last check on random survivors bounds. None if there was no such check: at
            the efforts "quick" and "none", without survivors, or in a partial result.
        audit: The audit's outcome, or None if there was none.
        expected_accuracy: For a random model, its chance to be right at each sample's worst point,
            on average. `robust_accuracy` counts the samples where it is right in most draws.
        curve: Robust accuracy at each radius that was searched, smallest first.
        history: Robust accuracy against the passes spent.
        settings: What is needed to repeat the run, versions included.
    """

    verdicts: tuple[Verdict, ...]
    margins: Tensor
    distances: Tensor
    broken_by: tuple[str | None, ...]
    labels: Tensor
    predictions: Tensor
    adversarial_predictions: Tensor
    warnings: tuple[Notice, ...]
    forward_passes: int
    backward_passes: int
    seconds: float
    complete: bool
    curve: tuple[CurvePoint, ...]
    audit: Audit | None
    history: tuple[Milestone, ...]
    settings: Mapping[str, Any]
    model_calls: int | None = None
    expected_accuracy: float | None = None
    check: Check | None = None
    _examples: Examples
    _origin: Origin

    @property
    def count(self) -> int:
        """The number of samples, with those that are left out."""
        return len(self.verdicts)

    @property
    def survivors(self) -> Tensor:
        """True where a sample is safe without an attack, and no example was found."""
        return torch.tensor([v in ("survived", "unfinished") for v in self.verdicts], device=HOST)

    @property
    def judged(self) -> int:
        """The number of samples that are not left out. All shares are of these."""
        return self.count - self.verdicts.count("left-out")

    @property
    def question(self) -> str:
        """What `robust_accuracy` is the share of."""
        target = self.settings.get("targets")
        if "criterion" in self.settings:
            return "robustness under the criterion"
        if isinstance(target, str):
            return "robustness against targets"
        if target is not None:
            names = self.settings.get("named_classes", {})
            return f"robustness against target {names.get(str(target), target)}"
        return "correct or rejected" if self.settings.get("reject") else "robust accuracy"

    @property
    def clean_accuracy(self) -> float:
        """The share of samples that the model gets right without an attack."""
        if "criterion" in self.settings:
            return self._share(self.predictions < 0)
        return self._share(self.predictions == self.labels)

    @property
    def clean_rejected(self) -> float | None:
        """With `reject`, the share of clean inputs on which the model abstains."""
        abstains = self.settings.get("reject")
        if not abstains:
            return None
        return self._share(torch.isin(self.predictions, torch.tensor(abstains, device=HOST)))

    @property
    def median_distance(self) -> float | None:
        """With `smallest`, the radius that breaks half of the samples, misclassified ones too."""
        return float(self.distances.nanmedian()) if self.settings.get("smallest") else None

    def accuracy_at(self, eps: float) -> float:
        """The share of samples without an example within `eps`.

        It is tightest at the run's own `eps` and `radii`. Between them, it needs `smallest`.
        """
        largest = self.settings["eps"]
        if isinstance(largest, str):
            raise InputError("accuracy_at needs a run with one eps for all samples and features.")
        if not 0 <= eps <= (torch.inf if largest is None else largest * (1 + 1e-7)):
            raise InputError(f"This run searched radii from 0 to {largest}, and not {eps}.")
        return self._share(self.distances > eps * (1 + 1e-9))

    @property
    def _caveat(self) -> str:
        if self.question == "robust accuracy" and self.settings["eps"] is not None:
            return CAVEAT
        return _GENERAL_CAVEAT

    def _share(self, flags: Tensor) -> float:
        return int((flags & ~self.distances.isnan()).sum()) / self.judged

    @property
    def robust_accuracy(self) -> float:
        """The share of survivors. An upper bound: a stronger attack may break more."""
        return int(self.survivors.sum()) / self.judged

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95 % interval for `robust_accuracy`. It covers sampling of the data alone."""
        return wilson_interval(int(self.survivors.sum()), self.judged)

    @property
    def reliable(self) -> bool:
        """False if the result is partial, or a warning says that the figure may be far too high."""
        return self.complete and not any(warning.unreliable for warning in self.warnings)

    @cached_property
    @host_by_default()
    def adversarial(self) -> Tensor:
        """All inputs, with each broken one replaced by its example. Built in memory."""
        if (data := self._origin.data) is None:
            raise InputError(
                "A run folder holds the examples but not the clean inputs. Use examples(), which "
                "gives each example with its index."
            )
        inputs = data.inputs(torch.arange(self.count))
        for samples, examples in self.examples():
            inputs[samples] = examples.to(inputs)
        return inputs

    def examples(self) -> Iterator[tuple[Tensor, Tensor]]:
        """(sample indices, their examples) in batches, without holding them all in memory."""
        return iter(self._examples)

    def _figures(self) -> dict[str, Any]:
        """Summarise the result as plain data."""
        median, kinds = self.median_distance, VERDICTS[: None if "targets" in self.settings else -1]
        optional = {
            "model_calls": self.model_calls,
            "expected_accuracy": self.expected_accuracy,
            "check": self.check and asdict(self.check),
            "clean_rejected": self.clean_rejected,
            "median_distance": None if median == torch.inf else median,
        }
        return {
            "format_version": FORMAT_VERSION,
            "question": self.question,
            "clean_accuracy": self.clean_accuracy,
            "robust_accuracy": self.robust_accuracy,
            "interval": list(self.interval),
            "note": self._caveat,
            "count": self.count,
            "verdict_counts": {verdict: self.verdicts.count(verdict) for verdict in kinds},
            "complete": self.complete,
            "reliable": self.reliable,
            "warnings": [warning.to_dict() for warning in self.warnings],
            "forward_passes": self.forward_passes,
            "backward_passes": self.backward_passes,
            "seconds": self.seconds,
            "curve": [asdict(point) | {"interval": list(point.interval)} for point in self.curve],
            "audit": self.audit and asdict(self.audit),
            "history": [asdict(milestone) for milestone in self.history],
            "settings": dict(self.settings),
        } | {name: value for name, value in optional.items() if value is not None}

    def __repr__(self) -> str:
        low, high = self.interval
        flags = "" if self.complete else ", PARTIAL"
        flags += "" if self.reliable else ", UNRELIABLE"
        figure = (
            f"{self.question} {self.robust_accuracy:.2%} (an upper bound; 95 % interval for "
            f"sampling alone {low:.2%} to {high:.2%})"
        )
        if self.settings["eps"] is None:
            goal = "" if self.question == "robust accuracy" else f"{self.question}; "
            figure = (
                f"median smallest perturbation {self.median_distance:.4g} ({goal}an upper bound)"
            )
        rejected = "" if self.clean_rejected is None else f", {self.clean_rejected:.2%} rejected"
        return (
            f"<Result of {self.judged} samples: clean accuracy {self.clean_accuracy:.2%}"
            f"{rejected}, {figure}, {len(self.warnings)} warnings{flags}>"
        )
