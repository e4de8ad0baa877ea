"""Runs that are killed, and runs on several ranks."""

import os
import subprocess
import sys

import pytest
import torch

import jostle

FLAGS = ["--radii", "16/255", "--batch-size", "32"]


def launch(arguments, out, ranks=1, kill_at=""):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    launcher = [*torchrun, "--nproc-per-node", str(ranks)] if ranks > 1 else []
    return subprocess.run(
        [sys.executable, *launcher, "-m", "jostle", *arguments, *FLAGS, "--out", out],
        env=os.environ | {"KILL_AT": kill_at, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )


@pytest.fixture(scope="module")
def expected(digits):
    model, x, y = digits
    return jostle.evaluate(model, (x, y), eps=32 / 255, radii=[16 / 255])


def test_a_killed_run_goes_on_with_another_number_of_ranks(arguments, expected, tmp_path):
    earlier = {}
    for ranks, killed in ((2, "1:30"), (1, "0:90")):
        assert launch(arguments, tmp_path, ranks, kill_at=killed).returncode != 0
        stored = {path: path.read_bytes() for path in tmp_path.glob("segments/*.safetensors")}
        assert len(stored) > max(1, len(earlier))
        earlier = stored | earlier
    done = launch(arguments, tmp_path, ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("upper bound") == 1
    result = jostle.load_result(tmp_path)
    assert (result.verdicts, result.curve) == (expected.verdicts, expected.curve)
    assert all(path.read_bytes() == content for path, content in earlier.items())
    for rows, examples in result.examples():
        torch.testing.assert_close(examples, expected.adversarial[rows], atol=1e-3, rtol=0)
