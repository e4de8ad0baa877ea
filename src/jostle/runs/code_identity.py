"""Tell one of a user's attacks from another, from one process to the next."""

from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from jostle.runs.fingerprints import fingerprint

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_DEPTH = 8


def describe(value: Any, depth: int = _DEPTH) -> Any:
    """Its code and settings as nested lists. Anything opaque is known by its type alone."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, Tensor):
        return fingerprint([value])
    kind = value if isinstance(value, type) else type(value)
    parts = _parts(value) if depth else []
    return [kind.__qualname__, *(describe(part, depth - 1) for part in parts)]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_referred_to(value)]
    if isinstance(value, type):
        own = not value.__module__.startswith("jostle.")  # a release's code is in its version
        return [member for member in vars(value).values() if own and type(member) is FunctionType]
    attributes = getattr(value, "__dict__", {}).items()
    hidden = "_" if isinstance(value, nn.Module) else "__"
    return [type(value), *(part for name, part in attributes if not name.startswith(hidden))]


def _referred_to(function: FunctionType) -> list[Any]:
    """Its closure and globals, without lists, which mostly log, and other modules' code."""
    closed = [cell.cell_contents for cell in function.__closure__ or ()]
    names = (name for name in _names_in(function.__code__) if name in function.__globals__)
    named = [function.__globals__[name] for name in names]
    near = [
        value
        for value in named
        if not isinstance(value, FunctionType | type) or value.__module__ == function.__module__
    ]
    return [value for value in closed + near if not isinstance(value, (list, type(nn)))]


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]
