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
        CLEAN.replace("file", "photo"),
        CLEAN.replace("10", "10.000").replace("2", "2.000"),
        "id,scan,label\n7,im/b é.png,10\n8,im/a.png,2",
        "10,im/b é.png\n2,im/a.png",
        '"im/b é.png" 10\nim/a.png 2',
        "Target,production\nRows,2\n" + CLEAN,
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
        (CLEAN + "im/c.png,1", r"Line 4 .*c\.png' is no file"),
        (CLEAN + "im/a.png,", "Line 4 .* no label"),
        (CLEAN + "im/a.png,1.000", "Line 4 .*'1.000'"),
        (CLEAN + "im/a.png,-1", "Line 4 .*'-1'"),
        (CLEAN + "im/a.png,1,5", "3 cells"),
        (CLEAN + "im/a.png,N/A", "'N/A' for a label"),
        ("im/a.png,Cat\nim/a.png,cat", "Line 2 .*'cat', and an earlier one 'Cat'"),
        ("im/a.png,cat.\nim/a.png,cat", r"'cat', and an earlier one 'cat\.'"),
        ("file,label,target\nim/a.png,1,2", "'label' and 'target'"),
        ("left,right,label\nim/a.png,im/a.png,1", "'left', 'right' could hold the images"),
        ("file,label\n", "no rows"),
        ("a,b\n1,2", "--label-column"),
        (CLEAN + "im/a.png,#DIV/0!", "Line 4 .*'#DIV/0!'"),
        (CLEAN + "im/a.png,1O", "Line 4 .*'1O'.*whole numbers"),
        ("im/a.png,2\n" + CLEAN, "Line 1 .* header comes only on line 2"),
        ('file,label,note\nim/a.png,1,"oops\nim/a.png,2,', "Line 2 .* never closed"),
        ("file\nim/a.png\nim/b é.png", "without labels"),
    ],
)
def test_doubtful_files_are_refused(tmp_path, pixels, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_another_encoding_is_named(tmp_path, pixels):
    with pytest.raises(InputError, match="CSV UTF-8"):
        load(tmp_path, CLEAN, "cp1252")


@pytest.mark.parametrize(
    "text",
    ["file,label\n#1.png,1\n2.png,0", "#1.png,1\n2.png,0", "no,file,label\n#3,#1.png,1\n4,2.png,0"],
)
def test_a_row_may_begin_with_a_hash(tmp_path, text):
    write_images(tmp_path, ["#1.png", "2.png"])
    samples = load(tmp_path, text)
    assert (samples.names, samples.labels.tolist()) == (["#1.png", "2.png"], [1, 0])
    assert not samples.notices


def test_rows_that_are_commented_out_are_counted(tmp_path, pixels):
    samples = load(tmp_path, "# made by hand\n" + CLEAN + "#im/a.png,1\n# im/a.png,0\n")
    assert len(samples) == 2
    assert samples.notices[0][1].startswith("2 rows of the data were left out, such as line 5.")


def test_a_class_file_vouches_for_odd_labels(tmp_path, pixels):
    (tmp_path / "t.csv").write_text("im/a.png,3+\nim/a.png,1\nim/a.png,2")
    assert load_data(tmp_path / "t.csv", class_names=["1", "2", "3+"]).labels.tolist() == [2, 0, 1]


def test_a_file_is_found_whichever_way_its_accent_is_stored(tmp_path, pixels):
    assert everything(load(tmp_path, CLEAN.replace("é", "e\u0301"))).equal(as_floats(pixels))


@pytest.mark.parametrize("header", ["", "path\n", "photo\n"])
def test_a_list_of_paths_is_labelled_by_their_folders(tmp_path, header):
    files = ["n03028079/a, b c.JPEG", "n01440764/ILSVRC2012_val_00000293.JPEG"]
    write_images(tmp_path, [*files, "n01440764/unlisted.JPEG"])
    samples = load(tmp_path, header + "\n".join(files))
    assert (samples.names, samples.labels.tolist()) == (files, [497, 0])


def test_the_column_of_labels_can_be_named(tmp_path, pixels):
    (tmp_path / "t.csv").write_text("file,label,Coarse kind\nim/a.png,7,1")
    assert load_data(tmp_path / "t.csv", label_column="coarse kind").labels.tolist() == [1]


def test_a_second_column_of_labels_is_mentioned(tmp_path, pixels):
    samples = load(tmp_path, "file,label,true_label\nim/a.png,1,2")
    ((code, message),) = samples.notices
    assert (samples.labels.tolist(), code, "'true_label'" in message) == ([1], "label-column", True)


@pytest.mark.parametrize("folder", ["", "images/", "train/"])
def test_a_folder_of_images_points_to_its_list(tmp_path, folder):
    write_images(tmp_path, [f"{folder}a.png", f"{folder}b.png"])
    (tmp_path / "labels.csv").write_text(f"file,label\n{folder}a.png,0\n{folder}b.png,1")
    with pytest.raises(InputError, match=r"labels\.csv lists the images.*--data"):
        load_data(tmp_path)
