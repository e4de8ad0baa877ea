"""Tell from a path which reader it needs."""

import importlib.util
from pathlib import Path

from jostle.data import cifar, mnist
from jostle.data.columns import Choice
from jostle.data.csv_table import CsvTable
from jostle.data.disk import Stamp
from jostle.data.features import read_features
from jostle.data.folders import read_folders
from jostle.data.image_list import find_file_column, read_image_list
from jostle.data.npz import read_npz
from jostle.data.source import Source
from jostle.errors import InputError

_TEST_SPLITS = ("test_batch", "test_batch.bin", "test", "test.bin", "t10k-images?idx3-ubyte*")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat", ".test")
_NATIVE_FOLDERS = ("", "raw/", "*MNIST/raw/", "cifar-10*/")


def read_source(path: Path, choice: Choice) -> Source:
    if path.is_dir():
        return _read_folder(path, choice)
    if path.suffix.lower() == ".parquet":
        shards = [path] if path.exists() else sorted(path.parent.glob(path.name))
        if shards:
            return _read_parquet(shards, choice)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path in --data.")
    with Stamp(path):
        return _read_file(path, choice)


def _read_file(path: Path, choice: Choice) -> Source:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, choice)
    if suffix in _TEXT_SUFFIXES:
        table = CsvTable(path, choice.label_column)
        if (files := find_file_column(table, choice)) is None:
            return read_features(table, choice)
        return read_image_list(table, files, choice)
    _refuse_choice(path, choice)
    if mnist.IMAGES.search(path.name):
        return mnist.read_mnist(path)
    if cifar.BATCH.fullmatch(path.name):
        return cifar.read_cifar(path)
    raise InputError(
        f"{path} is in no format that jostle reads. Give an .npz, .csv or .parquet file, a folder "
        "of class folders, a CIFAR batch, or MNIST's file of images. Save a workbook's sheet as "
        "CSV UTF-8, and unpack an archive."
    )


def _read_folder(root: Path, choice: Choice) -> Source:
    # One file for each folder: torchvision keeps MNIST both packed and unpacked.
    native = {
        file.parent: file
        for folder in _NATIVE_FOLDERS
        for name in _TEST_SPLITS
        for file in sorted(root.glob(folder + name), reverse=True)
        if file.is_file()
    }
    if len(native) > 1:
        raise InputError(f"{root} holds several sets. Name one of {', '.join(map(str, native))}.")
    if native:
        return read_source(next(iter(native.values())), choice)
    if shards := sorted(root.glob("*.parquet")) or sorted(root.glob("*/*.parquet")):
        return _read_parquet(shards, choice)
    _refuse_choice(root, choice)
    return read_folders(root)


def _refuse_choice(path: Path, choice: Choice) -> None:
    if choice.label_column or choice.ignore_columns:
        raise InputError(
            f"{path} is no CSV, Parquet or .npz file, and so has no columns. Leave out "
            "--label-column and --ignore-column."
        )


def _read_parquet(paths: list[Path], choice: Choice) -> Source:
    if importlib.util.find_spec("pyarrow") is None:
        raise InputError("Parquet files need pyarrow. Run `pip install pyarrow`.")
    from jostle.data.parquet import read_parquet

    return read_parquet(paths, choice)
