"""Time rivals in turn, so that a slow spell of the machine hits them all."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def fastest(
    rivals: dict[str, Callable[[], object]], repeats: int, clock: str = "wall"
) -> dict[str, float]:
    seconds = dict.fromkeys(rivals, torch.inf)
    for _ in range(repeats):
        for name, rival in rivals.items():
            began = CLOCKS[clock]()
            rival()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name] = min(seconds[name], CLOCKS[clock]() - began)
    return seconds


def bare_gradient(model: nn.Module, x: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    return torch.autograd.grad(model(x)[:, 0].sum(), x)[0]
