"""Keep a command's outputs from replacing its inputs, or each other."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import permutations
from pathlib import Path

from jostle.errors import InputError

# What MNIST's images and CIFAR's batches are read with, from the same folder.
_COMPANIONS = ("*idx1-ubyte*", "*meta", "*meta.txt", "*_label_names.txt")
_RUN_FILES = (
    *("manifest.json", "result.json", "report.html", "samples.csv", "segments", ".lock"),
    *("result.safetensors", "origin.safetensors", "threat.safetensors", "sample_keys.safetensors"),
)


def require_place(file: Path | None, run: Path | None = None, own: str = "") -> Path | None:
    """Check that `file` has a folder. Give None if it is the file `own` that `run` gets anyway."""
    if file is None or (run and _resolved(file) == _resolved(run) / own):
        return None
    in_run = run and _resolved(file.parent) == _resolved(run)
    if file.is_dir() or not (file.parent.is_dir() or in_run):
        raise InputError(f"Cannot write {file}. Name a file in a folder that exists.")
    return file


def refuse_overwriting(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], run: Path | None = None
) -> None:
    """Raise an `InputError` if an output would replace an input or another output.

    An input folder stands for all that it holds, and None for a flag that was left out. The files
    of the run folder `run` are outputs too. No link or other spelling of a path hides a file.
    """
    written = [path.expanduser() for path in (*outputs, *run_files(run)) if path]
    for inner, outer in permutations(written, 2):
        if _spelled_out(inner).is_relative_to(_spelled_out(outer)):
            raise InputError(f"Writing {inner} would clash with {outer}. Choose another path.")
    existing: dict[object, Path] = {key: path for path in written if (key := _identity(path))}
    if not existing:  # which spares a large data set from being listed
        return
    for source in (path.expanduser() for path in inputs if path):
        for path in (source, *_files_in(source, run)):
            if output := existing.get(_identity(path)):
                raise InputError(
                    f"Writing to {output} would overwrite {path}, which this command needs. "
                    "Choose another path for the output."
                )


def run_files(*runs: Path | None) -> list[Path]:
    return [run / name for run in runs if run for name in _RUN_FILES]


def model_files(*specs: str | None) -> list[Path]:
    """List the files or folders that the names of models or attacks may point to."""
    files = []
    for spec in filter(None, specs):
        prefix, _, rest = spec.partition(":")
        name, _, checkpoint = rest.partition("=")
        source = f"{prefix}:{name}".rpartition(":")[0]
        code = source if source.endswith(".py") else f"{source.replace('.', '/')}.py"
        hub_folder = name if prefix in ("timm", "hf") else ""
        files += [Path(text) for text in (code, hub_folder, checkpoint) if text]
    return files


def data_files(data: Path | None) -> Iterator[Path]:
    """List what --data stands for: its own path, a pattern's matches and their companions."""
    if data is not None:
        yield (data := data.expanduser())
        for pattern in (data.name, *_COMPANIONS) if data.name and not data.is_dir() else ():
            yield from data.parent.glob(pattern.replace("**", "*"))


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def _spelled_out(path: Path) -> Path:
    """Spell a file that may not exist yet as macOS and Windows would compare it."""
    return Path(unicodedata.normalize("NFC", str(_resolved(path))).casefold())


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = _resolved(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _files_in(folder: Path, left_out: Path | None) -> Iterator[Path]:
    seen = {left_out and _identity(left_out)}
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (identity := _identity(Path(parent))) in seen:  # as through a link to a folder above
            folders.clear()
        else:
            seen.add(identity)
            yield from (Path(parent, name) for name in files)
