"""The most that jostle takes of each thing. Each limit lies well above real use."""

from numbers import Real

from jostle.errors import InputError

MOST = {
    "seed": 2**64 - 1,  # as PyTorch's generators
    "batch_size": 1_000_000,
    "radii": 1_000,
    "draws": 10_000,
    "audit": 100_000_000,
    "max_passes": 10**18,
    "steps": 10_000_000,
    "epochs": 1_000_000,
    "size": 8_192,
    "resize": 8_192,
    "samples": 100_000_000,
    "classes": 1_000_000,
    "pixels": 120_000_000,  # of an image file, before any resizing
    "elongation": 100,  # of an image that is resized: its longer side over its shorter
    "values": 8_192**2,  # of one input, as the model gets it
}


def require_within(limit: str, value: object, what: str | None = None, cure: str = "") -> None:
    """`what` is the caller's name for the value. The caller checks that it is a number."""
    if isinstance(value, Real) and not value <= MOST[limit]:
        raise InputError(
            f"{what or limit} is {value:,}, and can be at most {MOST[limit]:,}. {cure}".strip()
        )
