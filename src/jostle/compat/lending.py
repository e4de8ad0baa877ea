"""Use a model in the mode that it came in, as AutoAttack does, but leave no trace on it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from jostle.errors import InputError
from jostle.models.borrowing import isolated, seed_model_noise
from jostle.models.classifier import Classifier, Model, borrow

Device = str | int | torch.device | None


def choose_device(model: Model, device: Device) -> torch.device | None:
    """None leaves the choice to `borrow`: where the weights are, or else the inputs."""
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


@contextmanager
def lend(model: Model, x: Tensor, device: Device, seed: int) -> Iterator[Classifier]:
    # `borrow` is left at once, because it holds the model in evaluation mode.
    with borrow(model, x[:2], choose_device(model, device), seed) as classifier:
        pass
    if classifier.was_training:
        classifier.company = x[:2].clone()
    keeping = _keeping_buffers() if classifier.was_training else nullcontext()
    with isolated(classifier.device), keeping:
        seed_model_noise(classifier.device, seed)
        yield classifier


def logits_of(classifier: Classifier, x: Tensor, batch_size: int) -> Tensor:
    return torch.cat([classifier(batch).cpu() for batch in x.split(batch_size)])


@contextmanager
def _keeping_buffers() -> Iterator[None]:
    """Undo what training mode does to running statistics."""
    saved: dict[nn.Module, dict[str, Tensor]] = {}

    def before(module: nn.Module, _: Any) -> None:
        if module not in saved:
            saved[module] = {name: b.clone() for name, b in module.named_buffers(recurse=False)}

    try:
        with register_module_forward_pre_hook(before):
            yield
    finally:
        for module, buffers in saved.items():
            for name, values in buffers.items():
                module.get_buffer(name).copy_(values)
