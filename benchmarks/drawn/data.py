"""Data that needs no download: scikit-learn's digits, as they are or distorted, and clusters."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor

from benchmarks.drawn.draw import Draw

Data = tuple[Tensor, Tensor]

TEST_SIZE, TRAINING_SIZE = 300, 4000


def make_data(draw: Draw) -> tuple[Data, Data]:
    """The training and the test set, as one-channel images. It uses PyTorch's generator."""
    if draw.data == "clusters":
        x, y = _clusters(draw.features, draw.classes)
        return (x[TEST_SIZE:], y[TEST_SIZE:]), (x[:TEST_SIZE], y[:TEST_SIZE])
    images, digits = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(images))
    x = images[order].float().view(-1, 1, 8, 8) / 16
    y = torch.randperm(10)[digits[order]] % draw.classes
    training, test = (x[TEST_SIZE:], y[TEST_SIZE:]), (x[:TEST_SIZE], y[:TEST_SIZE])
    if draw.data == "digits":
        return training, test
    rows = torch.arange(TRAINING_SIZE) % len(training[1])
    return (_distorted(training[0][rows]), training[1][rows]), (_distorted(test[0]), test[1])


def _distorted(x: Tensor) -> Tensor:
    """16 × 16, with a black margin and sharp strokes, much like MNIST."""
    affine = 1.3 * torch.eye(2, 3) + 0.1 * torch.randn(len(x), 2, 3)
    grid = F.affine_grid(affine, [len(x), 1, 16, 16], align_corners=False)
    return (2 * F.grid_sample(x, grid, align_corners=False) - 0.4).clamp(0, 1)


def _clusters(features: int, classes: int) -> Data:
    """Three Gaussians for each class in up to eight dimensions, mapped into the unit box."""
    hidden, count = min(features, 8), TEST_SIZE + TRAINING_SIZE
    cluster = torch.randint(3 * classes, (count,))
    points = torch.randn(3 * classes, hidden)[cluster] + 0.05 * hidden * torch.randn(count, hidden)
    mixing = torch.nn.init.orthogonal_(torch.empty(hidden, features)) * (features / hidden) ** 0.5
    x = (points @ mixing + 0.05 * torch.randn(count, features)).sigmoid()
    return x.view(count, 1, 2 if features < 16 else 4, -1), cluster % classes
