"""Measure one method from outside, and keep the outcomes in a folder."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from benchmarks.case import Case, Metered
from benchmarks.comparison.methods import Method
from jostle.files import write_json
from jostle.report.wording import radius
from jostle.runs.fingerprints import fingerprint


@dataclass(frozen=True)
class Outcome:
    method: str
    seed: int
    start: int
    survivors: str
    """A 1 for each survivor and a 0 for each other sample."""
    forward: int
    backward: int
    seconds: float | None = None
    threads: int | None = None
    history: list[tuple[int, float]] = field(default_factory=list)

    @property
    def passes(self) -> int:
        return self.forward + self.backward

    @property
    def count(self) -> int:
        return len(self.survivors)

    @property
    def standing(self) -> set[int]:
        return {self.start + index for index, flag in enumerate(self.survivors) if flag == "1"}

    def __str__(self) -> str:
        left = f"{len(self.standing)} of {self.count} left"
        return (
            f"{self.method}, seed {self.seed}: {left}, {self.passes:,} passes, {self.seconds:.1f} s"
        )


def measure(name: str, method: Method, case: Case, seed: int) -> Outcome:
    metered = Metered(case.model)
    began = time.perf_counter()
    examples, history = method(metered, case, seed)
    examples.sum().item()  # waits for the device
    seconds = time.perf_counter() - began
    flags = "".join(str(int(flag)) for flag in case.survivors(examples))
    passes = metered.forwards, metered.backwards
    return Outcome(
        name, seed, case.start, flags, *passes, seconds, torch.get_num_threads(), history
    )


def recorded(path: Path) -> Outcome:
    """From a JSON object with the keys start, survivors, forward and backward."""
    record = json.loads(path.read_bytes())
    keys = ("start", "survivors", "forward", "backward")
    return Outcome("autoattack", 0, *(record[key] for key in keys))


class Folder:
    """One file for each model, so that several can be measured at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def models(self) -> dict[str, tuple[str, list[Outcome]]]:
        """By name: what the model is, and its outcomes."""
        stored = {
            path.stem: json.loads(path.read_bytes()) for path in sorted(self.path.glob("*.json"))
        }
        return {
            name: (entry["about"], [Outcome(**outcome) for outcome in entry["outcomes"]])
            for name, entry in stored.items()
        }

    def holds(self, name: str, case: Case, method: str, seed: int) -> bool:
        wanted = (method, seed, case.start, len(case.y))
        return any(_key(old) == wanted and old.seconds for old in self._outcomes(name, case))

    def add(self, name: str, case: Case, outcome: Outcome) -> None:
        """A run that was timed here outranks a record."""
        outcomes = {_key(old): old for old in self._outcomes(name, case)}
        if outcome.seconds or _key(outcome) not in outcomes:
            outcomes[_key(outcome)] = outcome
        entry = {"about": _about(case), "weights": _weights(case)}
        entry["outcomes"] = [asdict(each) for each in outcomes.values()]
        write_json(self.path / f"{name}.json", entry)

    def _outcomes(self, name: str, case: Case) -> list[Outcome]:
        path = self.path / f"{name}.json"
        if not path.exists():
            return []
        entry = json.loads(path.read_bytes())
        if (entry["about"], entry["weights"]) != (_about(case), _weights(case)):
            raise SystemExit(f"{path} is of another model or threat. Give another --name or --out.")
        return [Outcome(**outcome) for outcome in entry["outcomes"]]


def _key(outcome: Outcome) -> tuple[str, int, int, int]:
    return outcome.method, outcome.seed, outcome.start, outcome.count


def _weights(case: Case) -> str:
    return fingerprint(case.model.state_dict().values())


def _about(case: Case) -> str:
    size = sum(weight.numel() for weight in case.model.parameters())
    return f"{size / 1e6:.2f} M parameters, {case.norm} {radius(case.eps)}, {case.x.device.type}"
