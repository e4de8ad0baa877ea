"""Train three networks on the spot, evaluate each in every way, and print Markdown tables.

`scripts/gpu` runs the CUDA tests and then this. It needs no network and no data.
"""

import argparse
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

import jostle
from benchmarks.costs.networks import ViT, wide_resnet
from jostle.attacks import pgd
from jostle.models.context import usable_device
from jostle.models.tf32 import tf32_on, without_tf32

EPS = 0.2
WAYS = ("jostle", "jostle-half", "original", "autoattack", "autoattack-half", "jostle-compile")
ORIGINAL = next(filter(find_spec, ("autoattack", "pyautoattack")), None)
"""The installed package that has the original AutoAttack. The way "autoattack" is the drop-in."""
_TRAINED_ON = 1280
_AUTOATTACK_PASSES, _AUTOATTACK_SECONDS = 10_000, 30  # for one survivor, and for all samples


@dataclass(frozen=True)
class Size:
    width: int
    blocks: int
    """In each group of the WideResNet. The ViT has three times as many."""
    side: int
    steps: int
    batch: int
    samples: int
    autoattack_steps: int
    effort: str


FULL = Size(
    64, 4, side=32, steps=400, batch=128, samples=500, autoattack_steps=100, effort="default"
)
TINY = Size(4, 1, side=8, steps=20, batch=32, samples=16, autoattack_steps=1, effort="quick")


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.branch = nn.Sequential(
            convolved(before, after, stride), nn.ReLU(), convolved(after, after)
        )
        self.shortcut = nn.Identity() if stride == 1 else convolved(before, after, stride, side=1)

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


def convolved(before: int, after: int, stride: int = 1, side: int = 3) -> nn.Module:
    convolution = nn.Conv2d(before, after, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def resnet18(width: int) -> nn.Module:
    """In its form for CIFAR, with a small first convolution and no max pooling."""
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)
    return nn.Sequential(convolved(3, width), nn.ReLU(), *map(Block, widths, widths[1:]), *head)


NETWORKS = {
    "ResNet-18": lambda size: resnet18(size.width),
    "WRN-SiLU": lambda size: wide_resnet(4 + 6 * size.blocks, size.width),
    "ViT": lambda size: ViT(3 * size.blocks, 3 * size.width, size.side),
}


class Counted(nn.Module):
    """Counts AutoAttack's passes. Since that has no option `half`, the model takes it."""

    def __init__(self, model: nn.Module, half: bool) -> None:
        super().__init__()
        self.model, self.in_half, self.passes = model, half, 0
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.float16, enabled=self.in_half):
            logits = self.model(x)
        self.count(logits)
        if logits.requires_grad:
            logits.register_hook(self.count)
        return logits

    def count(self, rows: Tensor) -> None:
        self.passes += len(rows)


