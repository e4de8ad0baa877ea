"""The bare model's share of a run's time, and the run's memory, on networks of full width.

    python -m benchmarks.costs.wide WRN-28-10 ViT-Ti --count 16 --max-passes 600

The weights are random. The labels are the model's own answers, and the radius is the median
distance to its linearised boundary, so that about half of the samples survive.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import interpolate

import jostle
from benchmarks.case import Case
from benchmarks.costs import peak_memory, share
from benchmarks.costs.networks import wide_resnet


def vit() -> nn.Module:
    return timm.create_model("vit_tiny_patch16_224", num_classes=10)


def shallow_wrn() -> nn.Module:
    return wide_resnet(10)


NETWORKS = {"WRN-28-10": (wide_resnet, 32), "WRN-10-10": (shallow_wrn, 32), "ViT-Ti": (vit, 224)}


def written(network: str, count: int, folder: Path) -> dict:
    """The arguments that name a case, whose weights and samples are put into `folder`."""
    torch.manual_seed(0)
    build, side = NETWORKS[network]
    model, x = build(), interpolate(torch.rand(count, 3, 4, 4), side, mode="bilinear")
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([x], model)
    best = model.eval()(x.requires_grad_()).topk(2)
    margins = best.values[:, 0] - best.values[:, 1]
    slopes = torch.autograd.grad(margins.sum(), x)[0].abs().flatten(1).sum(1)
    save_file(model.state_dict(), checkpoint := folder / "weights.safetensors")
    np.savez(data := folder / "data.npz", x=x.detach().numpy(), y=best.indices[:, 0].numpy())
    return {
        "model": f"benchmarks.costs.wide:{build.__name__}",
        "checkpoint": str(checkpoint),
        "data": str(data),
        "eps": float((margins.detach() / slopes).median()),
    }


def time_share(args: argparse.Namespace) -> None:
    case, results = Case.load(args), []
    options = case.threat | {"batch_size": args.batch_size, "max_passes": args.max_passes}

    def job(model: nn.Module) -> None:
        results.append(jostle.evaluate(model, (case.x, case.y), **options))

    share.report("evaluate", job, case, args)
    print(f"- {int(results[0].survivors.sum())} of {len(case.y)} survive at {case.eps:.2g}")


PARTS = {"share": time_share, "memory": peak_memory.run}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("networks", nargs="+", choices=NETWORKS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--count", default=16, type=int, help="how many samples, in one batch")
    parser.add_argument("--max-passes", type=int, help="end each evaluation there")
    parser.add_argument("--device", default="cpu", help="such as cuda")
    args = parser.parse_args()
    logging.disable()
    clock = "cpu" if args.device == "cpu" else "wall"
    fixed = {"norm": "Linf", "start": 0, "batch_size": args.count, "repeats": 1, "clock": clock}
    for network in args.networks:
        print(f"\n{network}:\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            case = written(network, args.count, Path(folder))
            for part in args.parts:
                PARTS[part](argparse.Namespace(**vars(args) | fixed | case))


if __name__ == "__main__":
    main()
