"""Where the drop-in runs a model, by the original's rules."""

import torch
from torch import nn

from jostle.errors import InputError
from jostle.models.classifier import Model

Device = str | int | torch.device | None


def choose_device(model: Model, device: Device) -> torch.device | None:
    """None leaves the choice to `open_model`: where the weights are, or else the inputs."""
    if device is None:
        # A function does not say where it runs, and the original would assume CUDA.
        on_cuda = not isinstance(model, nn.Module) and torch.cuda.is_available()
        return torch.device("cuda") if on_cuda else None
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device must be such as 'cpu' or 'cuda:0': {error}") from None
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"device={device!r}, but PyTorch sees no CUDA device. Leave the argument out to run "
            "where the model is."
        )
    return chosen
