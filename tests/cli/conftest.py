import numpy as np
import pytest
from safetensors.torch import save_file

MODEL_FILE = """
import os, signal
from torch import nn

class Net(nn.Sequential):
    calls = 0

    def forward(self, x):
        Net.calls += 1
        if f"{os.environ.get('RANK', 0)}:{Net.calls}" == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)

def load():
    print("chatter from the user's code")
    return Net(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).eval()
"""


@pytest.fixture(scope="session")
def project(digits, tmp_path_factory):
    """A user's folder, with a model that can kill its own process on a given rank and call."""
    model, x, y = digits
    folder = tmp_path_factory.mktemp("project")
    (folder / "net.py").write_text(MODEL_FILE)
    save_file(model.state_dict(), folder / "net.safetensors")
    images = (x * 255).round().byte().permute(0, 2, 3, 1)
    np.savez(folder / "digits.npz", x=images.numpy(), y=y.numpy())
    return folder


@pytest.fixture(scope="session")
def arguments(project):
    return [
        *("evaluate", "--model", f"{project}/net.py:load", "--eps", "32/255"),
        *("--checkpoint", f"{project}/net.safetensors", "--data", f"{project}/digits.npz"),
    ]
