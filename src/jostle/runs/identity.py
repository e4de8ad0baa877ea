"""Compare the fingerprints of models and data that a manifest holds."""

from typing import Any

import torch


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What differs between a manifest and the model and data at hand."""
    found = [
        f"the data has other {'inputs' if part == 'shape' else part}"
        for part in ("shape", "inputs", "labels", "further inputs")
        if old["data"].get(part) != new["data"].get(part)
    ]
    same_inputs = all(
        old["data"].get(p) == new["data"].get(p) for p in ("inputs", "further inputs")
    )
    for role in ("model", "surrogate"):
        both = old.get(role) and new.get(role)
        if both and not same_model(old[role], new[role], weights_only=not same_inputs):
            found.append(f"the {role} has other weights or gives other outputs")
    return list(dict.fromkeys(found))


def same_model(old: dict[str, Any], new: dict[str, Any], weights_only: bool = False) -> bool:
    """`noise` is None, "unseeded", or the kind of device whose generator the model draws from."""
    if old["weights"] != new["weights"] or len(old["outputs"]) != len(new["outputs"]):
        return False
    noises = {old["noise"], new["noise"]}
    incomparable = None not in noises and (len(noises) > 1 or "unseeded" in noises)
    return (
        weights_only
        or incomparable
        or nearly_equal(old["outputs"], new["outputs"], old["tolerance"])
    )


def nearly_equal(old: list[float], new: list[float], tolerance: float) -> bool:
    before, after = torch.tensor(old), torch.tensor(new)
    return bool(
        ((before - after).abs() <= tolerance * (before.abs() + before.abs().median())).all()
    )
