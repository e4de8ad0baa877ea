"""One random stream per job, so that no draw depends on the batch or on global state."""

import hashlib
import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF


@dataclass(frozen=True)
class Streams:
    """Counter-based generators. A draw is a pure function of the key: fork to get a new one."""

    keys: Tensor

    @classmethod
    def of(cls, seed: int, samples: Tensor, job: str = "") -> Self:
        digest = hashlib.blake2s(f"{seed}/{job}".encode(), digest_size=4).digest()
        return cls(_mix(_mix(samples.long()) ^ int.from_bytes(digest)))

    def fork(self, branch: int | Tensor) -> "Streams":
        """Independent streams, named by one number or by one number per row."""
        return Streams(_mix(_mix(self.keys + 0x632BE5AB) + branch))

    def uniform(self, width: int) -> Tensor:
        """(rows, width) float32, strictly between 0 and 1."""
        counters = _mix(torch.arange(1, width + 1, device=self.keys.device))
        top_bits = _mix(counters ^ self.keys[:, None]) >> 9
        return top_bits.float().add_(0.5).mul_(2.0**-23)

    def normal(self, width: int) -> Tensor:
        return self.uniform(width).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))

    def signs(self, width: int) -> Tensor:
        return self.uniform(width).sub_(0.5).sign_()


def _mix(words: Tensor) -> Tensor:
    """A bijective 32-bit hash. Multipliers below 2³¹ keep every product inside int64."""
    words = words & _WORD
    for shift, multiplier in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        words.bitwise_xor_(words >> shift).mul_(multiplier).bitwise_and_(_WORD)
    return words.bitwise_xor_(words >> 15)
