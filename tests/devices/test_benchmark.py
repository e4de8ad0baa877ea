import sys

import pytest

from benchmarks import gpu


@pytest.mark.filterwarnings("ignore:.*stale-schedule")
def test_the_gpu_benchmark_prints_its_table_on_a_cpu(monkeypatch, capsys):
    ways = ["jostle", "autoattack"]
    monkeypatch.setattr(sys, "argv", ["", "--device", "cpu", "--tiny", "--ways", *ways])
    gpu.main()
    lines = [line.strip("|").split("|") for line in capsys.readouterr().out.splitlines()]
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
