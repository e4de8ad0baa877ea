"""Pieces that several networks share. Lazy layers take their size from the data."""

from collections.abc import Callable

from torch import Tensor, nn

Shape = tuple[int, int, int]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.order)


def patches(shape: Shape, width: int, grid: int) -> nn.Conv2d:
    """Embeds about `grid` × `grid` patches, so that larger images cost little more."""
    size = [max(1, side // grid) for side in shape[1:]]
    return nn.Conv2d(shape[0], width, size, stride=size)


def features(activation: Callable[[], nn.Module], width: int = 16) -> nn.Sequential:
    """Two strided convolutions and a dense layer of 64 units."""
    return nn.Sequential(
        nn.LazyConv2d(width, 5, stride=2, padding=2), activation(),
        nn.LazyConv2d(2 * width, 3, stride=2, padding=1), activation(),
        nn.Flatten(), nn.LazyLinear(64), activation(),
    )  # fmt: skip


def small_cnn(classes: int, activation: Callable[[], nn.Module], width: int = 16) -> nn.Sequential:
    return features(activation, width).append(nn.LazyLinear(classes))


def head(classes: int) -> nn.Sequential:
    """Dense, since networks this shallow learn too slowly through global pooling."""
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))