def digits(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """scikit-learn's handwritten digits, enlarged and in three channels."""
    images, labels = load_digits(return_X_y=True)
    x = interpolate(torch.tensor(images).float().view(-1, 1, 8, 8) / 16, side, mode="bilinear")
    return x.clamp(0, 1).repeat(1, 3, 1, 1).to(device), torch.tensor(labels).long().to(device)


def trained(network: str, size: Size, x: Tensor, y: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = NETWORKS[network](size).to(x.device)
    rate = 0.03 if isinstance(model, ViT) else 0.1
    optimizer = torch.optim.Adam(model.parameters(), rate / size.width)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, size.steps)
    adversary = jostle.training.Adversary(pgd(step=0.6, steps=2), eps=EPS)
    for step in range(size.steps):
        batch = torch.randint(len(x), (size.batch,))
        adversary.eps = EPS * min(1, (step + 1) / 150)  # the full radius at once learns nothing
        cross_entropy(model(adversary(model, x[batch], y[batch])), y[batch]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return model.eval()


def affordable(model: nn.Module, x: Tensor) -> int:
    """How many samples AutoAttack gets through in its share of the time."""
    with torch.no_grad():
        for _ in range(3):  # the first calls choose kernels
            began = time.perf_counter()
            model(x).sum().item()
    each = (time.perf_counter() - began) / len(x) * _AUTOATTACK_PASSES
    return max(1, min(len(x), int(_AUTOATTACK_SECONDS / each)))


def attack(way: str, model: nn.Module, x: Tensor, y: Tensor, size: Size) -> tuple[Tensor, int, set]:
    """The examples, the passes, and the codes of the warnings."""
    tool, _, option = way.partition("-")
    if tool == "jostle":
        options = {option: True} if option else {}
        result = jostle.evaluate(model, (x, y), eps=EPS, effort=size.effort, **options)
        passes = result.forward_passes + result.backward_passes
        return result.adversarial, passes, {warning.code for warning in result.warnings}
    counted = Counted(model, half=option == "half")
    package = import_module(ORIGINAL) if tool == "original" else jostle
    is_fork = package.__name__ == "pyautoattack"  # it has other names, and also returns labels
    quiet, batch = ({}, "batch_size") if is_fork else ({"verbose": False}, "bs")
    adversary = package.AutoAttack(counted, eps=EPS, seed=0, device=x.device, **quiet)
    for one in (adversary.apgd, adversary.apgd_targeted, adversary.fab):
        one.n_iter = size.autoattack_steps
    adversary.square.n_queries = 50 * size.autoattack_steps
    examples = adversary.run_standard_evaluation(x, y, **{batch: len(x)})
    examples = examples[0] if is_fork else examples
    return examples, counted.passes, {one.code for one in getattr(adversary, "warnings", ())}


@torch.no_grad()
def row(way: str, model: nn.Module, x: Tensor, y: Tensor, size: Size) -> list[str]:
    """The accuracy is recounted on the examples, in full float32 and as PyTorch is set up."""
    x.sum().item()  # waits for the device
    began = time.perf_counter()
    examples, passes, codes = attack(way, model, x, y, size)
    changed = (examples != x).flatten(1).any(1)
    count, seconds = int(changed.sum()), time.perf_counter() - began
    with without_tf32():
        right = model(examples).argmax(1) == y
    counts = [int((changed & ~ok).sum()) for ok in (right, model(examples).argmax(1) == y)]
    figures = [f"{right.float().mean():.1%}", f"{passes:,}", f"{seconds:.1f}"]
    return [way, *figures, *(f"{held} of {count}" for held in counts), ", ".join(sorted(codes))]


def report(network: str, device: torch.device, size: Size, ways: Sequence[str]) -> Iterator[str]:
    x, y = digits(size.side, device)
    say(f"Training {network} ...")
    model = trained(network, size, x[:_TRAINED_ON], y[:_TRAINED_ON])
    x, y = x[_TRAINED_ON:][: size.samples], y[_TRAINED_ON:][: size.samples]
    if size == FULL:
        x, y = x[: (count := affordable(model, x))], y[:count]
    say("Warming up ...")  # so that the first row does not pay for loading kernels
    attack("jostle", model, x[:2], y[:2], TINY)
    with torch.no_grad():
        clean = (model(x).argmax(1) == y).float().mean()
    weights = sum(weight.numel() for weight in model.parameters())
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    yield (
        f"{name}, PyTorch {torch.__version__}, TF32 in {' and '.join(tf32_on(device)) or 'nothing'}"
        f". {network} with {weights:,} weights, {len(x)} digits of side {size.side}, "
        f"{clean:.1%} clean, L∞ radius {EPS}.\n"
    )
    yield "| way | robust | passes | seconds | hold in float32 | hold with TF32 | warnings |"
    yield "|---|--:|--:|--:|--:|--:|---|"
    for way in ways:
        yield f"| {' | '.join(row(way, model, x, y, size))} |"
    yield ""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="a check of the script, for a CPU")
    parser.add_argument("--ways", nargs="+", choices=WAYS, help="--tiny leaves out the last")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    flags = parser.parse_args()
    logging.disable()  # it would cut into the table, which lists the warnings
    size, ways = (TINY, WAYS[:-1]) if flags.tiny else (FULL, WAYS)
    ways = [way for way in flags.ways or ways if way != "original" or ORIGINAL]
    if not ORIGINAL:
        say("Install pyautoattack to get a row for the original AutoAttack.")
    try:
        for network in flags.networks:
            for line in report(network, usable_device(flags.device), size, ways):
                print(line, flush=True)
    except jostle.InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
