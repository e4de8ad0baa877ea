"""Real models and data from a `shared` folder beside the checkout. Tests skip without it."""

import functools
import importlib.util
import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the reference models and data in ../shared"
)


@functools.cache
def zoo():
    spec = importlib.util.spec_from_file_location("zoo", SHARED / "models" / "zoo.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def case(name, count):
    """A model, its first test samples, and its threat as keyword arguments."""
    info = zoo().info(name)
    threat = {"eps": info["eps"], "norm": info["norm"]}
    return zoo().model(name), zoo().data(info["data"], count), threat


def autoattack_record(name):
    return json.loads((SHARED / "autoattack" / f"{name}.json").read_text())


def autoattack_survivors(name):
    return [flag == "1" for flag in autoattack_record(name)["survivors"]]
