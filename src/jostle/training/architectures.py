"""Image classifiers that take raw inputs in [0, 1].

The RGD paper says of its CNN, ResNet and WideResNet only that each has six blocks. The widths
here are the usual ones for CIFAR. Checkpoints depend on these layers' names and order.
"""

from collections.abc import Callable

from torch import Tensor, nn

from jostle.models.normalized import Normalized

_STRIDES = (1, 1, 2, 1, 2, 1)


def small_cnn(classes: int = 10, channels: int = 3) -> nn.Module:
    """Two strided convolutions and two linear layers, for a CPU. Made for sides of about 32."""
    return _centred(
        *_convolved(channels, 16, stride=2, side=4),
        *_convolved(16, 32, stride=2, side=4),
        _Pool(8),
        nn.Flatten(),
        nn.Linear(32 * 8 * 8, 100),
        nn.ReLU(),
        nn.Linear(100, classes),
    )


def cnn(classes: int = 10, channels: int = 3) -> nn.Module:
    """Six blocks of convolution, batch norm and ReLU, 64 to 256 wide."""
    return _centred(*_six_blocks(_convolved, channels, 64), *_head(256, classes))


def resnet(classes: int = 10, channels: int = 3) -> nn.Module:
    """Six basic residual blocks (He et al., 2016), 64 to 256 wide."""
    return _centred(*_convolved(channels, 64), *_six_blocks(_Basic, 64, 64), *_head(256, classes))


def wide_resnet(classes: int = 10, channels: int = 3) -> nn.Module:
    """WRN-16-10 (Zagoruyko and Komodakis, 2016): six pre-activation blocks, 160 to 640 wide."""
    return _centred(
        _convolution(channels, 16),
        *_six_blocks(_PreActivated, 16, 160),
        nn.BatchNorm2d(640),
        nn.ReLU(),
        *_head(640, classes),
    )


class _Basic(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_convolved(before, after, stride), _convolution(after, after), nn.BatchNorm2d(after)
        )
        self.shortcut = nn.Sequential()
        if before != after:
            self.shortcut.extend([_convolution(before, after, stride, 1), nn.BatchNorm2d(after)])
        self.activation = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.branch(x) + self.shortcut(x))


class _PreActivated(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(before), nn.ReLU())
        self.branch = nn.Sequential(*_convolved(before, after, stride), _convolution(after, after))
        self.shortcut = None if before == after else _convolution(before, after, stride, 1)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(x)
        return self.branch(activated) + (x if self.shortcut is None else self.shortcut(activated))


class _Pool(nn.AdaptiveAvgPool2d):
    def forward(self, x: Tensor) -> Tensor:
        # Pooling to the size that it already has would cost as much as a convolution.
        return x if x.shape[2] == x.shape[3] == self.output_size else super().forward(x)


def _six_blocks(
    block: Callable[[int, int, int], nn.Module], before: int, width: int
) -> list[nn.Module]:
    widths = [width * factor for factor in (1, 1, 2, 2, 4, 4)]
    return list(map(block, [before, *widths[:-1]], widths, _STRIDES))


def _convolved(before: int, after: int, stride: int = 1, side: int = 3) -> nn.Sequential:
    convolution = _convolution(before, after, stride, side)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU())


def _convolution(before: int, after: int, stride: int = 1, side: int = 3) -> nn.Module:
    return nn.Conv2d(before, after, side, stride, padding=(side - 1) // 2, bias=False)


def _head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def _centred(*layers: nn.Module) -> nn.Module:
    return Normalized(nn.Sequential(*layers), mean=0.5, std=0.25)
