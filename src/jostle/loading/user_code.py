"""Models that the user's own Python code builds."""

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


def load_from_code(source: str, name: str, weights: Checkpoint | None) -> Callable[[Tensor], Any]:
    """`name` is a function or class that builds the model, or an nn.Module that is built."""
    spec = f"{source}:{name}"
    module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    try:
        found = attrgetter(name)(module)
    except AttributeError:
        raise InputError(
            f"{source} has no {name!r}. Name a function in it that returns the model."
        ) from None
    model = found if isinstance(found, nn.Module) else _build(found, spec)
    if not callable(model):
        raise InputError(
            f"{spec} returned a {type(model).__name__}. It must return the model alone: an "
            "nn.Module, or a function from inputs to logits."
        )
    if weights is not None:
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{spec} returned a plain function, which cannot take a checkpoint. Return an "
                "nn.Module, or load the weights in your own code."
            )
        weights.load_into(model)
    return model


def _build(builder: Any, spec: str) -> Any:
    try:
        inspect.signature(builder).bind()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{spec} cannot be called without arguments: {error}. Name a function that takes "
            "none and returns the model."
        ) from None
    return builder()


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a module's name nor a file that ends in .py.")
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {name}: {error}. Install it or run from its folder. The prefixes of "
            "hubs are timm:, torchvision:, hf: and robustbench:."
        ) from error


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path in --model.")
    _make_importable(Path.cwd())
    _make_importable(path.parent)
    # A name of its own, so that a file called model.py or test.py replaces no other module.
    spec = importlib.util.spec_from_file_location(f"_jostle_{path.stem.replace('.', '_')}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        raise InputError(
            f"Cannot import {path}: {error}. Install what it needs. If it is part of a package, "
            "name it as package.module:function."
        ) from error
    return module


def _make_importable(folder: Path) -> None:
    """For good, since the model may import more when it runs."""
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
