"""A model's modes, weights and buffers as they were found, so that they can be put back."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import chain, compress
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook


def in_training(model: object) -> bool:
    """A function has no mode, and neither has a frozen TorchScript module."""
    return isinstance(model, nn.Module) and getattr(model, "training", False)


class FoundState:
    """Modules are held weakly, so that one built inside `forward` is forgotten with that pass."""

    def __init__(self, to_eval: bool, copies: bool) -> None:
        """Without `copies`, the weights are trusted to stay, and only buffers are copied."""
        self._to_eval, self._copies = to_eval, copies
        self._modes: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()
        self._outermost: list[ref[nn.Module]] = []
        self._switched: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()
        self._tensors: list[tuple[nn.Module, str, Tensor, Tensor]] = []
        self._attributes: WeakKeyDictionary[nn.Module, dict[str, Any]] = WeakKeyDictionary()
        self._empty_buffers: list[tuple[nn.Module, str]] = []
        self._gradients: dict[Tensor, tuple[Tensor | None, bool]] = {}
        self._optimizers: dict[torch.optim.Optimizer, dict[str, Any]] = {}
        self._stand_ins: dict[Tensor, Tensor] = {}
        self._replaced: list[tuple[nn.Module, str, Tensor]] = []

    @property
    def modules(self) -> list[nn.Module]:
        """The outermost modules that hold the model's weights."""
        return [module for held in self._outermost if (module := held()) is not None]

    @property
    def was_training(self) -> bool:
        # An exported program says that it is training, and has no other mode.
        return any(was and not (self._to_eval and in_training(m)) for m, was in self._modes.items())

    def adopt(self, module: nn.Module) -> None:
        if module in self._modes:
            return
        self._outermost.append(ref(module))
        new = {part: in_training(part) for part in module.modules() if part not in self._modes}
        self._modes.update(new)
        for part in new:
            self._replace_inference_tensors(part)
        if self._to_eval and any(map(in_training, module.modules())):
            with suppress(NotImplementedError):
                module.eval()
                self._switched[module] = self._modes[module]
        for part in new:  # only now, since `eval` may move weights, as LoRA's merging does
            self._copy(part)

    @contextmanager
    def adopting_all_called(self) -> Iterator[None]:
        """Also catch the modules that a plain function calls."""
        on_leaving = [tensor for _, _, tensor, _ in self._tensors]
        known = len(on_leaving)

        def leave(module: nn.Module, *_: Any) -> None:
            if module in self.modules:
                on_leaving.extend(getattr(m, n) for m, n, _, _ in self._tensors[len(on_leaving) :])

        try:
            with (
                register_module_forward_pre_hook(lambda module, _: self.adopt(module)),
                register_module_forward_hook(leave, always_call=True),
            ):
                yield
        finally:
            # functional_call lends a module other tensors for one call. Those are not its state.
            pairs = list(zip(self._tensors, on_leaving, strict=False))[known:]
            self._tensors[known:] = [kept for kept, last in pairs if getattr(*kept[:2]) is last]

    @contextmanager
    def own_modes(self) -> Iterator[None]:
        """For a model that shares modules with another one, which is held in evaluation mode."""
        others = {module: in_training(module) for module in self._modes}
        _set_modes(dict(self._modes))
        try:
            yield
        finally:
            _set_modes(others)

    def freeze(self) -> None:
        for weight in chain.from_iterable(module.parameters() for module in self.modules):
            self._gradients.setdefault(weight, (weight.grad, weight.requires_grad))
            weight.requires_grad_(False)

    def reset(self) -> bool:
        """Undo what the model has done to its weights and buffers. Returns whether it had."""
        changed = False
        for module, name, tensor, _ in self._tensors:
            if getattr(module, name, None) is not tensor:
                setattr(module, name, tensor)
                changed = True
        for tensor, values in _differing([kept[2:] for kept in self._tensors]):
            # Through `data`, which leaves a graph that the caller holds valid.
            if tensor.shape == values.shape:
                tensor.data.copy_(values)
            else:
                tensor.data = values.clone()
            changed = True
        for module, name in self._empty_buffers:
            changed |= getattr(module, name, None) is not None
            setattr(module, name, None)
        if changed:
            self._reset_attributes()
        for optimizer, state in self._optimizers.items():
            optimizer.load_state_dict(deepcopy(state))
            optimizer.zero_grad()
        return changed

    def restore(self) -> None:
        self.reset()
        for weight, (gradient, wanted) in self._gradients.items():
            with torch.inference_mode(weight.is_inference()):  # else such a weight refuses
                weight.requires_grad_(wanted).grad = gradient
        for root, training in self._switched.items():
            root.train(training)
        _set_modes(dict(self._modes))
        for module, name, tensor in self._replaced:
            if getattr(module, name, None) is self._stand_ins[tensor]:  # else it was only lent
                setattr(module, name, tensor)

    def _replace_inference_tensors(self, module: nn.Module) -> None:
        """Swap in copies, since autograd can neither save nor change inference tensors."""
        for name, tensor in [*module._parameters.items(), *module._buffers.items()]:
            if tensor is None or nn.parameter.is_lazy(tensor) or not tensor.is_inference():
                continue
            if tensor not in self._stand_ins:  # tied weights stay tied
                with torch.inference_mode(False):
                    copy = tensor.detach().clone()
                    if isinstance(tensor, nn.Parameter):
                        copy = nn.Parameter(copy, tensor.requires_grad)
                self._stand_ins[tensor] = copy
            self._replaced.append((module, name, tensor))
            setattr(module, name, self._stand_ins[tensor])

    def _reset_attributes(self) -> None:
        """A flag or a counter may say that the change was made, as for a cache."""
        for module, attributes in self._attributes.items():
            for name in _plain_attributes(module).keys() - attributes.keys():
                delattr(module, name)
            vars(module).update(attributes)

    def _copy(self, module: nn.Module) -> None:
        if not isinstance(module, LazyModuleMixin):  # its first call is for good
            self._attributes[module] = _plain_attributes(module)
        self._empty_buffers += [(module, name) for name, b in module._buffers.items() if b is None]
        weights = module.named_parameters(recurse=False) if self._copies else ()
        for name, tensor in chain(weights, module.named_buffers(recurse=False)):
            if nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.layout != torch.strided:
                continue
            self._tensors.append((module, name, tensor, tensor.detach().clone()))
            if tensor.is_leaf and tensor.requires_grad:  # a backward pass would add to it
                self._gradients.setdefault(tensor, (tensor.grad, True))
                tensor.grad = None
        for value in vars(module).values():
            if self._copies and isinstance(value, torch.optim.Optimizer):  # it adapts at test time
                self._optimizers[value] = deepcopy(value.state_dict())


def _plain_attributes(module: nn.Module) -> dict[str, Any]:
    plain = (type(None), int, float, str, tuple, Tensor)
    return {k: v for k, v in vars(module).items() if isinstance(v, plain) and k != "training"}


def _set_modes(modes: dict[nn.Module, bool]) -> None:
    for module, training in modes.items():
        if in_training(module) != training:
            module.training = training


def _differing(pairs: list[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
    """The pairs whose tensors differ, for one wait on each device. NaN counts as equal to NaN."""
    unequal = [(one, other) for one, other in pairs if one.shape != other.shape]
    for device in {one.device for one, _ in pairs}:
        here = [(a, b) for a, b in pairs if a.device == device and a.shape == b.shape]
        flags = torch.stack([(a != b).any() for a, b in here]).tolist() if here else []
        unequal += compress(here, flags)
    return [pair for pair in unequal if not _same_with_nans(*pair)]


def _same_with_nans(tensor: Tensor, values: Tensor) -> bool:
    comparable = tensor.is_floating_point() and tensor.shape == values.shape
    return comparable and tensor.allclose(values, 0, 0, equal_nan=True)
