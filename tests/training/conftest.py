import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

MODEL_FILE = """
import os, signal
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        if self.training and str(int(self[2].num_batches_tracked)) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)

def build():
    print("chatter from the user's code")
    hidden = nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1)
    return Net(nn.Flatten(), *hidden, nn.Linear(32, 10))
"""


@pytest.fixture(scope="session")
def pixels():
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images * 255 / 16).round().byte().view(-1, 1, 8, 8), torch.tensor(labels)


@pytest.fixture(scope="session")
def workshop(pixels, tmp_path_factory):
    """A user's folder, with a model that can kill its own process at a given step."""
    folder, (x, y) = tmp_path_factory.mktemp("workshop"), pixels
    (folder / "net.py").write_text(MODEL_FILE)
    np.savez(folder / "train.npz", x=x[:600].numpy(), y=y[:600].numpy())
    np.savez(folder / "test.npz", x=x[600:640].numpy(), y=y[600:640].numpy())
    return folder
