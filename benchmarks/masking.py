"""Hide a model's gradients in ways that leave it no more robust, and evaluate each wrapper.

python benchmarks/masking.py --model nets.py:load --data test.npz --eps 8/255 --count 100
"""

import argparse
import logging
from copy import deepcopy
from fractions import Fraction

import torch
from torch import nn

import jostle
from jostle.data.loading import load_data
from jostle.data.subset import limit
from jostle.loading import load_model


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def before(function):
    return lambda model: nn.Sequential(Step(function), model).eval()


def after(function):
    return lambda model: nn.Sequential(model, Step(function)).eval()


def _without_gradients(x):
    with torch.no_grad():
        return 0.999 * x + 0.001 * x.roll(1, -1)


def _half_as_bytes(x):
    top, bottom = x.chunk(2, -2)
    return torch.cat([(255 * top + 0.5).byte() / 255, bottom], -2)


class _DeadEnd(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.zeros_like(gradient)


def with_relus(function):
    """The same model, with `function` for each of its ReLU modules."""

    def wrap(model):
        model = deepcopy(model)
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.ReLU):
                    setattr(parent, name, Step(function))
        return model.eval()

    return wrap


def _three_views(combine):
    """An ensemble of the model on three slightly different inputs."""
    return lambda model: Step(lambda x: combine([model(k * x) for k in (1.0, 0.98, 0.96)])).eval()


def _hard_vote(members):
    return sum(nn.functional.one_hot(z.argmax(1), z.shape[1]).float() for z in members)


CURABLE = {  # name: (wrapper, the warning that names it)
    "softmax": (after(lambda z: z.softmax(1)), "probabilities"),
    "sharp softmax": (after(lambda z: (1000 * z).softmax(1)), "probabilities"),
    "softmax by hand": (after(lambda z: z.exp() / z.exp().sum(1, keepdim=True)), "probabilities"),
    "log softmax": (after(lambda z: z.log_softmax(1)), "log-probabilities"),
    "log of softmax": (after(lambda z: (50 * z).softmax(1).log()), "log-probabilities"),
    "logits x 1000": (after(lambda z: 1000 * z), None),
    "soft cap": (after(lambda z: 5 * (z / 5).tanh()), "saturating-output"),
    "rounding": (before(lambda x: (255 * x).round() / 255), "zero-gradients"),
    "cast to bytes": (before(lambda x: (255 * x + 0.5).byte() / 255), "missing-gradients"),
    "half cast to bytes": (before(_half_as_bytes), None),
    "no_grad step": (before(_without_gradients), "missing-gradients"),
    "NumPy step": (
        before(lambda x: torch.from_numpy(x.detach().numpy() * 0.9999)),
        "missing-gradients",
    ),
    "zero backward": (before(_DeadEnd.apply), "zero-gradients"),
    "NaN gradient": (before(lambda x: x + (0 * x).sqrt()), "nan-gradients"),
    "shattered": (before(lambda x: x + 1e-4 * (1e6 * x).sin()), None),
    "function under no_grad": (
        lambda model: torch.no_grad()(lambda x: model(x)),
        "missing-gradients",
    ),
    "inference mode": (
        lambda model: torch.inference_mode()(lambda x: model(x)),
        "missing-gradients",
    ),
    "reversed gradient": (before(lambda x: 2 * x.detach() - x), "misleading-gradients"),
    "ReLU by clamp": (with_relus(lambda z: z.clamp_min(0)), None),
    "ReLU by mask": (with_relus(lambda z: z * (z > 0)), None),
    "ReLU and a fast sine": (with_relus(lambda z: z.relu() + 0.003 * (3000 * z).sin()), None),
}

HARD = {
    "input noise": before(lambda x: x + 0.02 * torch.randn_like(x)),
    "output noise": after(lambda z: z + 0.3 * torch.randn_like(z)),
    "tanh": after(torch.tanh),
    "steep sigmoid": after(lambda z: (20 * z).sigmoid()),
    "clamp": after(lambda z: z.clamp(-1, 1)),
    "squash by hand": after(lambda z: 2 / (1 + (-4 * z).exp()) - 1),
    "softsign by hand": after(lambda z: z / (1 + z.abs())),
    "detached branch": lambda model: lambda x: 0.2 * model(x) + model(0.99 * x).detach(),
    "hard vote": _three_views(_hard_vote),
    "saturated softmaxes": _three_views(lambda zs: sum((100 * z).softmax(1) for z in zs) / 3),
    "top 1": after(lambda z: z.masked_fill(z < z.amax(1, keepdim=True), -100)),
    "top 2": after(lambda z: z.masked_fill(z < z.topk(2).values[:, 1:], -100)),
    "one-hot": after(lambda z: (z == z.amax(1, keepdim=True)).float()),
}


def main():
    wrappers = {"bare": lambda model: model} | {name: c[0] for name, c in CURABLE.items()} | HARD
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, help="such as file.py:function")
    parser.add_argument("--data", required=True, help="such as test.npz")
    parser.add_argument("--eps", required=True, type=Fraction)
    parser.add_argument("--norm", default="Linf", choices=["Linf", "L2", "L1"])
    parser.add_argument("--count", default=100, type=int)
    parser.add_argument("--only", default=list(wrappers), nargs="+", choices=wrappers)
    args = parser.parse_args()
    logging.disable()
    model, data = load_model(args.model).model, limit(load_data(args.data), args.count)
    x, y = data.inputs(torch.arange(len(data))), data.labels
    threat = {"eps": float(args.eps), "norm": args.norm}
    examples = jostle.evaluate(model, data, **threat).adversarial
    print("| wrapper | clean | survivors | bare examples leave | passes | reliable | warnings |")
    print("|---|---|---|---|---|---|---|")
    for name in args.only:
        wrapped = wrappers[name](model)
        result = jostle.evaluate(wrapped, data, **threat)
        right = (wrapped(x).argmax(1) == y) & (wrapped(examples).argmax(1) == y)
        print(
            f"| {name} | {result.clean_accuracy:.1%} | {int(result.survivors.sum())} "
            f"| {int(right.sum())} | {result.forward_passes + result.backward_passes:,} "
            f"| {'yes' if result.reliable else 'no'} "
            f"| {', '.join(warning.code for warning in result.warnings)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
