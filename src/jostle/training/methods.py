"""Published ways to train beside Madry's: fast training's attack, and TRADES's attack and loss."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from jostle.attacks import Attack, pgd
from jostle.attacks.base import CallableAttack
from jostle.errors import InputError, require_positive
from jostle.parts.logits import widen
from jostle.parts.starts import Start
from jostle.streams import Streams
from jostle.threat import Region


def fast_fgsm(*, step: float = 1.25) -> Attack:
    """The attack of fast adversarial training (Wong, Rice and Kolter, 2020).

    It takes one sign step of `step`·ε on cross-entropy from a uniform start.
    """
    return pgd(step=step, steps=1)


def require_beta(beta: object) -> None:
    if isinstance(beta, bool):  # True would train with β = 1
        raise InputError("trades is the weight of TRADES's KL term. Give a number, such as 6.")
    require_positive("trades", beta)


def trades_attack(attack: CallableAttack[Any]) -> Attack:
    """The steps of `attack`, on TRADES's loss and from its start (Zhang et al., 2019)."""
    if not isinstance(attack, Attack) or attack.rivals or attack.stop_early:
        raise InputError(
            "TRADES ignores the labels, and takes only the steps of its attack. Give a "
            "jostle.Attack without rivals or stop_early, such as jostle.attacks.pgd(steps=10)."
        )
    return replace(attack, loss=_divergence, start=_NearClean(), keep="last")


def trades_loss(clean_logits: Tensor, logits: Tensor, labels: Tensor, beta: float) -> Tensor:
    """The mean of CE(f(x), y) + β·KL(f(x) ‖ f(x′)). Both sides of the KL get a gradient."""
    divergence = _divergence(logits, clean_logits=clean_logits)
    return cross_entropy(widen(clean_logits), labels) + beta * divergence.mean()


def _divergence(logits: Tensor, *_: Tensor | None, clean_logits: Tensor) -> Tensor:
    # In logarithms, since the gradient is NaN at a clean probability that underflows to 0.
    attacked, clean = widen(logits).log_softmax(1), widen(clean_logits).log_softmax(1)
    return kl_div(attacked, clean, reduction="none", log_target=True).sum(1)


@dataclass(frozen=True)
class _NearClean(Start):
    """At the clean input itself, the divergence has no gradient."""

    def _point(self, region: Region, streams: Streams) -> Tensor:
        return region.clip(region.center + 0.001 * streams.normal(region.width))
