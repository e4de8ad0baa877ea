"""What scripts edit on `.apgd`, `.apgd_targeted`, `.fab` and `.square`, by the original names."""

from dataclasses import dataclass

from jostle.errors import require_choice
from jostle.threat import L1, parse_norm

ORIGINAL_STEPS = 100


@dataclass
class Settings:
    """As in the original, each attack holds its own copy of the radius and the norm."""

    eps: float
    norm: str
    n_restarts: int


@dataclass
class APGDSettings(Settings):
    n_iter: int = ORIGINAL_STEPS
    eot_iter: int = 1
    use_largereps: bool = False


@dataclass
class TargetedAPGDSettings(APGDSettings):
    n_target_classes: int = 9


@dataclass
class FABSettings(Settings):
    n_iter: int = ORIGINAL_STEPS
    n_target_classes: int = 9


@dataclass
class SquareSettings(Settings):
    n_queries: int = 5000
    p_init: float = 0.8
    rescale_schedule: bool = False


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
