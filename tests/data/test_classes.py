"""Which output a named class stands for."""

import pytest
from torchvision.models import ResNet18_Weights

from jostle.data.loading import load_data
from jostle.data.question import class_numbers
from jostle.errors import InputError
from tests.data.files import write_images

IMAGENET_NAMES = ResNet18_Weights.DEFAULT.meta["categories"]
TENCH_AND_CHURCH = ["n01440764", "n03028079"]


@pytest.fixture
def labels(tmp_path):
    def labels(folders, outputs=None, **options):
        write_images(tmp_path / "set", [f"{name}/1.png" for name in folders])
        counter = outputs and (lambda x: outputs)
        return load_data(tmp_path / "set", count_outputs=counter, **options).labels.tolist()

    return labels


@pytest.mark.parametrize(
    ("folders", "options", "expected"),
    [
        (TENCH_AND_CHURCH, {}, [0, IMAGENET_NAMES.index("church")]),
        (TENCH_AND_CHURCH, {"outputs": 1000}, [0, 497]),
        (TENCH_AND_CHURCH, {"class_names": IMAGENET_NAMES}, [0, 497]),
        (TENCH_AND_CHURCH, {"outputs": 2}, [0, 1]),
        (TENCH_AND_CHURCH, {"synsets": ["n03028079", "n00000001", "n01440764"]}, [2, 0]),
        (["Great_white_shark", "goldfish"], {"class_names": IMAGENET_NAMES}, [2, 1]),
        (["cat", "hound"], {"class_names": ["dog, hound", "bird", "Cat"]}, [2, 0]),
        (["0", "10", "2"], {}, [0, 10, 2]),
        (["cat", "dog"], {"outputs": 2}, [0, 1]),
    ],
)
def test_folders_find_their_outputs(labels, folders, options, expected):
    assert labels(folders, **options) == expected


@pytest.mark.parametrize(
    ("folders", "options", "message"),
    [
        (["n01440764", "n99999999"], {}, "1 of .* 'n99999999'"),
        (["n01440764", "n99999999"], {"class_names": IMAGENET_NAMES}, "1 of .* 'n99999999'"),
        (TENCH_AND_CHURCH, {"outputs": 10}, "2 classes .* has 10"),
        (["cat", "dog"], {"outputs": 1000}, "--classes"),
        (["cats", "dogs"], {"class_names": ["dog", "cat"]}, "'cats', 'dogs'"),
        (["crane"], {"class_names": ["crane", "crane", "owl"]}, "no single class"),
    ],
)
def test_a_doubtful_match_is_refused(labels, folders, options, message):
    with pytest.raises(InputError, match=message):
        labels(folders, **options)


def test_a_class_file_settles_the_order(labels, tmp_path):
    text = "\ufeffowl\r\nn03028079 church, church building\r\nn01440764\r\n\r\n"
    (tmp_path / "classes.txt").write_bytes(text.encode())
    assert labels(TENCH_AND_CHURCH, classes=tmp_path / "classes.txt") == [2, 1]


def test_accents_match_in_either_form(labels):
    assert labels(["Cafe\u0301", "th\u00e9"], class_names=["the\u0301", "x", "caf\u00e9"]) == [2, 0]


def test_a_typed_class_finds_its_decomposed_folder(tmp_path):
    write_images(tmp_path, ["a/1.png", "cafe\u0301/1.png"])
    assert class_numbers("targets", ["caf\u00e9"], load_data(tmp_path)) == [1]


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("owl,dog,cat", []),
        ('["owl", "dog", "cat"]', []),
        ("class\nowl\ndog\ncat", ["unread-rows"]),
        ("id,name\n0,owl\n1,dog\n2,cat", ["unread-rows"]),
        ("name\ndog\ncat", []),
        ("owl\ndog\ncat\nbee", ["class-count"]),
    ],
)
def test_a_class_file_shifts_no_label_in_silence(tmp_path, text, codes):
    write_images(tmp_path / "set", ["cat/1.png", "dog/1.png"])
    (file := tmp_path / "classes.txt").write_text(text)
    samples = load_data(tmp_path / "set", classes=file, count_outputs=lambda _: 3)
    assert (samples.labels.tolist(), [code for code, _ in samples.notices]) == ([2, 1], codes)


def test_two_labels_for_one_output_are_mentioned(tmp_path):
    write_images(tmp_path, ["cat/1.png", "dog/1.png"])
    samples = load_data(tmp_path, class_names=["owl", "cat, dog"])
    assert (samples.labels.tolist(), samples.notices[0][0]) == ([1, 1], "merged-classes")
