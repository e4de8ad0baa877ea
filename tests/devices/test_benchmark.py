import os
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks import gpu
from benchmarks.costs.networks import wide_resnet


def test_the_gpu_script_prints_its_table_on_a_cpu():
    ways, script = (
        ["jostle", "original", "autoattack"],
        Path(__file__).parents[2] / "scripts" / "gpu",
    )
    command = [script, "--device", "cpu", "--tiny", "--networks", "WRN-SiLU", "--ways", *ways]
    settings = {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output(command, env=os.environ | settings, encoding="utf-8")
    lines = [line.strip("|").split("|") for line in printed.splitlines()]
    headings, _, *rows = ([cell.strip() for cell in line] for line in lines if len(line) > 1)
    assert [row[0] for row in rows] == ways
    for row in (dict(zip(headings, row, strict=True)) for row in rows):
        held, examples = row["hold in float32"].split(" of ")
        assert int(held) == int(examples) > 0
        assert int(row["passes"].replace(",", "")) > gpu.TINY.samples


def test_the_network_is_a_resnet_18():
    """torchvision's has 11,689,512 weights, with a first kernel of 7 × 7 and 1000 classes."""
    expected = 11_689_512 - 64 * 3 * (7 * 7 - 3 * 3) - 513 * (1000 - 10)
    assert sum(weight.numel() for weight in gpu.resnet18(gpu.FULL.width).parameters()) == expected


def test_the_wide_resnet_has_the_published_size():
    """Zagoruyko and Komodakis give 36.5 million weights for the WRN-28-10."""
    with torch.device("meta"):
        weights = sum(weight.numel() for weight in wide_resnet().parameters())
    assert round(weights, -5) == 36_500_000


def test_the_vit_gets_a_table_too():
    lines = list(gpu.report("ViT", torch.device("cpu"), gpu.TINY, ["jostle"]))
    assert "ViT" in lines[0]
    assert lines[3].startswith("| jostle |")
