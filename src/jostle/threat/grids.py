"""The values that an example can be stored as."""

import torch
from torch import Tensor

LEVEL_TOLERANCE = 1e-5


class Grid:
    """Every number of a floating-point type. Its subclasses allow fewer values."""

    lossy: bool
    """Whether rounding is large enough that the search has to see it."""
    whole: Tensor | None = None
    """Marks the features that are whole numbers, if any are."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self.lossy = dtype, dtype.itemsize < 4

    def contains(self, values: Tensor) -> Tensor:
        """Which of some float64 values lie on the grid."""
        return (self.exact(values) - values).abs() <= LEVEL_TOLERANCE * values.abs().add(1)

    def relaxed(self, points: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """`points`, moved to where a mixture of the grid's points between two limits can lie."""
        return points

    def exact(self, values: Tensor) -> Tensor:
        """What stored values stand for, in float64."""
        return values.double()

    def nearest(self, values: Tensor) -> Tensor:
        """The nearest values of the grid, in the type that `values` came in."""
        return values.to(self._dtype).to(values.dtype)

    def round_toward(self, limits: Tensor, direction: int) -> Tensor:
        """Float64 `limits` rounded up (direction 1) or down (−1) to the grid."""
        rounded = limits.to(self._dtype)
        if self._dtype == torch.float64:  # the limits were rounded too, in an unknown direction
            inward = rounded.nextafter(torch.full_like(rounded, direction * torch.inf))
            return inward.where(rounded != 0, 0)  # a sum that gives 0 is exact
        # Counting in the bits steps away from zero, and is many times faster than nextafter.
        bits = rounded.view(torch.int32 if self._dtype.itemsize == 4 else torch.int16)
        outside = (limits - rounded.double()).mul_(direction).sign_().relu_().to(bits.dtype)
        signs = (bits >> (8 * self._dtype.itemsize - 1)).bitwise_or_(1)
        return bits.addcmul(outside, signs, value=direction).view(self._dtype)

    def excess(self, radius: Tensor) -> Tensor | float:
        """By how much float64 arithmetic on exact values may overstate a distance."""
        return 0.0


class WholeNumbers(Grid):
    """Floats, of which some features have no fraction."""

    whole: Tensor

    def __init__(self, dtype: torch.dtype, whole: Tensor) -> None:
        super().__init__(dtype)
        self.whole, self.lossy = whole, True

    def contains(self, values: Tensor) -> Tensor:
        return ~self.whole | (values.frac() == 0)

    def nearest(self, values: Tensor) -> Tensor:
        return super().nearest(values.round().where(self.whole, values))

    def round_toward(self, limits: Tensor, direction: int) -> Tensor:
        counted = direction * (direction * limits).ceil()
        if self._dtype != torch.float64:  # there a step inward would bring a fraction back
            counted = super().round_toward(counted, direction)
        return counted.where(self.whole, super().round_toward(limits, direction))


class EightBit(Grid):
    """The 256 levels that an image file holds, spread over the box."""

    lossy = True
    _STEPS = 255
    _NOISE = 1e-9  # in levels: lets eps = 8/255 reach the eighth level

    def __init__(self, bounds: tuple[float, float]) -> None:
        self._low, self._width = bounds[0], bounds[1] - bounds[0]

    def exact(self, values: Tensor) -> Tensor:
        return self.nearest(values.double())

    def nearest(self, values: Tensor) -> Tensor:
        return self._value(self._level(values).round())

    def round_toward(self, limits: Tensor, direction: int) -> Tensor:
        return self._value(direction * (direction * self._level(limits) - self._NOISE).ceil())

    def excess(self, radius: Tensor) -> Tensor:
        return radius * self._NOISE

    def _level(self, values: Tensor) -> Tensor:
        return (values - self._low) * (self._STEPS / self._width)

    def _value(self, levels: Tensor) -> Tensor:
        # CUDA divides by a plain number through its reciprocal, which is not what a file holds.
        return levels * self._width / levels.new_full((), self._STEPS) + self._low
