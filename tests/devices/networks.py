import torch
from torch import nn


@torch.no_grad()
def convolutional_case(depth=2, contrast=64):
    """A network and 8-bit images. Its logits are small differences, so that rounding shows."""
    side = 2 + 2 * depth
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3))
        for _ in range(depth - 1):
            model.extend([nn.ReLU(), nn.Conv2d(8, 8, 3)])
        model.extend([nn.Flatten(), nn.Linear(32, 3)])
        for layer in model[:-2:2]:
            nn.init.kaiming_normal_(layer.weight)
        x = torch.randint(128 - contrast, 128 + contrast, (24, 3, side, side)) / 255
    model[-1].bias -= model(x).mean(0)
    return model.eval(), x, model(x).argmax(1)
