"""The balls that a perturbation may be confined to, one class each."""

from collections.abc import Sequence

from jostle.errors import InputError
from jostle.threat.norms.base import Norm
from jostle.threat.norms.l0 import L0
from jostle.threat.norms.l1 import L1
from jostle.threat.norms.l2 import L2
from jostle.threat.norms.linf import LINF

__all__ = ["L0", "L1", "L2", "LINF", "NORMS", "Norm", "parse_norm"]

NORMS = [LINF, L2, L1, L0]


def parse_norm(name: str | Norm, among: Sequence[Norm] | None = None) -> Norm:
    for norm in (among := among or NORMS):
        if str(name).casefold() == norm.name.casefold():
            return norm
    cure = " For a patch, give its size as patch." * (str(name).casefold() == "patch")
    raise InputError(f"norm must be one of {', '.join(map(str, among))}; got {name!r}.{cure}")
