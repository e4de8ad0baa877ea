"""Compare the fingerprints of models and data that a manifest holds."""

from typing import Any

import torch


def changes(old: dict[str, Any], new: dict[str, Any], random: bool) -> list[str]:
    """What differs between a manifest and the model and data at hand."""
    found = [
        f"the data has other {'inputs' if part == 'shape' else part}"
        for part in ("shape", "inputs", "labels")
        if old["data"][part] != new["data"][part]
    ]
    same_inputs = old["data"]["inputs"] == new["data"]["inputs"]
    for role in ("model", "surrogate"):
        both = old.get(role) and new.get(role)
        if both and not same_model(old[role], new[role], random or not same_inputs):
            found.append(f"the {role} has other weights or gives other outputs")
    return list(dict.fromkeys(found))


def same_model(old: dict[str, Any], new: dict[str, Any], random: bool) -> bool:
    if old["weights"] != new["weights"] or len(old["outputs"]) != len(new["outputs"]):
        return False
    before, after = torch.tensor(old["outputs"]), torch.tensor(new["outputs"])
    allowed = old["tolerance"] * (before.abs() + before.abs().median())
    return random or bool(((before - after).abs() <= allowed).all())
