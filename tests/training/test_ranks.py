import os
import subprocess
import sys
from pathlib import Path

from torch.distributed import TCPStore


def test_two_gloo_ranks(tmp_path):
    # As under torchrun, the ranks meet at a store that outlives them, on a port that was free.
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    as_by_torchrun = {
        "TORCHELASTIC_RUN_ID": "test",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("two_ranks.py"), tmp_path],
        env=os.environ | as_by_torchrun,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
