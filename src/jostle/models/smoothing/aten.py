"""What is assumed of PyTorch's operators. All use of its private API is here.

None of it is touched on import, so a PyTorch that has changed it costs only the smoothing.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from traceback import walk_stack
from typing import Any

import torch
from torch import Tag, Tensor
from torch.backends import mha

_UNTAGGED = {
    "hardswish",
    "leaky_relu",  # in PyTorch 2.10
    "log_sigmoid_forward",
    "_prelu_kernel",
    "floor_divide",
    "_to_copy",
    "copy",
}


@dataclass(frozen=True)
class Op:
    name: str
    """Without the underscore of an in-place form."""
    run: Callable[..., Any]
    pure: Callable[..., Any]
    """The form that leaves its first argument alone."""
    repeatable: bool
    """Whether `pure` changes nothing, not even the state of a random generator."""
    in_place: bool
    pointwise: bool
    view: bool


Handler = Callable[[Op, tuple[Any, ...], dict[str, Any]], Any]


@cache
def describe(func: Any) -> Op:
    writes = [bool(arg.alias_info and arg.alias_info.is_write) for arg in func._schema.arguments]
    name, in_place = func.overloadpacket.__name__, any(writes[:1])
    name = name.removesuffix("_") if in_place else name
    family: Any = getattr(torch.ops.aten, name, None) if func.namespace == "aten" else None
    forms = [getattr(family, form) for form in family.overloads()] if family else []
    arguments = [argument.name for argument in func._schema.arguments]
    is_attention = "compute_log_sumexp" in arguments
    return Op(
        name,
        run=partial(_attend, func, arguments.index("compute_log_sumexp")) if is_attention else func,
        pure=family if in_place else func,
        repeatable=bool(forms)
        and not any(writes[1:])
        and Tag.nondeterministic_seeded not in func.tags,
        in_place=in_place,
        # Some forms lack the tag. `max(x)` shares its name with the pointwise `max(x, y)`.
        pointwise=name in _UNTAGGED
        or (name not in ("max", "min") and any(Tag.pointwise in form.tags for form in forms)),
        view=func.is_view or Tag.inplace_view in func.tags,
    )


def _attend(func: Any, flag: int, *args: Any, **kwargs: Any) -> Any:
    """Under `no_grad`, CUDA's fused attention is told to leave out what its backward pass needs."""
    return func(*args[:flag], True, *args[flag + 1 :], **kwargs)


def intercepting(handle: Handler) -> AbstractContextManager[Any]:
    """Hands over each operation below autograd, where all kinds of model look alike."""
    mode: AbstractContextManager[Any] = _interceptor()(handle)
    return mode


@cache
def _interceptor() -> Any:
    mode: Any = import_module("torch.utils._python_dispatch").TorchDispatchMode
    composite = torch._C.DispatchKey.CompositeImplicitAutograd

    class Interceptor(mode):  # type: ignore[misc]
        def __init__(self, handle: Handler) -> None:
            super().__init__()
            self.handle = handle

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if torch.is_inference_mode_enabled() and func.has_kernel_for_dispatch_key(composite):
                with self:  # autograd would have taken this one apart
                    return func._op_dk(composite, *args, **(kwargs or {}))
            return self.handle(describe(func), args, kwargs or {})

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # that would import it, which takes seconds; `unfused` keeps it away

    return Interceptor


@contextmanager
def unfused() -> Iterator[None]:
    """Fused kernels would hide their operations, and a transformer's has no backward pass."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        yield


def recording() -> torch.inference_mode:
    """Switches autograd back on inside `handle`, which `enable_grad` alone does not."""
    return torch.inference_mode(False)


def in_reentrant_checkpoint() -> bool:
    """It turns gradients off without cutting them, and only the call stack tells it apart."""
    names = (frame.f_code.co_qualname for frame, _ in walk_stack(sys._getframe()))
    return "CheckpointFunction.forward" in names


def values(tensor: Tensor) -> Tensor:
    """Detached, and fit to be saved for a backward pass."""
    return tensor.clone() if tensor.is_inference() else tensor.data


def tensors_in(args: tuple[Any, ...]) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, args)
    return found


def map_tensors(change: Callable[[Tensor], Any], arg: Any) -> Any:
    kind = type(arg)
    if kind is list or kind is tuple:
        return [item if type(item) is int else map_tensors(change, item) for item in arg]
    return change(arg) if isinstance(arg, Tensor) else arg
