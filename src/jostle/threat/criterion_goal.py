"""A user's criterion as a goal, so that every attack can pursue it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from jostle import criteria
from jostle.criteria import Criterion, ReadyMade
from jostle.devices import callers_default
from jostle.errors import InputError
from jostle.threat.goals import Misclassification


@dataclass(frozen=True, kw_only=True)
class CriterionGoal(Misclassification):
    """Margins m become the scores (0, −m). Class 0 then wins unless some margin is below zero.

    Attributes:
        labels: Those of a batch, as the user gave them.
    """

    criterion: Criterion
    labels: Tensor | None = None

    def with_labels(self, labels: Tensor) -> tuple[Self, Tensor]:
        return replace(self, labels=labels), labels.new_zeros(len(labels), dtype=torch.int64)

    def given_labels(self, labels: Tensor) -> Tensor:
        assert self.labels is not None
        return self.labels

    def scores(self, outputs: Tensor) -> Tensor:
        assert self.labels is not None
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32), copy=True)
        with callers_default():
            margins = self.criterion(outputs, self.labels.clone())
        is_tensor = isinstance(margins, Tensor) and margins.is_floating_point()
        if not is_tensor or margins.shape[:1] != outputs.shape[:1] or not margins.numel():
            got = f"a {type(margins).__name__}"
            if isinstance(margins, Tensor):
                got = f"{margins.dtype} of shape {tuple(margins.shape)}"
            raise InputError(
                f"For {len(outputs)} samples the criterion returned {got}. It must return a "
                "floating-point tensor with one margin or a row of margins for each sample, which "
                "fall below zero where the attacker succeeds."
            )
        # An empty sum, so that a criterion without a gradient has one of zero.
        zero = outputs.reshape(len(outputs), -1)[:, :0].sum(1, keepdim=True)
        return torch.cat([zero, -margins.reshape(len(outputs), -1)], 1)

    def check(self, outputs: Tensor, labels: Tensor, rows: Tensor) -> int:
        """Try the criterion on the clean `outputs` of `rows`. Returns the number of scores."""
        if isinstance(self.criterion, ReadyMade):
            self.criterion._check(outputs.float().cpu(), labels)
        given, thrice = labels[rows].to(outputs.device), [0, 0, 0]
        shapes = f"outputs of shape {tuple(outputs.shape)} and labels of shape {tuple(given.shape)}"
        try:
            counts = {
                self.with_labels(given[some])[0].scores(outputs[some]).shape[1]
                for some in (slice(None), slice(1), thrice)
            }
        except InputError:
            raise
        except Exception as error:  # the user's code may fail in any way
            raise InputError(f"The criterion failed on {shapes}: {error!r}") from error
        if len(counts) > 1:
            raise InputError(
                f"The criterion gives a sample more margins in a larger batch. With {shapes}, "
                "broadcasting probably pairs every output with every label. Give both one shape."
            )
        return counts.pop()

    def settings(self) -> dict[str, Any]:
        criterion = self.criterion
        while isinstance(criterion, partial):
            criterion = criterion.func
        name = getattr(criterion, "__name__", type(criterion).__name__)
        if type(criterion).__module__ != criteria.__name__:
            words = "the given criterion" if name == "<lambda>" else f"the criterion {name}"
            return {"criterion": {"name": name, "success": f"fail {words}"}}
        ready: Any = criterion
        plain = {key: np.asarray(value).item() for key, value in asdict(ready).items()}
        return {"criterion": {"name": name, "success": ready._success(), "arguments": plain}}


def restored_criterion(settings: Mapping[str, Any], given: Criterion | None) -> Criterion | None:
    """The criterion of a stored run. A user's function is not stored, and must be `given` again."""
    if (stored := settings.get("criterion")) is None:
        if given is not None:
            raise InputError("This run had no criterion. Leave it out.")
        return None
    if "arguments" in stored and stored["name"] in criteria.__all__:
        return getattr(criteria, stored["name"])(**stored["arguments"])
    if given is None:
        raise InputError(f"This run had the criterion {stored['name']!r}. Pass it as criterion.")
    return given
