"""Models as people really have them. Each computes the same function as the plain network."""

from copy import deepcopy

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Around(nn.Module):
    def __init__(self, model, forward, **more):
        super().__init__()
        for name, value in more.items():
            setattr(self, name, value)
        self.model, self._forward = deepcopy(model), forward
        self.eval()

    def forward(self, x):
        return self._forward(self, x)


def keeps_its_output(model):
    kept = torch.zeros(1000, 10)
    return Around(model, lambda own, x: kept.detach_()[: len(x)].copy_(own.model(x)))


def takes_batches_of(size):
    def forward(own, x):
        return own.model(x.view(size, 1, 8, 8))

    return lambda model: Around(model, forward)


def needs_two_rows(model):
    def forward(own, x):
        return own.model(x) + 0 * own.norm(x.flatten(1)).sum()

    return Around(model, forward, norm=nn.BatchNorm1d(64, track_running_stats=False))


def observes(model):
    observer = torch.ao.quantization.PerChannelMinMaxObserver(ch_axis=1)
    return Around(model, lambda own, x: own.observer(own.model(x)), observer=observer)


def adapts(model):
    """It answers, and then takes a large step of entropy minimisation."""

    def forward(own, x):
        with torch.enable_grad():
            logits = own.model(x.detach())
            (-logits.softmax(1) * logits.log_softmax(1)).sum().backward()
        weights = {name: weight.detach().clone() for name, weight in own.model.named_parameters()}
        own.optimizer.step()
        own.seen = own.seen + len(x)
        return torch.func.functional_call(own.model, weights, x)

    wrapped = Around(model, forward)
    wrapped.register_buffer("seen", torch.zeros(()))
    wrapped.optimizer = torch.optim.Adam(wrapped.model.parameters(), 0.5)
    return wrapped


def recurrent(model):
    def forward(own, x):
        own.with_cudnn |= x.requires_grad and torch.backends.cudnn.enabled
        return own.model(x) + 0 * own.lstm(x[:, 0])[0][:, -1]

    return Around(model, forward, lstm=nn.LSTM(8, 10, batch_first=True), with_cudnn=False)


def starts_with_a_scalar(model):
    scale = nn.Parameter(torch.ones((), dtype=torch.float64))
    return Around(model, lambda own, x: own.model(x) * own.t.float(), t=scale)


def starts_with_a_matrix(dtype):
    def forward(own, x):
        return own.model(x) + own.zeros.float().sum()

    zeros = nn.Parameter(torch.zeros(2, 2, dtype=dtype))
    return lambda model: Around(model, forward, zeros=zeros)


def checkpoints_above(rows):
    def forward(own, x):
        return checkpoint(own.model, x, use_reentrant=True) if len(x) > rows else own.model(x)

    return lambda model: Around(model, forward)


def holds_an_inference_tensor(model):
    with torch.inference_mode():
        cache = {"scale": torch.ones(10)}
    return Around(model, lambda own, x: own.model(x) * own.cache["scale"], cache=cache)


AWKWARD = {  # name: (wrapper, batch size, the warnings that it deserves)
    "keeps its output": (keeps_its_output, 16, set()),
    "frozen": (lambda model: torch.jit.freeze(torch.jit.script(deepcopy(model))), 16, set()),
    "reentrant checkpoint": (
        lambda model: Around(model, lambda own, x: checkpoint(own.model, x, use_reentrant=True)),
        16,
        set(),
    ),
    "reentrant checkpoint above 8 rows": (checkpoints_above(8), 16, set()),
    "built in inference mode": (torch.inference_mode()(deepcopy), 16, set()),
    "holds an inference tensor": (holds_an_inference_tensor, 16, set()),
    "batches of 1": (takes_batches_of(1), 1, set()),
    "batches of 8": (takes_batches_of(8), 8, set()),
    "batches of 2 or more": (needs_two_rows, 19, set()),
    "float64 scalar": (starts_with_a_scalar, 16, set()),
    "float64 matrix": (starts_with_a_matrix(torch.float64), 16, set()),
    "builds a layer": (
        lambda model: Around(model, lambda own, x: nn.Identity()(own.model(x))),
        16,
        set(),
    ),
    "LSTM": (recurrent, 16, set()),
    "observer": (observes, 16, {"stateful-model"}),
    "adapts": (adapts, 16, {"stateful-model"}),
}
