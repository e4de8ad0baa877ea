"""Train small robust models of many kinds, and record AutoAttack's result on each.

    python -m benchmarks.suite.build --train train.npz --test test.npz --eps 0.1 --out suite

What the folder already holds is not made again. The weights depend on the seed, and through
rounding on the processor and the number of threads.
"""

import argparse
import json
import math
import time
from fractions import Fraction
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from benchmarks.case import Case
from benchmarks.suite import folder
from benchmarks.suite.kinds import GROUPS, KINDS, draw
from benchmarks.suite.recording import record_autoattack
from benchmarks.suite.training import BATCH_SIZE, pgd, train
from jostle.data.loading import load_data
from jostle.data.subset import limit

Data = tuple[Tensor, Tensor]


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", required=True, help="images, as for jostle evaluate --data")
    parser.add_argument("--test", required=True, help="likewise")
    parser.add_argument("--eps", required=True, type=Fraction, help="for Linf; L2 and L1 follow")
    parser.add_argument("--out", required=True, type=Path, help="the folder")
    parser.add_argument("--groups", default=GROUPS[:2], nargs="+", choices=GROUPS)
    parser.add_argument("--count", default=100, type=int, help="how many test samples")
    parser.add_argument("--steps", default=600, type=int, help="how many training batches")
    parser.add_argument("--seed", default=0, type=int, help="for the draw and the training")
    parser.add_argument("--train-only", action="store_true", help="leave AutoAttack for later")
    return parser.parse_args()


def read_images(path: str, count: int) -> Data:
    samples = limit(load_data(path), count)
    if len(samples.shape) != 4:
        raise SystemExit(f"{path} holds no images, which the suite's models need.")
    return samples.inputs(torch.arange(len(samples))), samples.labels


def radius(norm: str, linf: float, size: int) -> float:
    """About equally hard in each norm. From 8/255 on CIFAR, it gives 0.87 in L2 and 12 in L1."""
    return linf * {"Linf": 1, "L2": math.sqrt(size) / 2, "L1": size / 8}[norm]


def prepare_folder(args: argparse.Namespace, training: Data, test: Data) -> None:
    settings = {
        "shape": list(test[0].shape[1:]),
        "classes": int(training[1].max()) + 1,
        "eps": float(args.eps),
        **{name: getattr(args, name) for name in ("train", "test", "count", "steps", "seed")},
    }
    if not (args.out / folder.SETTINGS).exists():
        args.out.mkdir(parents=True, exist_ok=True)
        save_file({"x": test[0].contiguous(), "y": test[1]}, args.out / folder.SAMPLES)
        (args.out / folder.SETTINGS).write_text(json.dumps(settings))
    elif (stored := folder.read_settings(args.out)) != settings:
        raise SystemExit(f"{args.out} was built with {stored}. Use those, or another folder.")


def train_kind(out: Path, kind: str, data: Data, eps: float, norm: str) -> None:
    settings = folder.read_settings(out)
    torch.manual_seed(settings["seed"])
    model = KINDS[kind].build(tuple(settings["shape"]), settings["classes"])
    began = time.perf_counter()
    train(model, *data, eps, norm, settings["steps"])
    metadata = {"seconds": f"{time.perf_counter() - began:.1f}"}
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    save_file(weights, folder.weights_path(out, kind), metadata)


def training_seconds(out: Path, kind: str) -> float:
    with safe_open(folder.weights_path(out, kind), "pt") as file:
        return float(file.metadata()["seconds"])


def build_kind(args: argparse.Namespace, group: str, kind: str, norm: str, training: Data) -> None:
    x, y = folder.load_samples(args.out)
    eps = radius(norm, float(args.eps), x[0].numel())
    if not folder.weights_path(args.out, kind).exists():
        train_kind(args.out, kind, training, eps, norm)
    case = Case(folder.load_model(args.out, kind), x, y, eps, norm, start=0)
    seconds = training_seconds(args.out, kind)
    left = case.survivors(pgd(case.model, x, y, eps, norm, steps=20)).sum()
    print(
        f"{kind}, {group}, {norm} {eps:.3g}: trained in {seconds:.0f} s, "
        f"{case.correct(x).sum()} of {len(x)} correct, {left} after PGD",
        flush=True,
    )
    if not args.train_only:
        record = {"kind": kind, "group": group, "training_seconds": seconds}
        record |= record_autoattack(case)
        folder.record_path(args.out, kind).write_text(json.dumps(record))
        print(
            f"{kind}: {record['robust']} after AutoAttack, {record['cpu_seconds']} CPU s",
            flush=True,
        )


def main() -> None:
    args = read_arguments()
    training = read_images(args.train, args.steps * BATCH_SIZE)
    prepare_folder(args, training, read_images(args.test, args.count))
    for group in args.groups:
        for kind, norm in draw(group, args.seed).items():
            if not folder.record_path(args.out, kind).exists():
                build_kind(args, group, kind, norm, training)


if __name__ == "__main__":
    main()
