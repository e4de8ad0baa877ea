"""The cost of a default evaluation for sets of several sizes, as a Markdown table.

python -m benchmarks.scale --model nets.py:load --data test.npz --eps 8/255 --sizes 1000 10000
"""

import argparse
import logging
import time

import jostle
from benchmarks.case import Case, add_case_arguments


def measure(case: Case, batch_size: int | None, apgd: bool) -> dict[str, str]:
    began = time.process_time()
    result = jostle.evaluate(case.model, (case.x, case.y), batch_size=batch_size, **case.threat)
    seconds = time.process_time() - began
    passes, standing = (
        result.forward_passes + result.backward_passes,
        case.survivors(result.adversarial),
    )
    row = {
        "samples": f"{result.count:,}",
        "survivors": f"{int(standing.sum()):,}",
        "passes": f"{passes:,}",
        "passes a sample": f"{passes / result.count:.1f}",
        "model calls": f"{result.model_calls:,}",
        "CPU seconds": f"{seconds:.0f}",
    }
    if apgd:
        adversary = jostle.AutoAttack(
            case.model, seed=0, verbose=False, device=case.x.device, **case.threat
        )
        adversary.attacks_to_run, examples = ["apgd-ce", "apgd-t"], result.adversarial
        examples[standing] = adversary.run_standard_evaluation(
            case.x[standing], case.y[standing], bs=128
        )
        row["left by APGD-CE and APGD-T"] = f"{int(case.survivors(examples).sum()):,}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_case_arguments(parser, count=10_000)
    parser.add_argument("--sizes", nargs="+", type=int, required=True, help="the first so many")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--apgd", action="store_true", help="then attack the survivors with APGD")
    args = parser.parse_args()
    logging.disable()
    case = Case.load(args)
    for number, size in enumerate(args.sizes):
        row = {"model": f"`{args.model.rpartition(':')[2]}`"}
        row |= measure(case.first(size), args.batch_size, args.apgd)
        if not number:
            print(f"| {' | '.join(row)} |\n|---|{'--:|' * (len(row) - 1)}")
        print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
