"""The settings of an evaluation, checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from jostle.attacks.base import CallableAttack
from jostle.data.samples import Samples
from jostle.engine.runner import require_support
from jostle.errors import (
    InputError,
    require_choice,
    require_count,
    require_positive,
    require_within,
)
from jostle.evaluation.own_attacks import OwnAttack
from jostle.models.classifier import Classifier, Model
from jostle.models.memory import free_bytes, halved, saved_bytes
from jostle.search.efforts import Situation, plan_for
from jostle.search.plan import Plan
from jostle.threat import Threat

EFFORTS = ("none", "quick", "default", "thorough")

_BATCH_VALUES = 1_250_000  # 8 images of ImageNet's size. More only overflows a CPU's caches
_LARGEST_BATCH, _LARGEST_ON_A_GPU, _LARGEST_OUTSIDE = 128, 1024, 4096
_SHARE_OF_MEMORY = 0.5  # the rest is for smoothing, for kernels' workspaces and for gaps
_COPIES = 32  # of an input, in the states of a running job and of a finished one


@dataclass(frozen=True, kw_only=True)
class Request:
    """See `jostle.evaluate`.

    Attributes:
        planner: Gives the plan of the search. An ablation has another.
    """

    threat: Threat
    mean: Any = None
    std: Any = None
    effort: str = "default"
    attacks: Sequence[OwnAttack] = ()
    examples: torch.Tensor | None = None
    radii: Sequence[float] = ()
    smallest: bool = False
    audit: int = 0
    surrogate: Model | None = None
    draws: int = 8
    seed: int = 0
    batch_size: int | None = None
    device: str | torch.device | None = None
    compile: bool = False
    half: bool = False
    out: Path | None = None
    time_limit: float | None = None
    max_passes: int | None = None
    distributed: bool = False
    progress: bool = False
    planner: Callable[[Situation], Plan] = plan_for

    def __post_init__(self) -> None:
        require_choice("effort", self.effort, (*EFFORTS[1:], EFFORTS[0]))
        if self.effort == "none" and not self.attacks and self.examples is None:
            raise InputError(
                "effort 'none' runs only the attacks or examples that you give. Give some."
            )
        require_count("audit (the size of its random sample)", self.audit, least=0)
        require_count("draws", self.draws)
        require_count("seed", self.seed, least=0)
        for name in ("batch_size", "max_passes"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_within("audit", self.audit)
        if self.time_limit is not None:
            require_positive("time_limit", self.time_limit)
        object.__setattr__(self, "radii", _read_radii(self.radii, self.threat))
        self._refuse_combinations()

    def _refuse_combinations(self) -> None:
        threat = self.threat
        for own in self.attacks:
            if isinstance(own.attack, CallableAttack):
                require_support(own.attack, threat)
        shrinks = "smallest" if self.smallest else "radii" if self.radii else None
        if shrinks and not threat.norm.has_radius:
            raise InputError(
                f"{shrinks} cannot be combined with a {threat.norm}, which has no radius. Run "
                "once for each size."
            )
        if self.smallest and threat.eps.shape[1] > 1:
            raise InputError(
                "smallest cannot be combined with a radius for each feature. Scale the features "
                "inside the model, so that one unit means the same for all."
            )
        if self.smallest and self.effort == "none":
            raise InputError("smallest cannot be combined with effort 'none': it needs the search.")
        if threat.unlimited and self.audit:
            raise InputError("An audit tests the survivors at one radius. Give eps, or no audit.")

    def batch_size_for(self, classifier: Classifier, data: Samples) -> int:
        """The given size, or else one that suits the model and its device."""
        if self.batch_size:
            return self.batch_size
        if classifier.device.type in ("cuda", "xpu"):
            return _rows_in_memory(classifier, data.inputs(torch.arange(1)))
        # Outside PyTorch, a call costs far more than a row of a table does.
        most = _LARGEST_BATCH if classifier.traits.gradient != "missing" else _LARGEST_OUTSIDE
        return max(1, min(most, _BATCH_VALUES // math.prod(data.shape[1:])))

    def deciding_settings(self) -> dict[str, Any]:
        """The settings that verdicts depend on, as plain data."""
        return {
            **self.threat.settings(),
            **({"smallest": True} if self.smallest else {}),
            "mean": _numbers(self.mean),
            "std": _numbers(self.std),
            "effort": self.effort,
            "radii": list(self.radii),
            "audit": int(self.audit),
            "surrogate": self.surrogate is not None,
            "seed": int(self.seed),
        }


def _rows_in_memory(classifier: Classifier, sample: torch.Tensor) -> int:
    """A power of two, so that small changes in the free memory change nothing."""
    rows = classifier.traits.least_rows
    x = torch.cat([sample.to(classifier.attack_device)] * 2 * rows)
    try:
        few, more = saved_bytes(classifier, x[:rows]), saved_bytes(classifier, x)
    except RuntimeError as error:
        return halved(len(x), error)
    each = max(0, more - few) / rows + _COPIES * sample.nbytes  # the weights cancel out
    fitting = _SHARE_OF_MEMORY * free_bytes(classifier.device) / each
    return min(_LARGEST_ON_A_GPU, 1 << int(math.log2(max(1, fitting))))


def _numbers(values: Any) -> list[float] | None:
    return (
        None if values is None else torch.as_tensor(values, dtype=torch.float64).flatten().tolist()
    )


def _read_radii(radii: Any, threat: Threat) -> tuple[float, ...]:
    """Ascending, and if there are any, ending in eps if that was given."""
    try:
        values = set(_numbers(radii) or ())
    except (TypeError, ValueError):
        raise InputError(f"radii must be a list of numbers, not {radii!r}.") from None
    if not values:
        return ()
    if threat.eps.numel() > 1:
        raise InputError("radii need one eps for all samples and features.")
    eps = float(threat.eps)
    values = {eps if abs(value - eps) <= 1e-7 * eps else value for value in values}  # float32
    require_within("radii", len(values - {eps}), "The number of radii")
    if not all(0 <= value <= eps for value in values):
        raise InputError(f"radii must lie between 0 and eps={eps:g}. Give the largest one as eps.")
    if threat.norm.is_count and not all(value.is_integer() for value in values):
        raise InputError(f"Under {threat.norm}, radii count pixels or features, so they are whole.")
    return tuple(sorted(values if threat.unlimited else values | {eps}))
