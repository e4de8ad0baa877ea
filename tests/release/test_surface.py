"""The names, flags and JSON keys that the manual shows stay. Additions are free.

`surface.json` lists them. Take one out only with an upgrade step in the changelog.
"""

import pytest

from tests.release import surface, user
from tests.release.surface import breaks, keys, signature

RELEASED = user.read_json(surface.SNAPSHOT)
EVALUATE = f"evaluate {user.MODEL} {user.ON_DATA} --limit 8 --effort quick"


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


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--help", 0),
        (f"{EVALUATE} --max-passes 1", 0),
        (f"{EVALUATE} --fail-under 0", 0),
        (f"{EVALUATE} --eps 0.4 --fail-under 0.9", 1),
        (f"{EVALUATE} --max-passes 1 --fail-under 0", 1),
        (f"{EVALUATE} --unknown", 2),
        (f"{EVALUATE} --model net.py:missing", 2),
        ("verify stored/finished --data stored/test.npz --model net.py:other", 2),
        (f"{EVALUATE} --model net.py:failing_disk", 3),
        (f"{EVALUATE} --model net.py:interrupted", 130),
    ],
)
def test_exit_codes_are_those_of_the_manual(line, code):
    assert user.command(line).code == code
