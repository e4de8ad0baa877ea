"""The model, samples and threat that a benchmark is given."""

import argparse
from dataclasses import dataclass, replace
from fractions import Fraction

import torch
from torch import Tensor, nn

from jostle.cli.sources import load_sources


def add_case_arguments(parser: argparse.ArgumentParser, count: int) -> None:
    parser.add_argument("--model", required=True, help="as for jostle evaluate")
    parser.add_argument("--checkpoint", help="weights to load into the model")
    parser.add_argument("--data", required=True, help="likewise")
    parser.add_argument("--eps", required=True, type=Fraction, help="such as 8/255")
    parser.add_argument("--norm", default="Linf", choices=["Linf", "L2", "L1"])
    parser.add_argument("--start", default=0, type=int, help="the first sample")
    parser.add_argument("--count", default=count, type=int, help="how many samples")
    parser.add_argument("--device", default="cpu", help="such as cuda")


@dataclass(frozen=True)
class Case:
    model: nn.Module
    x: Tensor
    y: Tensor
    eps: float
    norm: str
    start: int

    @classmethod
    def load(cls, args: argparse.Namespace) -> "Case":
        names = {name: getattr(args, name) for name in ("model", "checkpoint", "data")}
        loaded = load_sources(names | {"data_options": {}}, (0.0, 1.0), args.device)
        index = torch.arange(len(loaded.data))[args.start : args.start + args.count]
        x, y = loaded.data.inputs(index), loaded.data.labels[index]
        x, y = x.to(args.device), y.to(args.device)
        return cls(loaded.model.eval(), x, y, float(args.eps), args.norm, args.start)

    @property
    def threat(self) -> dict:
        return {"eps": self.eps, "norm": self.norm}

    def first(self, count: int) -> "Case":
        return replace(self, x=self.x[:count], y=self.y[:count])

    def survivors(self, examples: Tensor) -> Tensor:
        """Recounted here, so that no tool is taken at its word."""
        move = (examples.to(self.x) - self.x).flatten(1).double()
        sizes = move.norm(p=float(self.norm[1:]), dim=1)
        allowed = (sizes <= self.eps * (1 + 1e-4)) & (examples == examples.clamp(0, 1)).flatten(
            1
        ).all(1)
        return self.correct(self.x) & (self.correct(examples) | ~allowed.cpu())

    def correct(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            predictions = torch.cat([self.model(part).argmax(1) for part in x.split(100)])
        return (predictions == self.y).cpu()


class Metered(nn.Module):
    """Counts passes and calls in the same way for every tool."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.forwards, self.backwards, self.calls = model, 0, 0, 0
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        logits = self.model(x)
        self.forwards += len(x)
        self.calls += 1
        if logits.requires_grad:
            logits.register_hook(self._count_backward)
        return logits

    def _count_backward(self, gradient: Tensor) -> None:
        self.backwards += len(gradient)
