"""What a step of the search costs the host, beside a plain gradient.

    python -m benchmarks.costs.steps

The networks are deep and only a few channels wide, so nearly all the time is the host's, which is
what a GPU would wait for. The code takes the branches that it takes on CUDA.
"""

import argparse
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from torch import nn

from benchmarks.costs.networks import ViT, wide_resnet
from benchmarks.costs.timing import bare_gradient, fastest
from jostle.data.samples import Tensors
from jostle.devices import surely
from jostle.engine import Checker, Jobs, Runner
from jostle.models.gradients import Backprop, Gradients, Smoothed
from jostle.models.gradients.compiled import Compiled, new_compilation
from jostle.models.opening import open_model
from jostle.models.smoothing import measure_shifts
from jostle.search.repertoire import descent
from jostle.streams import Streams
from jostle.threat import Threat

NETWORKS = {
    "WRN-28": partial(wide_resnet, 28, 2),
    "ViT-12": partial(ViT, 12, 8, side=8),
    "WRN-10": partial(wide_resnet, 10, 2),
}
ROWS, STEPS, EPS = 2, 32, 8 / 255


def as_on_cuda() -> ExitStack:
    """Where the host cannot look at a tensor without waiting for it."""
    stack = ExitStack()
    for name, module in list(sys.modules.items()):
        if name.startswith("jostle.") and getattr(module, "surely", None) is surely:
            stack.enter_context(patch.object(module, "surely", lambda *_: False))
    return stack


def milliseconds(model: nn.Module, compiled: bool, repeats: int) -> dict[str, float]:
    """For one step of a descent of the search, with each way to read the gradient."""
    x, samples = torch.rand(ROWS, 3, 8, 8), torch.arange(ROWS)
    data, threat = Tensors(x, model(x).argmax(1)), Threat.build(x.shape, EPS)
    # No job succeeds, so that each takes all of its steps.
    jobs = Jobs(samples, Streams.of(0, samples), enough=torch.full((ROWS,), -torch.inf))

    def gradients() -> None:
        with torch.enable_grad():
            for _ in range(STEPS):
                bare_gradient(model, x)

    with open_model(model, data) as classifier, as_on_cuda():
        plain = Backprop(classifier, classifier)
        moved = x + EPS * torch.randn_like(x).sign()
        smoothed = Smoothed(plain, measure_shifts(plain.output, [(x, moved)], EPS))
        ways = {"unsmoothed step": plain, "smoothed step": smoothed}
        if compiled:
            fused = Compiled(plain, new_compilation(x.device), ROWS)
            ways |= {
                "unsmoothed, compiled": fused,
                "smoothed, compiled": replace(smoothed, compiled=fused),
            }

        def attack(way: Gradients) -> None:
            list(
                Runner(data, threat, way, Checker(classifier)).run(
                    descent(STEPS).method, jobs, ROWS
                )
            )

        rivals = {name: partial(attack, way) for name, way in ways.items()}
        seconds = fastest({"plain gradient": gradients} | rivals, repeats, "cpu")
    return {name: 1e3 * value / STEPS for name, value in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=["WRN-28", "ViT-12"])
    parser.add_argument("--compile", action="store_true", help="takes minutes")
    parser.add_argument("--repeats", default=10, type=int, help="the fastest counts")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for network in args.networks:
        found = milliseconds(NETWORKS[network]().eval(), args.compile, args.repeats)
        plain = found.pop("plain gradient")
        steps = "; ".join(f"{name} {ms:.1f} ms ({ms / plain:.2f}×)" for name, ms in found.items())
        print(f"- {network}: plain gradient {plain:.1f} ms; {steps}", flush=True)


if __name__ == "__main__":
    main()
