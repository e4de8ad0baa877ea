"""What scripts edit on `.apgd`, `.apgd_targeted`, `.fab` and `.square`, by the original names."""

from collections.abc import Callable
from dataclasses import dataclass, fields

from torch import Tensor

from jostle.errors import require_choice
from jostle.threat import L1, parse_norm

ORIGINAL_STEPS = 100
HOLDERS = ("apgd", "apgd_targeted", "fab", "square")


class _Runnable:
    __slots__ = ("_run",)  # so that `vars` of a holder gives its settings alone
    _run: Callable[..., Tensor]


@dataclass
class Settings(_Runnable):
    """As in the original, each attack holds its own copy of the radius and the norm."""

    eps: float
    norm: str
    n_restarts: int

    # Only `perturb` reads these, so they are no part of a state file.
    seed = None
    verbose = False

    def perturb(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """`x`, with an example in place of each input that this attack alone breaks.

        Without `y`, the model's own predictions are the labels.
        """
        return self._run(self._attack_name(), x, y, self.seed)

    def _attack_name(self) -> str:
        raise NotImplementedError


@dataclass
class APGDSettings(Settings):
    n_iter: int = ORIGINAL_STEPS
    eot_iter: int = 1
    use_largereps: bool = False

    loss = "ce"

    def perturb(self, x: Tensor, y: Tensor | None = None, best_loss: bool = False) -> Tensor:
        """With `best_loss`, every input is replaced by the point of highest loss instead."""
        return self._run(self._attack_name(), x, y, self.seed, best_loss)

    def _attack_name(self) -> str:
        require_choice("apgd.loss", self.loss, ("ce", "dlr"))
        return f"apgd-{self.loss}"


@dataclass
class TargetedAPGDSettings(APGDSettings):
    n_target_classes: int = 9

    loss = "dlr-targeted"

    def _attack_name(self) -> str:
        return "apgd-t"


@dataclass
class FABSettings(Settings):
    n_iter: int = ORIGINAL_STEPS
    n_target_classes: int = 9

    targeted = False

    def _attack_name(self) -> str:
        return "fab-t" if self.targeted else "fab"


@dataclass
class SquareSettings(Settings):
    n_queries: int = 5000
    p_init: float = 0.8
    rescale_schedule: bool = False

    def _attack_name(self) -> str:
        return "square"


class Configuration:
    """The mutable half of `AutoAttack`: which attacks run, and how."""

    eight_bit = False

    def __init__(self, eps: float, norm: str, attacks: list[str], version: str) -> None:
        self.epsilon, self.norm, self.attacks_to_run, self.version = eps, norm, attacks, version
        self.apgd = APGDSettings(eps, norm, n_restarts=5)
        self.apgd_targeted = TargetedAPGDSettings(eps, norm, n_restarts=1)
        self.fab = FABSettings(eps, norm, n_restarts=5)
        self.square = SquareSettings(eps, norm, n_restarts=1)
        self.set_version(version)

    def set_version(self, version: str = "standard") -> None:
        """Take on a version's attacks and settings. What it does not mention stays as it is."""
        require_choice("version", version, ("standard", "plus", "rand", "custom", "jostle"))
        self.version = version
        if version in ("standard", "plus"):
            self.apgd_targeted.n_restarts, self.apgd_targeted.n_target_classes = 1, 9
            self.fab.n_target_classes, self.square.n_queries = 9, 5000
        if version == "standard":
            self.attacks_to_run = ["apgd-ce", "apgd-t", "fab-t", "square"]
            self.apgd.n_restarts = self.fab.n_restarts = 1
            if parse_norm(self.norm) is L1:
                self.apgd.use_largereps = self.apgd_targeted.use_largereps = True
                self.apgd.n_restarts = self.apgd_targeted.n_target_classes = 5
        elif version == "plus":
            self.attacks_to_run = ["apgd-ce", "apgd-dlr", "fab", "square", "apgd-t", "fab-t"]
            self.apgd.n_restarts = self.fab.n_restarts = 5
        elif version == "rand":
            self.attacks_to_run = ["apgd-ce", "apgd-dlr"]
            self.apgd.n_restarts, self.apgd.eot_iter = 1, 20
        elif version == "jostle":
            self.attacks_to_run = []


def departures(config: Configuration) -> list[str]:
    """How `config` differs from the standard version, in words."""
    if config.version != "standard":
        return [f"the version is {config.version!r}"]
    usual = Configuration(config.epsilon, config.norm, [], "standard")
    pairs = [("", config, usual, name) for name in ("attacks_to_run", "eight_bit")] + [
        (f"{holder}.", getattr(config, holder), getattr(usual, holder), field.name)
        for holder in HOLDERS
        for field in fields(getattr(usual, holder))
    ]
    return [
        f"{prefix}{name} is {getattr(given, name)!r} and not {getattr(standard, name)!r}"
        for prefix, given, standard, name in pairs
        if getattr(given, name) != getattr(standard, name)
    ]
