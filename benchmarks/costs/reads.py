"""One batch's gradient in each way that might be faster, and the update that follows it."""

import argparse
from functools import partial

import torch

from benchmarks.case import Case
from benchmarks.costs.timing import bare_gradient, fastest
from jostle.parts import ScaleFreeRGD, Step
from jostle.threat import Threat


def run(args: argparse.Namespace) -> None:
    case, size = Case.load(args), args.batch_size
    model, x = case.model, case.x[:size]
    last, larger = x.contiguous(memory_format=torch.channels_last), x.repeat(4, 1, 1, 1)
    compiled = torch.compile(model, mode="reduce-overhead" if x.is_cuda else None)
    region = Threat.build(x.shape, **case.threat).around(x, torch.arange(len(x)))
    point, ones = region.center, torch.ones_like(region.radius)
    step = (torch.randn_like(point), point, Step(point, ones, ones, region))
    update = ScaleFreeRGD().update

    def in_half() -> None:
        with torch.autocast(x.device.type, torch.float16):
            bare_gradient(model, last)

    rivals = {
        "input gradient alone": partial(bare_gradient, model, x),
        "with parameter gradients": lambda: model(x.clone().requires_grad_()).sum().backward(),
        "a quarter of the batch": partial(bare_gradient, model, x[: max(1, size // 4)]),
        "four times the batch": partial(bare_gradient, model, larger),
        "channels-last": partial(bare_gradient, model, last),
        "channels-last, float16": in_half,
        "channels-last, compiled": partial(bare_gradient, compiled, last),
        "the update": partial(update, *step),
        "the update, fused": partial(torch.compile(update), *step),
    }
    rows = {"a quarter of the batch": max(1, size // 4), "four times the batch": len(larger)}
    first = fastest(rivals, 1, args.clock)
    for name, seconds in fastest(rivals, max(3, args.repeats), args.clock).items():
        each = 1e6 * seconds / rows.get(name, len(x))
        print(f"{name}: {each:,.0f} µs a sample, {first[name]:.1f} s at first")
