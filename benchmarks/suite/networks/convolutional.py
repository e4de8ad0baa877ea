"""Miniatures of the common convolutional families."""

from torch import Tensor, nn

from benchmarks.suite.networks.layers import Permute, Residual, Shape, head, patches, small_cnn


def conv_bn(inputs: int, outputs: int, size: int = 3, **options: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def vgg(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(
        conv_bn(shape[0], 8, 5, stride=2), nn.ReLU(), nn.MaxPool2d(2),
        conv_bn(8, 24), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True),
        nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, classes),
    )  # fmt: skip


def silu_resnet(shape: Shape, classes: int) -> nn.Module:
    blocks = [Residual(nn.SiLU(), conv_bn(16, 16), nn.SiLU(), conv_bn(16, 16)) for _ in range(2)]
    return nn.Sequential(patches(shape, 16, 7), *blocks, nn.SiLU(), head(classes))


def deep_resnet(shape: Shape, classes: int) -> nn.Module:
    """Twenty layers, and narrow so that AutoAttack ends."""
    blocks = [Residual(nn.ReLU(), conv_bn(8, 8), nn.ReLU(), conv_bn(8, 8)) for _ in range(9)]
    return nn.Sequential(patches(shape, 8, 7), *blocks, nn.ReLU(), head(classes))


def convnext(shape: Shape, classes: int) -> nn.Module:
    def block() -> nn.Module:
        return Residual(
            nn.Conv2d(16, 16, 3, padding=1, groups=16), Permute(0, 2, 3, 1), nn.LayerNorm(16),
            nn.Linear(16, 48), nn.GELU(), nn.Linear(48, 16), Permute(0, 3, 1, 2),
        )  # fmt: skip

    return nn.Sequential(patches(shape, 16, 7), block(), block(), head(classes))


class SqueezeExcite(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, width), nn.Hardsigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x.mean((2, 3)))[:, :, None, None]


def mobilenet(shape: Shape, classes: int) -> nn.Module:
    inverted = Residual(
        conv_bn(16, 32, 1), nn.ReLU6(), conv_bn(32, 32, groups=32), nn.Hardswish(),
        SqueezeExcite(32), conv_bn(32, 16, 1),
    )  # fmt: skip
    return nn.Sequential(
        patches(shape, 16, 7), nn.Hardswish(), inverted,
        nn.Flatten(), nn.LazyLinear(64), nn.Hardswish(), nn.Linear(64, classes),
    )  # fmt: skip


def elu_cnn(shape: Shape, classes: int) -> nn.Module:
    return small_cnn(classes, nn.ELU)
