"""Write the run folder of a result that was found without one."""

from pathlib import Path

from torch import Tensor

from jostle.errors import InputError
from jostle.report.files import write_reports
from jostle.report.methods import summary
from jostle.results.measurement import Measurement
from jostle.results.store import Table
from jostle.runs.folder import RunFolder
from jostle.runs.journal import SampleKeys

_FILE_SUFFIXES = (".html", ".htm", ".csv", ".json", ".md", ".tex", ".pdf", ".svg", ".png")


def save_run(result: Measurement, path: str | Path) -> None:
    folder, origin, store = RunFolder(path), result._origin, result._examples.store
    if folder.path.suffix.lower() in _FILE_SUFFIXES and not folder.path.is_dir():
        raise InputError(
            f"save writes a folder, and not a file such as {folder.path.name}. Call "
            f"save({str(folder.path.with_suffix(''))!r}), and find report.html, samples.csv and "
            "result.json in it. For a picture, use plot().savefig()."
        )
    if isinstance(origin.place, Path):
        if origin.place.resolve() == folder.path.resolve():
            return
        raise InputError(f"This result is already saved in {origin.place}. Copy that folder.")
    if origin.manifest["model"] is None:
        raise InputError(
            "This result cannot be saved as a run, because the model's weights could not be read "
            "for their fingerprint. Keep to_dict(), to_frame() and examples() instead."
        )
    with folder.claimed():
        ours = set(folder.store.names()) <= set(store.names())
        if folder.begun and not (ours and folder.manifest().items() >= origin.manifest.items()):
            raise InputError(f"{folder.path} holds another run. Choose a new or empty folder.")
        keys = origin.place.sample_keys()
        folder.describe(origin.manifest, origin.place.threat)
        if keys is not None:
            folder.save_sample_keys(SampleKeys(keys, keys))
        for name in store.names():
            folder.store.write(name, _under_keys(store.whole(name), keys))
        folder.save_result(result, summary(result))
        assert origin.data is not None
        write_reports(
            result,
            origin.data,
            folder.path / "report.html",
            folder.path / "samples.csv",
            gallery=keys is not None,
        )


def _under_keys(segment: Table, keys: Tensor | None) -> Table:
    """A run without a folder names its samples by position, and a folder names them by `keys`.

    Without any, a later call finds the examples by position, and repeats the other jobs.
    """
    positions, jobs = segment.pop("sample_key"), segment.pop("job_key")
    if keys is None:
        return segment
    return segment | {"sample_key": keys[positions], "job_key": jobs - positions + keys[positions]}
