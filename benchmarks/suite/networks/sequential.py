"""Networks that read an image as a sequence of patches or rows."""

import torch
from torch import Tensor, nn

from benchmarks.suite.networks.layers import Permute, Residual, Shape, head, patches

WIDTH = 32


def tokenizer(shape: Shape) -> tuple[nn.Module, int]:
    """The embedding, and how many tokens it gives."""
    embed = nn.Sequential(patches(shape, WIDTH, 4), nn.Flatten(2), Permute(0, 2, 1))
    return embed, embed(torch.zeros(1, *shape)).shape[1]


class ViT(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.embed, tokens = tokenizer(shape)
        self.position = nn.Parameter(0.5 * torch.randn(tokens, WIDTH))
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        blocks = [nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, **options) for _ in range(2)]
        self.encoder = nn.Sequential(*blocks, nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(x) + self.position).mean(1))


def mixer(shape: Shape, classes: int) -> nn.Module:
    embed, tokens = tokenizer(shape)

    def mlp(size: int) -> nn.Module:
        return nn.Sequential(nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, size))

    def block() -> nn.Module:
        across = Residual(nn.LayerNorm(WIDTH), Permute(0, 2, 1), mlp(tokens), Permute(0, 2, 1))
        return nn.Sequential(across, Residual(nn.LayerNorm(WIDTH), mlp(WIDTH)))

    return nn.Sequential(embed, block(), block(), nn.LayerNorm(WIDTH), head(classes))


class RowLSTM(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(shape[0] * shape[2], 48, batch_first=True)
        self.head = nn.Linear(48, classes)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.lstm(x.transpose(1, 2).flatten(2))
        return self.head(states.mean(1))
