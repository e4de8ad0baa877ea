"""Parquet files as Hugging Face writes them."""

import io
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from jostle.data.loading import load_data
from jostle.errors import InputError
from tests.data.files import as_floats, noise

PIXELS = noise(50, 6, 8, 3)


def write(path, pixels=PIXELS, labels=None, names=("dog", "cat"), **options):
    cells = []
    for image in pixels:
        Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": None})
    features = {"img": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = pa.table(
        {"img": cells, "label": labels or [i % 2 for i in range(len(pixels))]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, **options)
    return path


@pytest.mark.parametrize("rows_per_group", [7, 1000])
@pytest.mark.parametrize("given", ["", "data/test-*.parquet"])
def test_shards_are_read_in_any_order(tmp_path, rows_per_group, given):
    for shard, pixels in enumerate((PIXELS[:40], PIXELS[40:])):
        file = tmp_path / f"data/test-0000{shard}-of-00002.parquet"
        write(file, pixels, row_group_size=rows_per_group)
    samples = load_data(tmp_path / given)
    for index in ([49, 38, 3, 38], [20, 2], list(range(50))):
        assert samples.inputs(torch.tensor(index)).equal(as_floats(PIXELS)[index])
    assert samples.labels.tolist() == [0, 1] * 25
    assert samples.class_names == ["dog", "cat"]
    assert samples.names[41] == "test-00001-of-00002.parquet#1"


def test_class_names_are_matched_to_the_models(tmp_path):
    file = write(tmp_path / "d.parquet", PIXELS[:2])
    assert load_data(file, class_names=["cat", "owl", "dog"]).labels.tolist() == [2, 0]
    assert load_data(file, class_names=["Hund", "Katze"]).labels.tolist() == [0, 1]
    with pytest.raises(InputError, match="'dog', 'cat'"):
        load_data(file, class_names=["tench", "goldfish", "shark"])


def test_splits_are_not_mixed(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / f"{split}-00000-of-00001.parquet", PIXELS[:2])
    with pytest.raises(InputError, match=r"test\*\.parquet"):
        load_data(tmp_path)


@pytest.mark.parametrize(("labels", "message"), [([-1, -1], "public"), ([0, None], "every row")])
def test_hidden_labels(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        load_data(write(tmp_path / "d.parquet", PIXELS[:2], labels))


def test_a_damaged_file_and_a_missing_library(tmp_path, monkeypatch):
    (tmp_path / "d.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="git lfs pull"):
        load_data(tmp_path / "d.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        load_data(tmp_path / "d.parquet")


def test_images_keep_the_sorted_order_beside_a_categorical(tmp_path):
    labels = pa.DictionaryArray.from_arrays([0, 1], ["dog", "cat"], ordered=True)
    samples = load_data(write(tmp_path / "d.parquet", PIXELS[:2], labels))
    assert (samples.labels.tolist(), samples.ranked) == ([1, 0], True)
