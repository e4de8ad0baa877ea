"""GPUs played by the CPU: tensors say that they are on one, and obey its rules."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
import torch._dynamo  # now, since it would keep the stand-ins that it found in torch.cuda
from torch import Tensor
from torch.overrides import TorchFunctionMode

from jostle.attacks.square_windows import windows_for

CPU = torch.device("cpu")
_ANY_DEVICES = {"copy_", "expand_as", "view_as", "backward", "_has_compatible_shallow_copy_type"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_"}


def place(tensor):
    return getattr(tensor.untyped_storage(), "emulated_device", CPU)


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


class Emulator(TorchFunctionMode):
    """Two CUDA devices with TF32, and an "mps" without float64.

    Tensors on different devices do not mix. With `jitter`, a convolution's sums are off by that
    share, differently each time, as when a kernel adds in any order.
    """

    def __init__(self, jitter=0.0):
        super().__init__()
        self.current, self.jitter, self._luck = 0, jitter, torch.Generator().manual_seed(0)
        self.free_bytes = 16 << 30

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name == "__set__" or name in _ANY_DEVICES:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._move(args[0], *([name] if name != "to" else args[1:]), **kwargs)
        if name == "grad":
            found = func(*args, **kwargs)
            return tuple(map(_marked, found, map(place, tensors_in(args[1]))))
        if name == "pin_memory":
            return args[0].clone()
        if name == "_parse_to":
            return func(*args, **kwargs)
        if kwargs.get("device") is not None:
            device, kwargs["device"] = self._named(kwargs["device"]), CPU
        else:
            device = self._common_device(name, args, kwargs)
        if device == CPU:
            return func(*args, **kwargs)
        if name == "numpy":
            raise TypeError(f"can't convert {device} device type tensor to numpy.")
        if name == "median" and len(args) > 1 and torch.get_deterministic_debug_mode():
            raise RuntimeError("median CUDA with indices output is not deterministic")
        if name == "conv2d" and device.type == "cuda":
            return _marked(self._convolve(*args, **kwargs), device)
        return _marked(func(*args, **kwargs), device)

    def _attribute(self, getter, tensor):
        name, device = getter.__self__.__name__, place(tensor)
        if name == "device":
            return device
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{device.type}"
        return _marked(getter(tensor), device)

    def _named(self, name):
        device = torch.device(name)
        if device == CPU or device.index is not None:
            return device
        return torch.device(device.type, self.current if device.type == "cuda" else 0)

    def _move(self, tensor, *wishes, **kwargs):
        device, dtype = place(tensor), tensor.dtype
        for wish in (*wishes, kwargs.pop("device", None), kwargs.pop("dtype", None)):
            if isinstance(wish, Tensor):
                device, dtype = place(wish), wish.dtype
            elif isinstance(wish, str | torch.device):
                device = self._named(wish)
            elif isinstance(wish, torch.dtype):
                dtype = wish
        kwargs["copy"] = kwargs.get("copy") or device != place(tensor)
        return _marked(tensor.to(dtype, **kwargs), device)

    def _common_device(self, name, args, kwargs):
        operands = tensors_in([*args, *kwargs.values()])
        if name in _INDEXING:  # an index on the host is sent along, and a slice takes a copy
            indices = tensors_in(args[1])
            values = tensors_in(args[2:]) if indices else []
            operands = [args[0], *(index for index in indices if place(index) != CPU), *values]
        devices = {device for t in operands if (device := place(t)) != CPU or t.ndim}
        if len(devices) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device: {name}, {devices}")
        return devices.pop() if devices else CPU

    def _convolve(self, x, weight, *rest, **options):
        if x.dtype == torch.float32 and torch.backends.cudnn.allow_tf32:
            x, weight = x + _rounding_error(x), weight + _rounding_error(weight)
        sums = torch.conv2d(x, weight, *rest, **options)
        if not self.jitter:
            return sums
        return sums * (1 + self.jitter * torch.randn(sums.shape, generator=self._luck))


def _rounding_error(values):
    """To 10 bits. Out of sight of dispatch modes, as what a kernel does inside is."""
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        bits = values.contiguous().view(torch.int32)
        return ((bits + 0x1000) & ~0x1FFF).view(torch.float32) - values


def _marked(result, device):
    for tensor in tensors_in(result) if device != CPU else ():
        if device.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        tensor.untyped_storage().emulated_device = device
    return result


@contextmanager
def emulated(jitter=0.0):
    emulator, generator = Emulator(jitter), torch.Generator

    def set_device(device):
        emulator.current = torch.device(device).index

    @contextmanager
    def on_device(device):
        before = emulator.current
        set_device(device)
        try:
            yield
        finally:
            emulator.current = before

    with pytest.MonkeyPatch.context() as patch:
        for name, function in {
            "device_count": lambda: 2,
            "current_device": lambda: emulator.current,
            "set_device": set_device,
            "device": on_device,
            "get_device_capability": lambda device: (9, 0),
            "mem_get_info": lambda device: (emulator.free_bytes, emulator.free_bytes),
            "memory_reserved": lambda device: 0,
            "memory_allocated": lambda device: 0,
            "current_stream": lambda device: None,
            "Event": lambda: SimpleNamespace(record=lambda stream: None, query=lambda: True),
        }.items():
            patch.setattr(torch.cuda, name, function)
        for module in (torch.cuda, torch.mps):  # all draws come from the CPU's generator
            patch.setattr(module, "get_rng_state", lambda device=None: torch.zeros(1))
            patch.setattr(module, "set_rng_state", lambda state, device=None: None)
        patch.setattr(torch, "Generator", lambda device=None: generator())
        try:
            with emulator:
                yield emulator
        finally:
            windows_for.cache_clear()  # a real GPU could be asked for them next
