"""Describe the public surface as plain data, and say how it breaks an earlier description.

An entry is a list for a signature, a dict for named things, "any" for what need only exist, or
else a value that must stay.
"""

import dataclasses
import inspect
import json
import shutil
from collections import defaultdict
from functools import cached_property
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import typer
from safetensors.torch import load_file, save_file

import jostle
from tests.release import net, user
from tests.release.net import STORED
from tests.release.user import MODEL, ON_DATA, command, output

SNAPSHOT = Path(__file__).with_name("surface.json")
MODULES = ("jostle", "jostle.attacks", "jostle.parts", "jostle.training", "jostle.transfer")
HOLDERS = ("apgd", "apgd_targeted", "fab", "square")
VERSIONS = ("standard", "plus", "rand", "custom", "jostle")

ON_MODEL = f"{MODEL} {ON_DATA} --limit 8"
TUNED = f"{ON_MODEL} --tune-limit 4 --seeds 1"
STUDIES = {
    "rgd-rules": f"{TUNED} --steps 1",
    "rgd-steps": f"{TUNED} --steps 1",
    "rgd-starts": f"{TUNED} --steps 1",
    "rgd-sweeps": f"{TUNED} --steps 7",  # as in its sweep of radii, whose work it then reuses
    "rgd-apgd": f"{TUNED} --steps 3",
    "rgd-bound": "--steps 1 --seeds 1 --quiet",
    "transfer": f"{TUNED} --steps 1 --target net.py:other",
    "training": f"{ON_DATA} --limit 2 --train-data stored/train.npz --architecture net.py:load "
    "--steps 1 --epochs 1 --seeds 1 --batch-size 16",
    "tmifpe-losses": f"{ON_MODEL} --steps 1 --eps 0.4",
    "tmifpe-targeted": f"{ON_MODEL} --steps 1 --eps 0.4",
    "tmifpe-scale": f"{MODEL} --data stored/test.npz --device cpu --quiet",
    "tmifpe-bound": "--quiet",
    "tmifpe-error": f"{ON_MODEL} --steps 1",
}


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
        elif was not in ("any", new[name]) and (was, new[name]) != ("attribute", "field"):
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


def members(thing):
    """Of a class or an instance, less what it inherits from PyTorch or Python."""
    kind = thing if isinstance(thing, type) else type(thing)
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "jostle"]
    foreign = [base for base in kind.__mro__ if base not in ours]
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = {*fields, *(name for base in ours for name in vars(base))}
    if thing is not kind:
        names |= set(dir(thing)).difference(*map(dir, foreign))
    found = {f"is a {b.__name__}": True for b in foreign if b.__module__ not in ("abc", "typing")}
    del found["is a object"]
    for name in sorted(name for name in names if name[0] != "_" or name == "__call__"):
        member = getattr(thing, name, None) if name not in fields else None
        if inspect.isroutine(member) and not isinstance(member, cached_property):
            found[name] = signature(member)
        else:
            found[name] = "field" if name in fields else "attribute"
    return found


def _values(thing):
    return {name: _shown(getattr(thing, name)) for name in members(thing) if _is_data(thing, name)}


def _is_data(thing, name):
    return hasattr(thing, name) and not inspect.isroutine(getattr(thing, name))


def names(folder):
    found = {}
    for module in map(import_module, MODULES):
        found[module.__name__] = dict.fromkeys(module.__all__, "any")
        for name in module.__all__:
            thing, full = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(thing, type):
                found[full] = members(thing)
            if name not in ("InputError", "Result"):  # which only jostle itself constructs
                found[f"{full}()"] = signature(thing)
    for package in (module.partition(".")[2] for module in MODULES[1:]):
        found["jostle"] |= {package: "any"} if package in dir(jostle) else {}
    return found


def objects(folder):
    model, data = net.load(), user.data()
    result = jostle.evaluate(model, data, eps=user.EPS, max_passes=1, out=folder / "python")
    attack = jostle.attacks.pgd(steps=1)
    history = jostle.training.train(
        net.load(),
        data,
        eps=user.EPS,
        attack=attack,
        epochs=1,
        batch_size=16,
        out=folder / "trained",
    )
    matrix = jostle.transfer.measure({"a": model, "b": net.other()}, data, eps=0.1, attack=attack)
    drop_in = jostle.AutoAttack(model)
    returned = {
        "evaluate()": result,
        "evaluate().curve[]": result.curve[0],
        "evaluate().history[]": result.history[0],
        "evaluate().warnings[]": result.warnings[0],
        "load_result().audit": jostle.load_result(STORED / "finished").audit,
        "verify()": jostle.verify(folder / "python", model, data),
        "train()": history,
        "train().epochs[]": history.epochs[0],
        "Adversary()": jostle.training.Adversary(attack, eps=0.1),
        "measure()": matrix,
        "measure().success()": matrix.success("a", "b"),
        "Adapted()": jostle.transfer.Adapted(model),
        "AutoAttack()": drop_in,
        **{f"AutoAttack().{name}": getattr(drop_in, name) for name in HOLDERS},
        "apgd_rgd()": jostle.attacks.apgd_rgd(**_required(jostle.attacks.apgd_rgd)),
    }
    found = {name: members(thing) for name, thing in returned.items()}
    for name in ("pgd", "raw_pgd", "rgd", "tmifpe_pgd", "tmifpe_multi_targeted"):
        preset = getattr(jostle.attacks, name)
        found[f"values of {name}()"] = _values(preset(**_required(preset)))
    found["values of Attack()"] = _values(jostle.Attack())
    for version, norm in [*((version, "Linf") for version in VERSIONS), ("standard", "L1")]:
        tool, name = jostle.AutoAttack(model, norm, version=version), f"{version}, {norm}"
        found[f"AutoAttack({name}).attacks_to_run"] = " ".join(tool.attacks_to_run)
        for holder in HOLDERS:
            found[f"values of AutoAttack({name}).{holder}"] = _values(getattr(tool, holder))
    return found


