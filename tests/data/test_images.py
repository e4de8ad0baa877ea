"""Class folders, and images as people see them."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision import datasets, transforms

from jostle.data.loading import load_data
from jostle.data.subset import limit
from jostle.errors import InputError
from tests.data.files import as_floats, everything, noise, write_images


@pytest.fixture
def seen(tmp_path):
    def seen(image, suffix="png", **saving):
        (tmp_path / "a").mkdir()
        image.save(tmp_path / "a" / f"image.{suffix}", **saving)
        return (everything(load_data(tmp_path))[0] * 255).round().permute(1, 2, 0).tolist()

    return seen


@pytest.mark.parametrize("shape", [(41, 67, 3), (70, 33, 3)])
@pytest.mark.parametrize("resize", [None, 27])
def test_folders_agree_with_torchvision(tmp_path, shape, resize):
    write_images(tmp_path, ["b/2.png", "b/10.PNG", "b/deep/0.png", "a/z.png", "C/1.png"], shape)
    steps = [transforms.Resize(resize or 20), transforms.CenterCrop(20), transforms.ToTensor()]
    reference = datasets.ImageFolder(tmp_path, transforms.Compose(steps))
    samples = load_data(tmp_path, size=20, resize=resize)
    assert everything(samples).equal(torch.stack([x for x, _ in reference]))
    assert samples.labels.tolist() == reference.targets
    assert samples.class_names == reference.classes


def test_what_file_managers_leave_is_skipped(tmp_path):
    write_images(tmp_path, ["a/1.png", "a/._1.png", ".ipynb_checkpoints/1.png", "a/Thumbs.db"])
    (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")
    assert load_data(tmp_path).names == ["a/1.png"]


def test_a_folder_of_splits_is_refused(tmp_path):
    write_images(tmp_path, ["train/a/1.png", "val/a/1.png"])
    with pytest.raises(InputError, match="splits train, val"):
        load_data(tmp_path)


def test_transparency_shows_white(seen):
    pixels = np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8)
    assert seen(Image.fromarray(pixels)) == [[[255] * 3, [127] * 3, [1, 2, 3]]]


def test_palette(seen):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([10, 20, 30, 40, 50, 60])
    assert seen(image, transparency=1) == [[[10, 20, 30], [255] * 3]]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled_not_clipped(seen, suffix):
    image = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert seen(image, suffix) == [[[0], [100], [255]]]


def test_cmyk(seen):
    assert seen(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "jpg", quality=100) == [[[0, 255, 255]]]


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_agrees_with_pillow(seen, tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    pixels = seen(Image.fromarray(noise(2, 3, 3)), suffix, exif=exif)
    with Image.open(tmp_path / f"a/image.{suffix}") as image:
        assert pixels == np.asarray(ImageOps.exif_transpose(image)).tolist()


def test_a_jpeg_is_turned_although_another_tag_has_a_wrong_type(seen):
    turn = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)  # a quarter clockwise
    text_for_a_fraction = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turn + text_for_a_fraction + bytes(4)
    pixels = np.repeat([[0, 255]] * 8, 8, axis=1).astype(np.uint8)
    turned = seen(Image.fromarray(pixels), "jpg", exif=exif, quality=100)
    assert turned == np.rot90(pixels, -1)[..., None].tolist()


def write_sixteen_bits(root, values):
    (root / "a").mkdir()
    for n, value in enumerate(values):
        Image.fromarray(np.full((1, 1), value, np.uint16)).save(root / f"a/{n:02}.png")


def test_dark_frames_among_sixteen_bit_images_are_read(tmp_path):
    write_sixteen_bits(tmp_path, [200, 65535, *[257 * 3] * 38])
    assert (everything(load_data(tmp_path)).flatten() * 255).round().tolist() == [1, 255, *[3] * 38]


@pytest.mark.parametrize("bits", [8, 12, 14])
def test_fewer_bits_in_sixteen_bit_files_are_refused(tmp_path, bits):
    write_sixteen_bits(tmp_path, [0, 2**bits - 1, 100])
    with pytest.raises(InputError, match="14 bits or fewer"):
        everything(load_data(tmp_path))


def test_a_grey_set_has_one_channel_unless_three_are_asked_for(tmp_path):
    grey = as_floats(write_images(tmp_path, ["a/1.png", "b/1.png"], (6, 8))[..., None])
    assert everything(load_data(tmp_path)).equal(grey)
    for options in ({"channels": 3}, {"prepare": lambda image: image}):
        assert everything(load_data(tmp_path, **options)).equal(grey.repeat(1, 3, 1, 1))
    write_images(tmp_path, ["c/1.png"])
    assert everything(load_data(tmp_path))[:2].equal(grey.repeat(1, 3, 1, 1))


def test_a_rare_colour_image_among_grey_ones_is_not_flattened(tmp_path):
    write_images(tmp_path, [f"a/{i:02}.png" for i in range(60)], (6, 8))
    write_images(tmp_path, ["a/01.png"])
    with pytest.raises(InputError, match=r"a/01\.png is in colour"):
        everything(load_data(tmp_path))


@pytest.mark.parametrize("kept", [0, 60])
def test_a_broken_image_is_named(tmp_path, kept):
    write_images(tmp_path, ["a/1.png", "a/2.png"])
    (tmp_path / "a/2.png").write_bytes((tmp_path / "a/2.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"a/2\.png"):
        everything(load_data(tmp_path))


def test_sizes_must_agree_and_be_sane(tmp_path):
    write_images(tmp_path, ["a/1.png"])
    write_images(tmp_path, ["a/2.png"], (1, 5000, 3))
    with pytest.raises(InputError, match=r"a/2\.png is 5000×1 .* --size"):
        everything(load_data(tmp_path))
    with pytest.raises(InputError, match="as long as wide"):
        everything(load_data(tmp_path, size=224))


def test_only_the_images_in_use_are_decoded_and_only_once(tmp_path):
    pixels = write_images(tmp_path, [f"{i // 10}/{i:02}.png" for i in range(40)])
    calls = []
    samples = load_data(tmp_path, prepare=lambda image: calls.append(1) or image)
    samples = limit(samples, 5)
    calls.clear()
    for index in ([4, 4, 1], [0, 1, 2, 3, 4], [3, 0]):
        inputs = samples.inputs(torch.tensor(index))
        assert inputs.equal(as_floats(pixels)[samples.origin[index]])
        inputs.zero_()
    assert len(calls) == 5


def test_files_that_are_left_out_are_counted(tmp_path):
    unread = ["a/2.heic", "a/3.jp2", "a/4", "loose.png"]
    write_images(tmp_path, ["a/1.png", "README.md", "a/Thumbs.db", "a/.DS_Store", *unread])
    ((code, message),) = load_data(tmp_path).notices
    assert code == "unread-files"
    assert message.startswith("4 files of the data were left out, such as 'a/2.heic'.")


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_bytes_in_a_wider_type_do_not_turn_black(seen, dtype):
    with pytest.raises(InputError, match="no fixed scale"):
        seen(Image.fromarray(np.array([[0, 100, 255]], dtype)), "tif")


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    write_images(tmp_path, ["a/1.png"])
    png = bytearray((tmp_path / "a/1.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a/1.png").write_bytes(png)
    with pytest.raises(InputError, match=r"a/1\.png has more than 120,000,000 pixels"):
        load_data(tmp_path, size=224)


def test_images_of_the_hubs_size_are_not_cropped_again_in_silence(tmp_path):
    pixels = write_images(tmp_path, ["a/1.png", "b/1.png"], (10, 10, 3))
    zoom = transforms.Compose([transforms.Resize(12), transforms.CenterCrop(10)])
    ((code, message),) = load_data(tmp_path, prepare=zoom).notices
    assert code == "resized-again"
    assert "--size 10" in message
    cured = load_data(tmp_path, prepare=zoom, size=10)
    assert everything(cured).equal(as_floats(pixels))
    assert not cured.notices
    for harmless in (transforms.Resize(10), transforms.Resize(8)):
        assert not load_data(tmp_path, prepare=harmless).notices
