"""Tell one of a user's attacks from another, from one process to the next."""

import hashlib
from contextlib import suppress
from functools import partial
from logging import Logger
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
from torch import Tensor, nn

from jostle.runs.fingerprints import fingerprint

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, PurePath)
_DEPTH = 8


def describe(attack: Any) -> str:
    """A hash of its code and settings. Anything opaque is known by its type alone."""
    known: dict[tuple[int, int], tuple[Any, str]] = {}  # a value is held, so that its id stays its

    def look(value: Any, depth: int) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if (id(value), depth) not in known:
            parts = [look(part, depth - 1) for part in _parts(value)] if depth else []
            kind = value if isinstance(value, type) else type(value)
            text = repr([kind.__qualname__, _contents(value), parts])
            known[id(value), depth] = value, hashlib.sha256(text.encode()).hexdigest()
        return known[id(value), depth][1]

    return look(attack, _DEPTH)


def _contents(value: Any) -> Any:
    if isinstance(value, Tensor) and not (value.is_meta or nn.parameter.is_lazy(value)):
        return fingerprint([value.detach().clone()])  # NumPy's view would keep it from resizing
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, set | frozenset):
        return sorted(repr(item) for item in value if isinstance(item, _PLAIN))
    return value.__name__ if isinstance(value, BuiltinFunctionType) else None


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Tensor | Logger | ModuleType):
        return []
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
        return _members(value)
    attributes = getattr(value, "__dict__", {}).items()
    hidden = "_" if isinstance(value, nn.Module) else "__"
    parts = [part for name, part in attributes if not name.startswith(hidden)]
    for kind in type(value).__mro__:
        slots = vars(kind).items() if "__slots__" in vars(kind) else ()
        parts += [getattr(value, n, None) for n, s in slots if type(s) is MemberDescriptorType]
    if isinstance(value, nn.Module):  # such as the source of a transfer attack
        parts += value.state_dict().values()
    return [type(value), *parts]


def _members(kind: type) -> list[Any]:
    """Methods and settings, also those that it inherits from the same file."""
    if kind.__module__.startswith(("jostle.", "torch.")):  # their code is in their version
        return []
    family = (vars(base) for base in kind.__mro__ if base.__module__ == kind.__module__)
    return [
        member.__func__ if isinstance(member, staticmethod | classmethod) else member
        for members in family
        for name, member in members.items()
        if type(member) is FunctionType or not (name.startswith("__") or type(member) is list)
    ]


def _referred_to(function: FunctionType) -> list[Any]:
    """Its closure and globals, without lists, which mostly log, and other modules' code."""
    closed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a name that is not bound yet
            closed.append(cell.cell_contents)
    names = (name for name in _names_in(function.__code__) if name in function.__globals__)
    named = [function.__globals__[name] for name in names]
    near = [
        value
        for value in named
        if not isinstance(value, FunctionType | type) or value.__module__ == function.__module__
    ]
    return [value for value in closed + near if not isinstance(value, list)]


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]