def _required(preset):
    return {word: 1.0 for word in signature(preset) if word.isidentifier()}


def flags(folder):
    """Each command as a signature. "..." marks what may be repeated."""
    with patch.object(typer.Typer, "__call__", autospec=True) as started:
        command("--help")
    found = {}
    for name, action in typer.main.get_command(started.call_args.args[0]).commands.items():
        words = {"argument": [], "option": []}
        for given in action.params:
            many = "..." * (given.multiple or given.nargs == -1)
            switch = " (switch)" * getattr(given, "is_flag", False)
            default = "" if given.required else f"={given.default!r}{switch}"
            spellings = [*given.opts, *given.secondary_opts]
            words[given.param_type_name] += [f"{word}{many}{default}" for word in spellings]
        found[f"jostle {name}"] = [*words["argument"], "*", *words["option"]]
    return found


def exit_codes(folder):
    spoiled = shutil.copytree(STORED / "finished", folder / "spoiled")
    for path in spoiled.glob("segments/*.safetensors"):
        table = load_file(path)
        save_file({k: v + 2 if k == "examples" else v.clone() for k, v in table.items()}, path)
    evaluate = f"evaluate {ON_DATA} --limit 8 --effort quick"
    verify = f"verify {MODEL} --data stored/test.npz --device cpu"
    cases = {
        "--help": ["--help"],
        "an unknown command": ["unknown"],
        "an unknown flag": [f"{evaluate} {MODEL} --unknown"],
        "evaluate, above --fail-under": [f"{evaluate} {MODEL} --fail-under 0"],
        "evaluate, below --fail-under": [f"{evaluate} {MODEL} --eps 0.4 --fail-under 0.9"],
        "evaluate, partial": [f"{evaluate} {MODEL} --max-passes 1"],
        "evaluate, partial with --fail-under": [
            f"{evaluate} {MODEL} --max-passes 1 --fail-under 0"
        ],
        "verify, a bad example": [verify, spoiled],
        "verify, another model": [f"{verify} --model net.py:other", spoiled],
        "verify, no run": [verify, folder / "missing"],
        "compare, one run": ["compare", spoiled],
        "study, an unknown one": ["study unknown --out", folder / "missing"],
    }
    troubles = {"bad input": "missing", "system error": "failing_disk", "Ctrl-C": "interrupted"}
    for trouble, function in troubles.items():
        model, out = f"net.py:{function} {ON_DATA}", folder / function
        cases[f"evaluate, {trouble}"] = [f"evaluate --model {model}"]
        cases[f"transfer, {trouble}"] = [f"transfer --target net.py:other --source {model}"]
        cases[f"train, {trouble}"] = [f"train --model {model} --batch-size 16 --out", out / "train"]
        cases[f"study, {trouble}"] = [f"study rgd-rules --model {model} --out", out / "study"]
    return {name: command(*words).code for name, words in cases.items()}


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


def _columns(path):
    """By name, its place. More columns may follow."""
    return {column: place for place, column in enumerate(user.read_csv(path)[0])}


def documents(folder):
    run, partial, trained = folder / "run", folder / "partial", folder / "train"
    evaluate = f"evaluate {MODEL} {ON_DATA} --limit 12 --json"
    whole = "--eps 0.4 --radii 0.3 --audit 1 --surrogate net.py:other --checkpoint"
    printed = {
        "evaluate --json": output(
            f"{evaluate} {whole} stored/net.safetensors --csv", folder / "rows.csv", "--out", run
        ),
        "evaluate --json (partial)": output(f"{evaluate} --max-passes 1 --out", partial),
        "verify --json": output("verify --json --device cpu", run),
        "compare --json": output("compare --json", run, partial),
        "train --json": output(
            f"train {MODEL} {ON_DATA} --epochs 1 --steps 1 --batch-size 16 --json --out", trained
        ),
        "transfer --json": output(user.TRANSFER),
    }
    found = {}
    for name, text in printed.items():
        found |= keys(name, json.loads(text))
    files = (run / "result.json", run / "manifest.json", *sorted(trained.glob("*.json")))
    for path in files:
        found |= keys(path.name, user.read_json(path))
    found |= keys("result.json (partial)", user.read_json(partial / "result.json"))
    found["samples.csv"] = _columns(run / "samples.csv")
    found["evaluate --csv"] = _columns(folder / "rows.csv")
    for name, path in (("files of a run", run), ("files of a training", trained)):
        found[name] = {file.name: "any" for file in sorted(path.glob("[!.]*"))}
    return found


def studies(folder):
    out, found = folder / "studies", {}
    for name, words in STUDIES.items():
        output(f"study {name} {words} --out", out)
    for path in sorted(out.glob("*.csv")):
        found[path.name] = _columns(path)
    found["files"] = {p.name: "any" for p in sorted(out.iterdir()) if p.suffix in (".md", ".png")}
    return found


PARTS = {part.__name__: part for part in (names, objects, flags, exit_codes, documents, studies)}
