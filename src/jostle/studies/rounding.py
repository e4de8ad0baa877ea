"""How far rounding turns a loss's input gradient from its exact direction."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.models.classifier import Classifier
from jostle.models.gradients import Backprop, Objective
from jostle.parts import MIFPE, TMIFPE, CrossEntropy
from jostle.parts.logits import pick, widen
from jostle.parts.losses import Loss
from jostle.parts.scaling import best_scale, top_gap, underflow_limit
from jostle.studies.scenarios import behind_top
from jostle.threat import L2

Scale = Callable[[Tensor, Tensor, float], Tensor]
"""Gives a loss's factor on the logits from their distances to the top, the classes and λ."""

LOSSES: dict[str, tuple[Loss, Scale]] = {
    "CE": (CrossEntropy(), lambda behind, *_: torch.ones_like(behind[:, 0])),
    "MIFPE": (MIFPE(), lambda behind, *_: 1 / top_gap(behind)),
    "T-MIFPE": (TMIFPE(), best_scale),
}


@dataclass(frozen=True)
class RoundedModel:
    """A model at the precision `dtype`, and the same rounded weights in float64."""

    rounded: Classifier
    exact: Classifier
    dtype: torch.dtype

    def errors(self, x: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        """Measure each loss's gradient, as (samples, losses, 4).

        The four are its error, the error of the loss alone, its share of wrong signs, and
        whether it is all zero.
        """
        x = x.to(self.dtype).double()
        real = [_objective(loss, labels, targets) for loss, _ in LOSSES.values()]
        ideal = [self._ideal(scale, labels, targets) for _, scale in LOSSES.values()]
        truths = _gradients(self.exact, self.exact, x, ideal)
        wholes = _gradients(self.rounded, self.rounded, x, real)
        alone = _gradients(lambda x: self.exact(x).to(self.dtype), self.exact, x, real)
        signs = (wholes.sign() != truths.sign()).double().mean(2)
        lost = (wholes == 0).all(2).double()
        return torch.stack(
            [_direction_error(wholes, truths), _direction_error(alone, truths), signs, lost], 2
        )

    def _ideal(self, scale_of: Scale, labels: Tensor, targets: Tensor | None) -> Objective:
        """Build a loss whose gradient is cross-entropy's over 1 − p, and so cannot cancel."""
        classes = labels if targets is None else targets

        def objective(logits: Tensor) -> Tensor:
            logits = widen(logits)
            scale = scale_of(behind_top(logits.detach()), classes, underflow_limit(self.dtype))
            scaled = scale[:, None] * logits
            others = scaled.scatter(1, classes[:, None], -torch.inf).logsumexp(1)
            return (others - pick(scaled, classes)) * (1 if targets is None else -1)

        return objective


def _objective(loss: Loss, labels: Tensor, targets: Tensor | None) -> Objective:
    return lambda logits: loss(logits, labels, targets)


def _gradients(
    forward: Callable[[Tensor], Tensor], owner: Classifier, x: Tensor, objectives: list[Objective]
) -> Tensor:
    """Give (samples, objectives, features). As in an attack, what is not finite counts as zero."""
    readings = Backprop(owner, forward).read(x, objectives)
    return torch.stack([reading.gradient.flatten(1) for reading in readings], 1).nan_to_num(0, 0, 0)


def _direction_error(gradients: Tensor, truths: Tensor) -> Tensor:
    """Compare at unit length, as the attack's steps do not depend on a gradient's length."""
    found, wanted = (L2.unit(rows.flatten(0, 1)) for rows in (gradients, truths))
    return (found - wanted).norm(dim=1).view(truths.shape[:2])
