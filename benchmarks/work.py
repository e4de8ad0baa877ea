"""Compare jostle with pyautoattack (standard): robust accuracy, passes and wall time.

Side by side on the first samples of any model and data set:

    python benchmarks/work.py live --model nets.py:load --data test.npz --eps 8/255 --count 300

Against a recorded AutoAttack run, which `live --record FILE` writes:

    python benchmarks/work.py recorded FILE --model nets.py:load --data test.npz --eps 8/255
"""

import argparse
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import pyautoattack
import torch
from torch import Tensor, nn

import jostle
from jostle.data.loading import load_data
from jostle.models.loading import load_model


@dataclass(frozen=True)
class Outcome:
    survivors: Tensor
    forward: int
    backward: int
    seconds: float | None

    @property
    def passes(self) -> int:
        return self.forward + self.backward


class Metered(nn.Module):
    """Counts passes from outside, in the same way for both tools."""

    def __init__(self, model: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.forwards, self.backwards = model, 0, 0
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        logits = self.model(x)
        self.forwards += len(x)
        if logits.requires_grad:
            logits.register_hook(self._count_backward)
        return logits

    def _count_backward(self, gradient: Tensor) -> None:
        self.backwards += len(gradient)


def measure(attack: Callable[[nn.Module], Tensor], model, x: Tensor, y: Tensor) -> Outcome:
    """Survivors are recounted from the examples, so neither tool is taken at its word."""
    metered = Metered(model)
    began = time.perf_counter()
    examples = attack(metered)
    seconds = time.perf_counter() - began
    with torch.no_grad():
        predictions = torch.cat([model(batch).argmax(1) for batch in examples.to(x).split(250)])
    return Outcome((predictions == y).cpu(), metered.forwards, metered.backwards, seconds)


def read_record(path: Path) -> tuple[slice, Outcome]:
    record = json.loads(path.read_bytes())
    survivors = torch.tensor([flag == "1" for flag in record["survivors"]])
    rows = slice(record["start"], record["start"] + record["count"])
    return rows, Outcome(survivors, record["forward"], record["backward"], seconds=None)


def write_record(path: Path, rows: slice, outcome: Outcome) -> None:
    record = {
        "start": rows.start,
        "count": len(outcome.survivors),
        "forward": outcome.forward,
        "backward": outcome.backward,
        "survivors": "".join(str(int(flag)) for flag in outcome.survivors),
    }
    path.write_text(json.dumps(record))


def describe(name: str, outcome: Outcome, peer: Outcome | None = None) -> str:
    standing, count = int(outcome.survivors.sum()), len(outcome.survivors)
    line = f"{name:16} {standing:5} robust ({standing / count:7.2%}) {outcome.passes:10,} passes"
    if outcome.seconds is not None:
        line += f" {outcome.seconds:7.1f} s"
    if peer is not None:
        missed = int((outcome.survivors & ~peer.survivors).sum())
        gained = int((~outcome.survivors & peer.survivors).sum())
        line += (
            f"  missed {missed}, gained {gained}, {peer.passes / outcome.passes:.0f}x fewer passes"
        )
        if peer.seconds and outcome.seconds:
            line += f", {peer.seconds / outcome.seconds:.0f}x less time"
    return line


def read_arguments() -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--model", required=True, help="such as file.py:function")
    shared.add_argument("--data", required=True, help="such as test.npz")
    shared.add_argument("--eps", required=True, type=Fraction)
    shared.add_argument("--norm", default="Linf", choices=["Linf", "L2", "L1"])
    shared.add_argument("--effort", default="default", choices=["quick", "default", "thorough"])
    shared.add_argument("--seeds", default=[0], nargs="+", type=int, help="of jostle's runs")
    shared.add_argument("--device", default="cpu")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(dest="mode", required=True)
    live = modes.add_parser("live", parents=[shared])
    live.add_argument("--start", default=0, type=int)
    live.add_argument("--count", default=100, type=int)
    live.add_argument("--record", type=Path, help="save AutoAttack's result here")
    modes.add_parser("recorded", parents=[shared]).add_argument("record", type=Path)
    return parser.parse_args()


def main() -> None:
    args = read_arguments()
    logging.disable()
    model, threat = load_model(args.model).model, {"eps": float(args.eps), "norm": args.norm}
    if args.mode == "recorded":
        rows, peer = read_record(args.record)
    else:
        rows, peer = slice(args.start, args.start + args.count), None
    samples = load_data(args.data)
    index = torch.arange(len(samples))[rows]
    x, y = samples.inputs(index).to(args.device), samples.labels[index].to(args.device)
    size = ""
    if isinstance(model, nn.Module):
        model.to(args.device).eval()
        size = f"{sum(p.numel() for p in model.parameters()):,} parameters, "
    print(f"{size}{len(y)} samples, {args.device}, {torch.get_num_threads()} threads")

    def run_peer(metered: nn.Module) -> Tensor:
        adversary = pyautoattack.AutoAttack(metered, seed=0, device=args.device, **threat)
        return adversary.run_standard_evaluation(x, y)[0]

    # Imports and PyTorch's first backward pass take a while, which neither tool should pay.
    jostle.evaluate(model, (x[:8], y[:8]), effort="quick", device=args.device, **threat)
    if peer is None:
        peer = measure(run_peer, model, x, y)
        if args.record:
            write_record(args.record, rows, peer)
    print(describe("AutoAttack", peer), flush=True)
    for seed in args.seeds:

        def run_ours(metered: nn.Module, seed: int = seed) -> Tensor:
            options = {"effort": args.effort, "seed": seed, "device": args.device}
            return jostle.evaluate(metered, (x, y), **threat, **options).adversarial

        print(describe(f"jostle, seed {seed}", measure(run_ours, model, x, y), peer), flush=True)


if __name__ == "__main__":
    main()
