"""CSV files of file and label."""

import pytest

from jostle.data.loading import load_data
from jostle.errors import InputError
from tests.data.files import as_floats, everything, write_images

CLEAN = "file,label\nim/b é.png,10\nim/a.png,2\n"


@pytest.fixture
def pixels(tmp_path):
    return write_images(tmp_path, ["im/b é.png", "im/a.png"])


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.CSV").write_bytes(text.encode(encoding))
    return load_data(tmp_path / "t.CSV")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("file,label", "File Name,LABEL"),
        CLEAN.replace("10", "1.000000e+01").replace("2", "２"),
        CLEAN.removeprefix("file,label\n"),
        "Validation set, March\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        ',label,class,path\n0,10.0,"a, b",im/b é.png\n1,2.0,c,im/a.png',
    ],
)
def test_files_as_people_save_them(tmp_path, pixels, text):
    samples = load(tmp_path, text)
    assert samples.labels.tolist() == [10, 2]
    assert samples.names == ["im/b é.png", "im/a.png"]
    assert everything(samples).equal(as_floats(pixels))


def test_named_labels(tmp_path, pixels):
    samples = load(tmp_path, CLEAN.replace("10", "dog").replace("2", "cat"))
    assert (samples.labels.tolist(), samples.class_names) == ([1, 0], ["cat", "dog"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "im/c.png,1", r"Line 4 .*c\.png is no file"),
        (CLEAN + "im/a.png,", "Line 4 .* no label"),
        (CLEAN + "im/a.png,1.000", "Line 4 .*'1.000'"),
        (CLEAN + "im/a.png,-1", "Line 4 .*'-1'"),
        (CLEAN + "im/a.png,1,5", "3 cells"),
        (CLEAN + "im/a.png,N/A", "'N/A' for a label"),
        ("im/a.png,Cat\nim/a.png,cat", "'Cat' and 'cat'"),
        ("im/a.png,cat.\nim/a.png,cat", r"'cat' and 'cat\.'"),
        ("file,label,target\nim/a.png,1,2", "'label' and 'target'"),
        ("file,label\n", "lists no images"),
        ("a,b\n1,2", "file,label"),
    ],
)
def test_doubtful_files_are_refused(tmp_path, pixels, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_another_encoding_is_named(tmp_path, pixels):
    with pytest.raises(InputError, match="CSV UTF-8"):
        load(tmp_path, CLEAN, "cp1252")
