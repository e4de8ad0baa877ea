"""What it takes to repeat a run: its command or call, and its settings."""

import shlex
from collections.abc import Mapping
from typing import Any

from jostle.report import wording

_OFF_BY_DEFAULT = ("eight_bit", "mean", "std", "audit", "time_limit", "max_passes")
_GIVEN_BY_THE_CALLER = ("mask", "surrogate", "integer", "one_hot", "attacks", "examples")


def command(settings: Mapping[str, Any]) -> str:
    """The shell's command if the run began there, and else a call in Python."""
    words = settings["sources"].get("command")
    return shlex.join(words) if words else _call(settings)


def listed(settings: Mapping[str, Any]) -> dict[str, str]:
    """Every setting in words, the sources first and the versions last."""
    rest = dict(settings)
    sources, versions = dict(rest.pop("sources")), rest.pop("versions")
    sources.pop("command", None)
    rest.pop("named_classes", None)
    if isinstance(rest.get("targets"), int):
        rest["targets"] = wording.named(settings, rest["targets"])
    if "reject" in rest:
        rest["reject"] = wording.named(settings, *rest["reject"])
    if "criterion" in rest:
        rest["criterion"] = _criterion(rest["criterion"])
    if "patch" in rest:
        del rest["eps"]
    elif isinstance(rest["eps"], float):
        rest["eps"] = wording.size(rest["eps"], settings)
    rest["radii"] = [wording.size(radius, settings) for radius in rest["radii"]]
    rest["bounds"] = "{:g} to {:g}".format(*wording.bounds(settings))
    everything = sources | rest | {f"{name} version": number for name, number in versions.items()}
    return {name.replace("_", " "): _in_words(value) for name, value in everything.items()}


def _call(settings: Mapping[str, Any]) -> str:
    arguments = _question(settings)
    arguments |= {name: repr(settings[name]) for name in ("effort", "seed", "batch_size")}
    if settings.get("feature_bounds"):
        arguments["bounds"] = "bounds"
    elif (bounds := wording.bounds(settings)) != (0, 1):
        arguments["bounds"] = repr(bounds).replace("inf", "math.inf")
    if settings["radii"]:
        arguments["radii"] = f"[{', '.join(map(_exact, settings['radii']))}]"
    arguments |= {name: repr(settings[name]) for name in _OFF_BY_DEFAULT if settings[name]}
    arguments |= {name: name for name in _GIVEN_BY_THE_CALLER if settings.get(name)}
    arguments |= {"draws": repr(settings["draws"])} if settings.get("draws", 1) > 1 else {}
    used = settings.get("shortcuts", ())  # runs of the first release have none
    arguments |= {name: "True" for name in ("compile", "half") if name in used}
    keywords = ", ".join(f"{name}={value}" for name, value in arguments.items())
    return f"jostle.evaluate(model, data, {keywords})"


def _question(settings: Mapping[str, Any]) -> dict[str, str]:
    eps, targets = settings["eps"], settings.get("targets")
    if "patch" in settings:
        arguments = {"patch": repr(tuple(settings["patch"]))}
    else:
        arguments = {} if eps is None else {"eps": "eps" if isinstance(eps, str) else _exact(eps)}
        arguments["norm"] = repr(settings["norm"])
    if criterion := settings.get("criterion"):
        package = "jostle.criteria." * ("arguments" in criterion)
        arguments["criterion"] = package + _criterion(criterion)
    if targets is not None:
        arguments["targets"] = "targets" if isinstance(targets, str) else repr(targets)
    return arguments | {
        name: repr(settings[name]) for name in ("reject", "smallest") if name in settings
    }


def _criterion(stored: Mapping[str, Any]) -> str:
    if "arguments" not in stored:
        return stored["name"] if stored["name"].isidentifier() else "criterion"
    return f"{stored['name']}({', '.join(f'{k}={v!r}' for k, v in stored['arguments'].items())})"


def _exact(radius: float) -> str:
    """Python for exactly this radius, as a fraction of 255 where it is one."""
    levels = round(radius * 255)
    short = wording.radius(radius)
    return short if short == f"{levels}/255" and radius == levels / 255 else repr(radius)


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {_in_words(part)}" for name, part in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_in_words, value)) or "none"
    if isinstance(value, float):
        return f"{value:g}"
    return "none" if value is None else str(value)
