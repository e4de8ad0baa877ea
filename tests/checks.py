"""Checks on results that use nothing from jostle, and helpers for the tests that get them."""

import traceback

import torch

from jostle.data.samples import Tensors
from jostle.evaluation.request import Request
from jostle.evaluation.session import run_evaluation
from jostle.threat import Threat

ORDER = {"Linf": torch.inf, "L2": 2, "L1": 1}


def distances(x, other, norm="Linf"):
    return (other.double() - x.double()).flatten(1).norm(p=ORDER[norm], dim=1)


def assert_backed(result, model, x, y, eps, norm="Linf", bounds=(0, 1)):
    """A recount of the examples gives the result's verdicts, and all of them are allowed."""
    adversarial = result.adversarial
    broken = torch.tensor([verdict == "broken" for verdict in result.verdicts])
    assert (adversarial.shape, adversarial.dtype) == (x.shape, x.dtype)
    assert adversarial[~broken].equal(x[~broken])
    assert (distances(x, adversarial, norm) <= eps).all()
    assert bounds[0] <= float(adversarial.min())
    assert float(adversarial.max()) <= bounds[1]
    assert (model(adversarial).argmax(1) == y).equal(result.survivors)


def evaluate_with(planner, model, data, eps, **options):
    """`jostle.evaluate` with another plan."""
    request = Request(threat=Threat.build(data[0].shape, eps), planner=planner, **options)
    return run_evaluation(model, Tensors(*data), request)


def codes(result):
    return {warning.code for warning in result.warnings} - {"thin-margins"}


def inspecting():
    """Whether the model is being called for the trials that precede every attack."""
    return any(frame.f_code.co_name == "open_model" for frame, _ in traceback.walk_stack(None))


class Counting(torch.nn.Module):
    """Notes the size of each batch that goes forward, or backward in an attack."""

    def __init__(self, model):
        super().__init__()
        self.model, self.forwards, self.backwards = model, [], []
        self.eval()

    def forward(self, x):
        logits = self.model(x)
        self.forwards.append(len(x))
        if logits.requires_grad and not inspecting():
            logits.register_hook(lambda gradient: self.backwards.append(len(gradient)))
        return logits
