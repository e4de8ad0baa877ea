"""Follow a forward pass, and give each tensor that depends on the input a shadow."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from jostle.models.smoothing import aten
from jostle.models.smoothing.aten import Op
from jostle.models.smoothing.curves import Curve
from jostle.models.smoothing.rules import Call, origin_of
from jostle.models.smoothing.secants import Widths
from jostle.models.smoothing.shadows import Choice, Past, Shadow, Shadows

_BY_RANK = {"topk", "kthvalue", "sort", "median", "max", "min", "amax", "amin"}

Forward = Callable[[Tensor], Tensor]


def traced(
    forward: Forward, x: Tensor, widths: Widths, through_detach: bool
) -> tuple[Tensor, Tensor, Past]:
    """One forward pass: the logits, the leaf to differentiate them by, and what lies between.

    The values are the model's own, and the gradient is smoothed. The logits may require none.
    """
    shadows = Shadows(widths)
    tracer = _Tracer(shadows, through_detach)
    with aten.recording(), aten.unfused(), closing(shadows):
        leaf = x.detach().clone().requires_grad_()
        # The model's own graph shows where it cuts gradients, and keeps it off kernels that have
        # no backward pass.
        x = leaf.detach().requires_grad_().clone()
        shadows.write(x, Shadow(leaf.clone(), Past.NOTHING, differentiable=True))
        with aten.intercepting(tracer.handle):
            logits = forward(x)
        followed, past, _ = tracer.follow([logits], grad_enabled=True)
        return shadows.node(logits) if followed else logits.detach(), leaf, past


class _Tracer:
    def __init__(self, shadows: Shadows, through_detach: bool) -> None:
        self._shadows, self._through_detach = shadows, through_detach

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.view:
            return op.run(*args, **kwargs)
        shadows, grad_enabled = self._shadows, torch.is_grad_enabled()
        operands, past, differentiable = self.follow(aten.tensors_in(args), grad_enabled)
        if not operands:
            return self._run(op, args, kwargs)
        with aten.recording(), saved_tensors_hooks(shadows.keep, lambda kept: kept):
            call = Call(op, args, kwargs, operands, shadows)
            if (origins := origin_of(call)) is None:  # one call gives both values and nodes
                origins = op.run(*call.on_nodes(), **kwargs)
                result = aten.map_tensors(lambda node: node.data, origins)
            else:
                with torch.no_grad():
                    result = self._run(op, args, kwargs)
            past |= call.adds
            for tensor, origin in zip(_listed(result), _listed(origins), strict=False):
                # A result that has a shadow already is a view in disguise.
                if op.in_place or (_leads_back(origin) and not shadows.find(tensor)):
                    smooth = differentiable and tensor.is_floating_point()
                    shadow = Shadow(origin, past, smooth, by_rank=op.name in _BY_RANK)
                    shadows.write(tensor, shadow, op.in_place)
            shadows.drain()
        return result

    def _run(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for target in aten.tensors_in(args[:1] if op.in_place else (kwargs.get("out"),)):
            self._shadows.before_write(target)
        return op.run(*args, **kwargs)

    def follow(self, tensors: list[Tensor], grad_enabled: bool) -> tuple[list[Tensor], Past, bool]:
        """The tensors to follow, their past, and whether any is differentiable."""
        followed, past, differentiable = [], Past.NOTHING, False
        for tensor in tensors:
            if (shadow := self._shadows.find(tensor)) is None:
                continue
            recorded = tensor.requires_grad if grad_enabled else aten.in_reentrant_checkpoint()
            if shadow.differentiable and not recorded:
                if not self._through_detach:
                    continue
                past |= Past.CUT
            followed.append(tensor)
            past |= shadow.past
            differentiable |= shadow.differentiable
        return followed, past, differentiable


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def _leads_back(origin: Any) -> bool:
    if isinstance(origin, Tensor):
        return origin.requires_grad
    return isinstance(origin, Curve | Choice)
