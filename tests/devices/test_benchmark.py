import os
import subprocess
import sys
from pathlib import Path

from benchmarks import gpu


def test_the_gpu_script_prints_its_table_on_a_cpu():
    ways, script = ["jostle", "autoattack"], Path(__file__).parents[2] / "scripts" / "gpu"
    command = [script, "--device", "cpu", "--tiny", "--ways", *ways]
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
