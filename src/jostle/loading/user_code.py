"""Models and attacks that the user's own Python code builds."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint
from jostle.models.black_box import is_estimator

_WANTED = {
    "--model": "a function in it that returns the model",
    "--attack": "an attack in it, a function (model, x, y) -> x_adv, or what builds one",
    "--criterion": "a function (outputs, labels) -> margins in it, or what builds one",
}
_LATEST_IMPORTS: dict[Path, ModuleType] = {}


def load_from_code(source: str, name: str, weights: Checkpoint | None) -> Callable[[Tensor], Any]:
    """Load `name`, which is an nn.Module, or a function or class that builds the model."""
    spec = f"{source}:{name}"
    found = _find(source, name, "--model")
    is_built = isinstance(found, nn.Module) or is_estimator(found)
    model = found if is_built else _build(found, spec, "model")
    if weights is not None and isinstance(model, nn.Module):
        weights.load_into(model)
    elif weights is not None or not (callable(model) or is_estimator(model)):
        raise InputError(
            f"{spec} returned a {type(model).__name__}. It must return the model alone: an "
            "nn.Module or, without --checkpoint, a plain function or a scikit-learn estimator."
        )
    return model


def load_function(source: str, name: str, flag: str) -> Any:
    """Load the attack or criterion `name`, or call `name` if it is a class or needs no arguments.

    A file that a model or another attack came from is not imported again.
    """
    found = _find(source, name, flag)
    is_builder = isinstance(found, type) or _needs_no_arguments(found)
    return _build(found, f"{source}:{name}", flag.lstrip("-")) if is_builder else found


def _find(source: str, name: str, flag: str) -> Any:
    module = _import_file(Path(source), flag) if source.endswith(".py") else _import(source, flag)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{source} has no {name!r}. Name {_WANTED[flag]}.") from None


def _needs_no_arguments(function: Any) -> bool:
    """False for *args, behind which a module or a decorator hides what it needs."""
    try:
        signature = inspect.signature(function)
        signature.bind()
    except (TypeError, ValueError):
        return False
    return all(one.kind != one.VAR_POSITIONAL for one in signature.parameters.values())


def _build(builder: Any, spec: str, what: str) -> Any:
    try:
        inspect.signature(builder).bind()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{spec} cannot be called without arguments: {error}. Name a function that takes "
            f"none and returns the {what}."
        ) from None
    return builder()


def _import(name: str, flag: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a module's name nor a file that ends in .py.")
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        hubs = " The prefixes of hubs are timm:, torchvision:, hf: and robustbench:."
        raise InputError(
            f"Cannot import {name}: {error}. Install it or run from its folder."
            + (hubs if flag == "--model" else "")
        ) from error


def _import_file(path: Path, flag: str) -> ModuleType:
    path = path.expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path in {flag}.")
    # Models never share an import: each may load a checkpoint into a module that the file holds.
    if flag != "--model" and path.resolve() in _LATEST_IMPORTS:
        return _LATEST_IMPORTS[path.resolve()]
    _make_importable(Path.cwd())
    _make_importable(path.parent)
    # A name of its own, so that a file called model.py or test.py replaces no other module.
    spec = importlib.util.spec_from_file_location(f"_jostle_{path.stem.replace('.', '_')}", path)
    assert spec and spec.loader  # noqa: PT018
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        raise InputError(
            f"Cannot import {path}: {error}. Install what it needs. If it is part of a package, "
            "name it as package.module:function."
        ) from error
    _LATEST_IMPORTS[path.resolve()] = module
    return module


def _make_importable(folder: Path) -> None:
    """Put `folder` on the path and leave it there, since the model may import more as it runs."""
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
