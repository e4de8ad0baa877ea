import os
import subprocess
import sys
from pathlib import Path


def test_two_gloo_ranks(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    script = Path(__file__).with_name("two_ranks.py")
    done = subprocess.run(
        [sys.executable, *torchrun, "--nproc-per-node", "2", script, tmp_path],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
