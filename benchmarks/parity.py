"""Compare the drop-in with pyautoattack, attack by attack: survivors and time, over several seeds.

python benchmarks/parity.py --model nets.py:load --data test.npz --norm L2 --eps 0.5
"""

import argparse
import logging
import time
import warnings
from fractions import Fraction

import pyautoattack
import torch

from jostle.compat import AutoAttack
from jostle.data.loading import load_data
from jostle.loading import load_model

TOOLS = {"jostle": AutoAttack, "pyautoattack": pyautoattack.AutoAttack}
STANDARD = ["apgd-ce", "apgd-t", "fab-t", "square"]


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, help="such as file.py:function")
    parser.add_argument("--data", required=True, help="such as test.npz")
    parser.add_argument("--norm", default="Linf", choices=["Linf", "L2", "L1"])
    parser.add_argument("--eps", default="8/255", type=Fraction)
    parser.add_argument("--count", default=100, type=int, help="use the first COUNT samples")
    parser.add_argument(
        "--attacks",
        default=STANDARD,
        nargs="+",
        choices=[*STANDARD, "apgd-dlr", "fab"],
        help="each runs alone, with the standard version's settings",
    )
    parser.add_argument("--seeds", default=[0, 1, 2], nargs="+", type=int)
    parser.add_argument("--device", default="cpu")
    return parser.parse_args()


def measure(tool, attack, seed, model, x, y, args) -> tuple[int, float]:
    """Survivors and seconds. Both tools get the very same calls."""
    adversary = tool(model, norm=args.norm, eps=float(args.eps), seed=seed, device=args.device)
    adversary.attacks_to_run, adversary.verbose = [attack], False
    began = time.process_time()
    examples, _ = adversary.run_standard_evaluation(x, y, batch_size=250)
    seconds = time.process_time() - began
    return round(adversary.clean_accuracy(examples, y) * len(y)), seconds


def main() -> None:
    args = read_arguments()
    logging.disable()
    warnings.filterwarnings("ignore", "AutoAttack")
    model = load_model(args.model).model
    if isinstance(model, torch.nn.Module):
        model.to(args.device).eval()
    samples = load_data(args.data)
    rows = torch.arange(min(args.count, len(samples)))
    x, y = samples.inputs(rows), samples.labels[rows]
    clean = AutoAttack(model, device=args.device, verbose=False).clean_accuracy(x, y)

    print(f"{round(clean * len(y))} of {len(y)} correct, {torch.get_num_threads()} threads\n")
    print(
        "| norm | attack | survivors: jostle | pyautoattack | CPU seconds: jostle | pyautoattack |"
    )
    print("|---|---|---|---|---|---|")
    for attack in args.attacks:
        results = {name: [] for name in TOOLS}
        for seed in args.seeds:  # the tools alternate, so that a busy spell slows both
            for name, tool in TOOLS.items():
                results[name].append(measure(tool, attack, seed, model, x, y, args))
        survivors = [", ".join(str(count) for count, _ in runs) for runs in results.values()]
        seconds = [f"{sum(s for _, s in runs) / len(runs):.1f}" for runs in results.values()]
        print("|", " | ".join([args.norm, attack, *survivors, *seconds]), "|", flush=True)


if __name__ == "__main__":
    main()
