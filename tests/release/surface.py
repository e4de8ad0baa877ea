"""Describe the public surface as plain data, and say how it breaks an earlier description.

An entry is a list for a signature, a dict for named things, "any" for what need only exist, or
else a value that must stay.
"""

import dataclasses
import inspect
import json
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import typer

from tests.release import user
from tests.release.net import STORED
from tests.release.user import MODEL, ON_DATA, command, output

SNAPSHOT = Path(__file__).with_name("surface.json")
MODULES = ("jostle", "jostle.attacks", "jostle.parts", "jostle.training", "jostle.transfer")
RETURNED = ("InputError", "Result", "Comparison", "Epoch", "History", "Matrix", "Rate")
"""The classes that only jostle itself constructs."""


def breaks(old, new):
    """What code written for `old` would trip over in `new`."""
    found = []
    for name, was in old.items():
        if name not in new:
            found.append(f"{name} is gone")
        elif isinstance(was, dict) and isinstance(new[name], dict):
            found += [f"{name}: {fault}" for fault in breaks(was, new[name])]
        elif isinstance(was, list) and isinstance(new[name], list):
            found += [f"{name}: {fault}" for fault in _signature_breaks(was, new[name])]
        elif was not in ("any", new[name]):
            found.append(f"{name} was {was} and is now {new[name]}")
    return found


def _signature_breaks(old, new):
    old, new = _parameters(old), _parameters(new)
    for name, (position, default) in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        if position is not None and new[name][0] != position:
            yield f"{name} is no longer at position {position}"
        if default is not None and new[name][1] != default:
            yield f"the default of {name} was {default} and is now {new[name][1] or 'missing'}"
    for name, (_, default) in new.items():
        if name not in old and default is None and not name.startswith("*"):
            yield f"{name} is new and required"


def _parameters(words):
    """By name, (position or None, default or None). A positional-only name ends in a slash."""
    found, positional = {}, True
    for position, word in enumerate(words):
        positional &= not word.startswith("*")
        name, _, default = word.partition("=")
        if word != "*":
            found[name] = (position if positional else None, default or None)
    return found


def signature(function):
    words = []
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made = {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    for name, given in inspect.signature(function).parameters.items():
        if name == "self":
            continue
        default = made.get(name, given.default)
        if given.kind is given.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        shapes = {given.VAR_POSITIONAL: "*", given.VAR_KEYWORD: "**"}
        name = f"{shapes[given.kind]}more" if given.kind in shapes else name
        name += "/" * (given.kind is given.POSITIONAL_ONLY)
        words.append(name if default is given.empty else f"{name}={_shown(default)}")
    return words


def _shown(value):
    """Like `repr`, but a dataclass may gain a field with a default."""
    if not dataclasses.is_dataclass(value):
        return repr(value)
    given = (f for f in dataclasses.fields(value) if getattr(value, f.name) != f.default)
    inside = ", ".join(f"{f.name}={_shown(getattr(value, f.name))}" for f in given)
    return f"{type(value).__name__}({inside})"


def members(kind):
    """The public attributes and methods of one of jostle's classes."""
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "jostle"]
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = {*fields, *(name for base in ours for name in vars(base))}
    found = {}
    for name in sorted(name for name in names if name[0] != "_" or name == "__call__"):
        member = None if name in fields else getattr(kind, name)
        found[name] = signature(member) if inspect.isfunction(member) else "any"
    return found


def names(folder):
    found = {}
    for module in map(import_module, MODULES):
        found[module.__name__] = dict.fromkeys(module.__all__, "any")
        for name in module.__all__:
            thing, full = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(thing, type):
                found[full] = members(thing)
            if name not in RETURNED:
                found[f"{full}()"] = signature(thing)
    return found


def flags(folder):
    with patch.object(typer.Typer, "__call__", autospec=True) as started:
        command("--help")
    commands = typer.main.get_command(started.call_args.args[0]).commands
    return {
        f"jostle {name}": {
            flag: "any" for given in action.params for flag in given.opts if flag[0] == "-"
        }
        for name, action in commands.items()
    }


def keys(name, document):
    """For each object in a JSON document, its keys and their types. A null may become anything."""
    found = defaultdict(dict)

    def visit(path, value):
        if isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)
        elif isinstance(value, dict):
            for key, item in value.items():
                if item is not None or key not in found[path]:
                    kinds = {"NoneType": "any", "int": "number", "float": "number"}
                    found[path][key] = kinds.get(type(item).__name__, type(item).__name__)
                visit(f"{path}.{key}", item)

    visit(name, document)
    return dict(found)


def documents(folder):
    run = folder / "run"
    whole = "--limit 12 --json --eps 0.4 --radii 0.3 --effort quick --out"
    printed = {
        "evaluate --json": output(f"evaluate {MODEL} {ON_DATA} {whole}", run),
        "verify --json": output("verify --json --device cpu", run),
        "compare --json": output("compare --json", STORED / "finished", STORED / "limited"),
        "transfer --json": output(user.TRANSFER),
    }
    found = {"samples.csv": dict.fromkeys(user.read_csv(run / "samples.csv")[0], "any")}
    for name, text in printed.items():
        found |= keys(name, json.loads(text))
    return found


PARTS = {part.__name__: part for part in (names, flags, documents)}
