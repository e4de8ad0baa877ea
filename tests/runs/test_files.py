"""Files with a checksum."""

import json
import pickle

import pytest
import torch
from safetensors.torch import load_file, save_file

from jostle import InputError
from jostle.files import read_checked_json, read_tensors, write_checked_json, write_tensors

GRID = torch.arange(1.0, 7.0).view(2, 3)
TENSORS = {
    "grid": GRID,
    "view": GRID.T,
    "column": GRID[:1, 0],
    "number": torch.tensor(3),
    "flags": GRID > 2,
    "half": GRID.bfloat16(),
    "empty": GRID[:0],
}


def test_tensors_come_back_and_other_programs_can_read_them(tmp_path):
    write_tensors(tmp_path / "file", TENSORS, {"note": "é"})
    tensors, metadata = read_tensors(tmp_path / "file")
    assert metadata == {"note": "é"}
    torch.testing.assert_close(tensors, TENSORS)
    torch.testing.assert_close(load_file(tmp_path / "file"), TENSORS)


def test_no_changed_byte_changes_what_is_read(tmp_path):
    path = tmp_path / "file"
    write_tensors(path, {"grid": GRID}, {"note": "text"})
    whole, refusals = path.read_bytes(), []
    for place, byte in enumerate(whole):
        path.write_bytes(whole[:place] + bytes([byte ^ 1]) + whole[place + 1 :])
        try:
            tensors, metadata = read_tensors(path, "Do this.")
        except InputError as error:
            refusals.append(str(pickle.loads(pickle.dumps(error))))
        else:
            assert tensors["grid"].equal(GRID)
            assert metadata.get("note") == "text" or place < whole.index(b"note")
    assert all(text.startswith(str(path)) and text.endswith("Do this.") for text in refusals)


def test_json_may_be_laid_out_anew_but_not_changed(tmp_path):
    path = tmp_path / "file"
    write_checked_json(path, {"b": (0.1, torch.inf), "a": {1: None}})
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert read_checked_json(path) == {"b": [0.1, torch.inf], "a": {"1": None}}
    for text in (path.read_text().replace("0.1", "0.2"), "[1]", "{"):
        path.write_text(text)
        with pytest.raises(InputError, match="file is damaged"):
            read_checked_json(path)


def test_a_file_of_an_earlier_release_has_no_checksum(tmp_path):
    save_file({"grid": GRID}, tmp_path / "file")
    assert read_tensors(tmp_path / "file")[0]["grid"].equal(GRID)
