"""The network that a draw describes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.drawn.draw import Draw


def build_network(draw: Draw, height: int, width: int) -> nn.Module:
    body, features = BODIES[draw.architecture](draw, height, width)
    return nn.Sequential(*body, HEADS[draw.head](features, draw.classes))


def _dense(draw: Draw, height: int, width: int) -> tuple[list[nn.Module], int]:
    sizes = [height * width, *[draw.width] * (draw.depth - 1)]
    layers = [_layer(draw, nn.Linear(size, draw.width), size == draw.width) for size in sizes]
    return [nn.Flatten(), *layers], draw.width


def _convolutional(draw: Draw, height: int, width: int) -> tuple[list[nn.Module], int]:
    channels, stride = 4 + draw.width // 16, 2 if height > 8 else 1
    first = _layer(draw, nn.Conv2d(1, channels, 3, stride, 1), False)
    pool = [nn.MaxPool2d(2)] * (height >= 8)
    rest = [_layer(draw, nn.Conv2d(channels, channels, 3, 1, 1)) for _ in range(draw.depth - 1)]
    positions = 16 if pool else height * width
    last = _layer(draw, nn.Linear(channels * positions, draw.width), False)
    return [first, *pool, *rest, nn.Flatten(), last], draw.width


def _attention(draw: Draw, height: int, width: int) -> tuple[list[nn.Module], int]:
    tokens, size = min(height, 4), 8 + draw.width // 8
    blocks = [_AttentionBlock(draw, size) for _ in range(draw.depth)]
    embedding = _Tokens(tokens, height * width // tokens, size)
    return [embedding, *blocks, nn.Flatten()], tokens * size


def _recurrent(draw: Draw, height: int, width: int) -> tuple[list[nn.Module], int]:
    tokens, size = min(height, 4), 16 + draw.width // 8
    cell = (nn.RNN, nn.GRU, nn.LSTM)[draw.seed % 3](size, size, batch_first=True)
    dense = [_layer(draw, nn.Linear(size, size)) for _ in range(draw.depth)]
    return [_Tokens(tokens, height * width // tokens, size), _LastState(cell), *dense], size


def _layer(draw: Draw, linear: nn.Linear | nn.Conv2d, may_skip: bool = True) -> nn.Module:
    channels, is_dense = len(linear.weight), isinstance(linear, nn.Linear)
    normalisation = {
        "none": nn.Identity(),
        "batch": (nn.BatchNorm1d if is_dense else nn.BatchNorm2d)(channels),
        "layer": nn.LayerNorm(channels) if is_dense else nn.GroupNorm(1, channels),
    }[draw.normalisation]
    layer = nn.Sequential(linear, normalisation, _activation(draw))
    return _Residual(layer) if draw.residual and may_skip else layer


def _activation(draw: Draw) -> nn.Module:
    return _Maxout() if draw.activation == "Maxout" else getattr(nn, draw.activation)()


class _Maxout(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.maximum(x.roll(1, 1 if x.ndim == 4 else -1))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Tokens(nn.Module):
    """Bands of rows, embedded with their positions."""

    def __init__(self, count: int, values: int, size: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(values, size)
        self.positions = nn.Parameter(0.3 * torch.randn(count, size))

    def forward(self, x: Tensor) -> Tensor:
        return self.embedding(x.reshape(len(x), len(self.positions), -1)) + self.positions


class _AttentionBlock(nn.Module):
    def __init__(self, draw: Draw, size: int) -> None:
        super().__init__()
        self.norm = nn.Identity() if draw.normalisation == "none" else nn.LayerNorm(size)
        self.qkv = nn.Linear(size, 3 * size)
        self.mlp = nn.Sequential(nn.Linear(size, size), _activation(draw), nn.Linear(size, size))

    def forward(self, x: Tensor) -> Tensor:
        x = x + F.scaled_dot_product_attention(*self.qkv(self.norm(x)).chunk(3, -1))
        return x + self.mlp(self.norm(x))


class _LastState(nn.Module):
    def __init__(self, cell: nn.RNNBase) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, x: Tensor) -> Tensor:
        return self.cell(x)[0][:, -1]


class _Cosine(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return 8 * F.linear(F.normalize(x), F.normalize(self.weight))


class _Prototypes(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        squares = x.square().sum(1, keepdim=True) + self.weight.square().sum(1)
        return (2 * F.linear(x, self.weight) - squares) / 4 + self.bias


class _TwoExits(nn.Module):
    """The first exit answers where it is confident, so the logits jump where the exit changes."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.early = nn.Linear(features, classes)
        self.late = nn.Sequential(nn.Linear(features, 32), nn.ReLU(), nn.Linear(32, classes))

    def forward(self, x: Tensor) -> Tensor:
        early, late = self.early(x), self.late(x)
        if self.training:
            return early.where(torch.rand(len(x), 1) < 0.5, late)
        return early.where(early.softmax(1).amax(1, keepdim=True) > 0.8, late)


BODIES = {
    "dense": _dense,
    "convolutional": _convolutional,
    "attention": _attention,
    "recurrent": _recurrent,
}
HEADS = {
    "linear": nn.Linear,
    "cosine": _Cosine,
    "prototypes": _Prototypes,
    "log-softmax": lambda *sizes: nn.Sequential(nn.Linear(*sizes), nn.LogSoftmax(1)),
    "two exits": _TwoExits,
}
