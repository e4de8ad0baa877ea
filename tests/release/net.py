"""The user's model file: a tiny ReLU network that counts its passes and can be interrupted."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

STORED = Path(__file__).with_name("stored")


class Net(nn.Sequential):
    def __init__(self, interrupt_if=None):
        super().__init__(nn.Flatten(), nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 4))
        self.calls, self.interrupt_if = 0, interrupt_if

    def forward(self, x):
        self.calls += 1
        if self.interrupt_if and self.interrupt_if(self.calls):
            raise KeyboardInterrupt
        return super().forward(x)


def load(interrupt_if=None, weights="net"):
    net = Net(interrupt_if)
    net.load_state_dict(load_file(STORED / f"{weights}.safetensors"))
    return net.eval()


def other():
    return load(weights="other")


def noisy():
    net = load()
    net.register_forward_hook(lambda _, __, logits: logits + 0.05 * torch.randn_like(logits))
    return net


def interrupted():
    return load(lambda calls: True)


def failing_disk():
    raise OSError("No space left on device")
