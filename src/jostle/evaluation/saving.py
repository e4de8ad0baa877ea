"""Write a result to a run folder, at the end of its run or afterwards."""

from pathlib import Path

from jostle.errors import InputError
from jostle.report.files import write_reports
from jostle.report.methods import summary
from jostle.results.measurement import Measurement
from jostle.results.store import DiskStore
from jostle.runs.folder import RunFolder

_FILE_SUFFIXES = (".html", ".htm", ".csv", ".json", ".md", ".tex", ".pdf", ".svg", ".png")


def write_result(folder: RunFolder, result: Measurement) -> None:
    """Write a result and its reports to a folder that holds its segments."""
    data, paths = result._origin.data, (folder.root / "report.html", folder.root / "samples.csv")
    assert data is not None
    folder.save_result(result, summary(result))
    try:
        write_reports(result, data, *paths)
    except (InputError, OSError):  # the data's files have changed, or are gone
        write_reports(result, data, *paths, gallery=False)


def save_run(result: Measurement, path: str | Path) -> None:
    """Write the whole run folder of a result that was found without one."""
    folder, origin, store = RunFolder(path), result._origin, result._examples.store
    if folder.path.suffix.lower() in _FILE_SUFFIXES and not folder.path.is_dir():
        raise InputError(
            f"save writes a folder, and not a file such as {folder.path.name}. Call "
            f"save({str(folder.path.with_suffix(''))!r}), and find report.html, samples.csv and "
            "result.json in it. For a picture, use plot().savefig()."
        )
    if origin.place is not None:
        if isinstance(store, DiskStore) and store.folder.resolve() == folder.store.folder.resolve():
            return
        raise InputError(f"This run is already saved in {origin.place}. Copy that folder.")
    if origin.manifest["model"] is None:
        raise InputError(
            "This result cannot be saved as a run, because the model's weights could not be read "
            "for their fingerprint. Keep to_dict(), to_frame() and examples() instead."
        )
    with folder.claimed():
        ours = set(folder.store.names()) <= set(store.names())
        if folder.begun and not (ours and folder.origin().manifest == origin.manifest):
            raise InputError(f"{folder.path} holds another run. Choose a new or empty folder.")
        folder.describe(origin)
        for name in store.names():
            folder.store.write(name, store.read(name))
        write_result(folder, result)
