"""Runs that are killed, and runs on several ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

import jostle
from tests.cli.running import run

FLAGS = ["--radii", "16/255", "--batch-size", "32", "--limit", "100"]
TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
# Forked ranks share torchrun's import of PyTorch, which takes longer than their work.
FORKED = ["--start-method", "fork", "--run-path", Path(jostle.__file__).with_name("__main__.py")]


def on_two_ranks(program, words, kill_at=""):
    return subprocess.run(
        [sys.executable, *TORCHRUN.split(), *program, *words],
        env=os.environ | {"KILL_AT": kill_at, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )


def segments(folder):
    return {path: path.read_bytes() for path in folder.glob("segments/*.safetensors")}


def test_a_killed_run_goes_on_with_another_number_of_ranks(arguments, digits, tmp_path):
    model, x, y = digits
    expected = jostle.evaluate(model, (x[:100], y[:100]), eps=32 / 255, radii=[16 / 255])
    words = [*arguments, *FLAGS, "--out", tmp_path]
    # torchrun reports either the killed rank or the one that lost it, whichever it notices first.
    assert on_two_ranks(FORKED, words, kill_at="1:30").returncode
    assert not (tmp_path / "result.json").exists()
    first = segments(tmp_path)
    assert not json.loads(run(*words, "--max-passes", 3000, "--json").stdout)["complete"]
    earlier = segments(tmp_path) | first
    assert len(earlier) > len(first) > 1
    done = on_two_ranks(["-m", "jostle"], words)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("upper bound") == 1
    result = jostle.load_result(tmp_path)
    assert (result.verdicts, result.curve) == (expected.verdicts, expected.curve)
    assert all(path.read_bytes() == content for path, content in earlier.items())
    for rows, examples in result.examples():
        torch.testing.assert_close(examples, expected.adversarial[rows], atol=1e-3, rtol=0)
