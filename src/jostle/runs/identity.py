"""Compare the fingerprints of models and data that a manifest holds."""

from typing import Any

import torch


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Say in words what differs between a manifest and the model and data at hand."""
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
    """Compare two identities. Their outputs can only be compared if they are for the same data."""
    if old["weights"] != new["weights"] or len(old["outputs"]) != len(new["outputs"]):
        return False
    # The noise is None, "unseeded", or the kind of device whose generator the model draws from.
    noises = {old["noise"], new["noise"]}
    if weights_only or (None not in noises and (len(noises) > 1 or "unseeded" in noises)):
        return True
    tolerance = max(old["tolerance"], new["tolerance"])
    probed = "probes" in old and "probes" in new
    if probed and not _same_probes(old["probes"], new["probes"], tolerance):
        return False
    return nearly_equal(old["outputs"], new["outputs"], tolerance)


def nearly_equal(old: list[float], new: list[float], tolerance: float) -> bool:
    """Whether logits agree, relative to their own size and to the typical one."""
    before, after = torch.tensor(old), torch.tensor(new)
    return bool(
        ((before - after).abs() <= tolerance * (before.abs() + before.abs().median())).all()
    )


def _same_probes(old: dict[str, Any], new: dict[str, Any], tolerance: float) -> bool:
    """Whether the two highest logits agree, and the predicted class unless they nearly tie."""
    before, after = (torch.tensor(one["logits"], dtype=torch.float64) for one in (old, new))
    size = before.abs().amax(1)
    error = tolerance * (size + size.median())
    moved = (before - after).abs().amax(1) > error
    other_class = torch.tensor(old["classes"]) != torch.tensor(new["classes"])
    return not (moved | (other_class & (before[:, 0] - before[:, -1] > 2 * error))).any()
