"""Find a model's weights in a checkpoint, and load them strictly."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from jostle.data.tensor_files import read_saved
from jostle.errors import InputError
from jostle.results.notice import Notice

State = Mapping[str, Any]

NAMES_KEY = "jostle.names"
"""In a safetensors file's metadata: JSON with the lists "columns" and "classes", where known."""
_WRAPPERS = {"module", "_orig_mod"}  # added by DataParallel and by torch.compile
_CURE = (
    "Save the weights with torch.save(model.state_dict(), path), or load the file in the function "
    "that --model names."
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: State
    names: Mapping[str, list[str]] = field(default_factory=dict)
    """Of the model's columns and classes. See `NAMES_KEY`."""
    left_out: Sequence[str] = ()
    """The keys that `matched_to` found beside the model's."""

    @classmethod
    def read(cls, path: Path, prefer: Sequence[str] = ()) -> Self:
        """Read a file, where the key of a nested state dict becomes a prefix of its keys.

        If the file has a state dict under one of the keys in `prefer`, only the first such is read.
        """
        state, metadata = read_saved(path, "--checkpoint", _CURE)
        if not _is_state(state):
            entries = state.items() if isinstance(state, Mapping) else ()
            if not (nested := {name: inner for name, inner in entries if _is_state(inner)}):
                raise InputError(f"{path} holds no state dict. {_CURE}")
            chosen = [name for name in prefer if name in nested][:1] or nested
            state = {f"{name}.{k}": v for name in chosen for k, v in nested[name].items()}
        try:
            stored = json.loads(metadata.get(NAMES_KEY, "{}"))
            names = {kind: list(map(str, given)) for kind, given in stored.items()}
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"The {NAMES_KEY} in {path} are damaged. Save it again.") from None
        return cls(path, state, names)

    def matched_to(self, model: nn.Module) -> Self:
        """Keep the weights under the prefix that fits `model` best, with the model's own keys."""
        wanted = model.state_dict()
        known = {_unwrapped(key): key for key in wanted} | {key: key for key in wanted}

        def own_key(key: str) -> str:
            return known.get(key) or known.get(_unwrapped(key), _unwrapped(key))

        def under(prefix: str) -> State:
            found = {
                k.removeprefix(prefix): v for k, v in self.state.items() if k.startswith(prefix)
            }
            renamed = {own_key(key): value for key, value in found.items()}
            return renamed if len(renamed) == len(found) else found

        prefixes = _best_prefixes(self.state, wanted, own_key)
        state, *others = map(under, prefixes)
        if not all(_same(state.get(key), other.get(key)) for other in others for key in wanted):
            named = _some([prefix.rstrip(".") or "no prefix" for prefix in prefixes])
            raise InputError(
                f"{self.path} holds several sets of weights that fit the model equally well: "
                f"{named}. Check --model, and save the set that you mean in a file of its own."
            )
        left_out = [
            key
            for key in self.state
            if not key.startswith(prefixes[0])
            and not any(own_key(key.removeprefix(prefix)) in wanted for prefix in prefixes)
        ]
        return replace(self, state=state, left_out=[*self.left_out, *left_out])

    def load_into(self, model: nn.Module) -> None:
        matched, wanted = self.matched_to(model), model.state_dict()
        try:
            outcome = model.load_state_dict(matched.state, strict=False)
        except RuntimeError as error:
            lines = [line.strip() for line in str(error).splitlines()[1:]] or [str(error)]
            raise self._misfit(lines[0].rstrip(".")) from None
        # safetensors stores tied weights under one of their names.
        loaded = {wanted[k].data_ptr() for k in matched.state if isinstance(wanted.get(k), Tensor)}
        missing = [key for key in outcome.missing_keys if wanted[key].data_ptr() not in loaded]
        matched.report(missing=missing, unexpected=outcome.unexpected_keys)
        name_columns(model, self.names.get("columns"))

    def fill(self, build: Callable[..., nn.Module]) -> nn.Module:
        """Build a hub's architecture with these weights, and with as many classes as they have."""
        model = build()
        if (classes := self.classes_for(model)) != classes_of(model):
            model = build(num_classes=classes)
        self.load_into(model)
        return model

    def classes_for(self, model: nn.Module) -> int:
        head = self.matched_to(model).state.get(next(reversed(model.state_dict())))
        return classes_of(model) if head is None else len(torch.atleast_1d(head))

    def report(self, **keys_by_fault: Collection[str]) -> None:
        """After loading, refuse any keys that are at fault, and warn of those left out."""
        faults = [f"{len(k)} {fault} ({_some(k)})" for fault, k in keys_by_fault.items() if k]
        if faults:
            raise self._misfit(f"of the keys, {' and '.join(faults)}")
        if self.left_out:
            Notice(
                f"{self.path} also holds weights that the model has no place for: "
                f"{_some(self.left_out)}. If they normalise the inputs, the model must do so too: "
                "see --mean and --std.",
                "unused-weights",
            ).warn()

    def _misfit(self, how: str) -> InputError:
        return InputError(
            f"{self.path} does not fit the model: {how}. Check that --model builds the "
            "architecture that was trained."
        )


def name_columns(model: nn.Module, columns: Sequence[str] | None) -> None:
    """Record a table's columns as scikit-learn does, so that other tables are read by name."""
    if columns:
        vars(model)["feature_names_in_"] = np.array(columns, dtype=object)


def classes_of(model: nn.Module) -> int:
    """Count the outputs of a hub's classifier, whose last weights are those of its head."""
    return len(torch.atleast_1d(next(reversed(model.state_dict().values()))))


def _is_state(content: object) -> bool:
    entries = content.items() if isinstance(content, Mapping) else ()
    return len(entries) > 0 and all(
        isinstance(key, str) and (isinstance(value, Tensor) or key.endswith("_extra_state"))
        for key, value in entries
    )


def _best_prefixes(state: State, wanted: State, own_key: Callable[[str], str]) -> list[str]:
    """List the prefixes under which the most names and shapes are the model's, longest first."""
    points = Counter({"": 0})
    for key, value in state.items():
        parts = key.split(".")
        for depth in range(len(parts)):
            prefix, rest = ".".join([*parts[:depth], ""]), own_key(".".join(parts[depth:]))
            if rest in wanted and not (depth and parts[depth - 1] in _WRAPPERS):
                points[prefix] += 1 + (_shape(value) == _shape(wanted[rest]))
    most = max(points.values())
    return sorted((prefix for prefix in points if points[prefix] == most), key=len, reverse=True)


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _shape(value: object) -> torch.Size | None:
    return value.shape if isinstance(value, Tensor) and not nn.parameter.is_lazy(value) else None


def _same(one: Any, other: Any) -> bool:
    return _shape(one) == _shape(other) and (_shape(one) is None or one.equal(other))


def _some(keys: Collection[str]) -> str:
    return ", ".join(sorted(keys)[:3]) + (", …" if len(keys) > 3 else "")
