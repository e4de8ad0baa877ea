"""Whatever was public in release 0.1.0 stays. Additions are free.

`surface.json` was written by that release and is never regenerated.
"""

from dataclasses import dataclass

import pytest

import jostle
from tests.release import surface, user
from tests.release.surface import breaks, keys, signature

RELEASED = user.read_json(surface.SNAPSHOT)


@pytest.mark.parametrize("part", RELEASED)
def test_the_released_surface_stands(part, tmp_path):
    faults = breaks(RELEASED[part], surface.PARTS[part](tmp_path))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda a, b=1, *, c=2: 0, None),
        (lambda a, b=1, d=3, *, e=4, c=2: 0, None),
        (lambda a=0, b=1, c=2, **more: 0, None),
        (lambda a, b=1: 0, "c is gone"),
        (lambda a, /, b=1, *, c=2: 0, "a is gone"),
        (lambda a, d=3, b=1, *, c=2: 0, "b is no longer at position 1"),
        (lambda a, *, b=1, c=2: 0, "b is no longer at position 1"),
        (lambda a, b=1, *, c=2, d: 0, "d is new and required"),
        (lambda a, b=2, *, c=2: 0, "the default of b was 1 and is now 2"),
        (lambda a, b, *, c=2: 0, "the default of b was 1 and is now missing"),
    ],
)
def test_only_compatible_signatures_pass(function, fault):
    faults = breaks({"f": signature(lambda a, b=1, *, c=2: 0)}, {"f": signature(function)})
    assert faults[:1] == ([f"f: {fault}"] if fault else [])


@pytest.mark.parametrize(
    ("document", "faults"),
    [
        ({"rows": [{"n": 0.5, "new": 1}], "none": "set"}, []),
        ({"rows": [{"m": 1}], "none": None}, ["d.rows[]: n is gone"]),
        ({"rows": [{"n": "1"}], "none": None}, ["d.rows[]: n was number and is now str"]),
        ({"rows": [{"n": 1}]}, ["d: none is gone"]),
    ],
)
def test_only_compatible_documents_pass(document, faults):
    assert breaks(keys("d", {"rows": [{"n": 1}], "none": None}), keys("d", document)) == faults


def test_changes_to_the_library_itself_are_noticed(monkeypatch, tmp_path):
    @dataclass
    class Rate:
        count: int
        successes: int

    monkeypatch.setattr(jostle.transfer, "Rate", Rate)
    monkeypatch.setattr(jostle.parts, "__all__", set(jostle.parts.__all__) - {"DLR"})
    monkeypatch.setattr(jostle.attacks, "pgd", lambda *, step=0.25, steps=8: None)
    assert set(breaks(RELEASED["names"], surface.names(tmp_path))) >= {
        "jostle.transfer.Rate(): successes is no longer at position 0",
        "jostle.transfer.Rate: interval is gone",
        "jostle.parts: DLR is gone",
        "jostle.attacks.pgd(): the default of steps was 7 and is now 8",
    }
