import pickle
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import jostle
from jostle.data.loading import load_data
from tests.report.runs import linear, samples

OPTIONS = {"eps": 4 / 255, "effort": "quick"}


def tensors():
    data = samples()
    return data.inputs(torch.arange(40)), data.labels


def masked():
    return OPTIONS | {"mask": torch.arange(8).reshape(1, 1, 8) < 6}


def goes_on_without_work(folder, result, **options):
    before = set((folder / "segments").iterdir())
    again = jostle.evaluate(linear(), tensors(), out=folder, **options)
    assert set((folder / "segments").iterdir()) == before
    assert (again.verdicts, again.forward_passes) == (result.verdicts, result.forward_passes)


def verifies(folder, result):
    outcome = jostle.verify(folder, linear(), tensors())
    assert (outcome.checked, outcome.failed) == (result.verdicts.count("broken"), ())
    assert outcome.checked > 0


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    return folder, jostle.evaluate(linear(), tensors(), out=folder, **masked())


@pytest.mark.parametrize("wrap", [tuple, lambda pair: TensorDataset(*pair)], ids=["memory", "disk"])
def test_a_saved_result_is_the_folder_that_out_writes(stored, tmp_path, wrap):
    result = jostle.evaluate(linear(), wrap(tensors()), **masked())
    result.save(tmp_path)
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in stored[0].iterdir()}
    for name in ("manifest.json", "samples.csv"):
        assert (tmp_path / name).read_bytes() == (stored[0] / name).read_bytes()
    assert jostle.load_result(tmp_path).to_dict() == result.to_dict()
    assert jostle.compare([tmp_path, stored[1]]).to_dict()["same_model"]
    verifies(tmp_path, result)
    goes_on_without_work(tmp_path, result, **masked())


def test_what_changes_after_the_run_is_not_recorded(tmp_path):
    model, (x, y), options = linear(), tensors(), masked()
    result = jostle.evaluate(model, (x, y), **options)
    next(model.parameters()).data[0, 0] += 1e-4
    options["mask"].fill_(True)
    x[3] = 0.5
    result.save(tmp_path)
    for job, part in (((model, tensors()), "model"), ((linear(), (x, y)), "data")):
        with pytest.raises(jostle.InputError, match=f"the {part} has other"):
            jostle.verify(tmp_path, *job)
        with pytest.raises(jostle.InputError, match=f"the {part} has other"):
            jostle.evaluate(*job, out=tmp_path, **masked())
    verifies(tmp_path, result)
    goes_on_without_work(tmp_path, result, **masked())


def test_a_result_is_saved_without_pictures_if_its_files_have_changed(tmp_path):
    x, y = tensors()
    np.savez(tmp_path / "data.npz", x=x.numpy(), y=y.numpy())
    result = jostle.evaluate(linear(), load_data(tmp_path / "data.npz"), **OPTIONS)
    np.savez(tmp_path / "data.npz", x=x[:2].numpy(), y=y[:2].numpy())
    result.save(tmp_path / "run")
    assert "The data changed" in (tmp_path / "run" / "report.html").read_text()
    verifies(tmp_path / "run", result)


def test_saving_never_spoils_another_run(stored, tmp_path):
    result = pickle.loads(pickle.dumps(jostle.evaluate(linear(), tensors(), **OPTIONS)))
    before = (stored[0] / "result.safetensors").read_bytes()
    with pytest.raises(jostle.InputError, match="holds another run"):
        result.save(stored[0])
    assert (stored[0] / "result.safetensors").read_bytes() == before
    with pytest.raises(jostle.InputError, match="already saved"):
        stored[1].save(tmp_path)
    result.save(tmp_path)
    next((tmp_path / "segments").iterdir()).unlink()
    result.save(tmp_path)  # as after a full disk, or when a notebook's cell runs again
    verifies(tmp_path, result)


def test_weights_that_cannot_be_read_stop_only_the_saving(tmp_path):
    model = linear()
    model.register_buffer("offloaded", torch.empty(3, device="meta"))
    result = jostle.evaluate(model, tensors(), **OPTIONS)
    assert result.clean_accuracy == 0.9
    with pytest.raises(jostle.InputError, match="could not be read"):
        result.save(tmp_path)


def zero_tail(path):
    whole = path.read_bytes()
    path.write_bytes(whole[: -len(whole) // 4].ljust(len(whole), b"\0"))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:20])


@pytest.mark.usefixtures("without_reports")
@pytest.mark.parametrize("damage", [zero_tail, cut_short])
@pytest.mark.parametrize("name", ["manifest.json", "origin.safetensors", "result.safetensors"])
def test_a_damaged_file_is_named_and_no_work_is_lost(stored, tmp_path, name, damage):
    folder = shutil.copytree(stored[0], tmp_path / "run")
    damage(folder / name)
    with pytest.raises(jostle.InputError, match=f"{name} is damaged.*Delete it"):
        jostle.load_result(folder)
    (folder / name).unlink()
    with pytest.raises(jostle.InputError, match="mask has other values"):
        goes_on_without_work(folder, stored[1], **OPTIONS, mask=~masked()["mask"])
    goes_on_without_work(folder, stored[1], **masked())
    verifies(folder, stored[1])


@pytest.mark.usefixtures("without_reports")
@pytest.mark.parametrize("damage", [zero_tail, cut_short])
def test_a_damaged_segment_is_named_and_its_work_is_redone(stored, tmp_path, damage):
    folder, examples = shutil.copytree(stored[0], tmp_path / "run"), stored[1]._examples
    path = folder / "segments" / f"{examples.segments[examples.segment.max()]}.safetensors"
    damage(path)
    again = partial(jostle.evaluate, linear(), tensors(), out=folder, **masked())
    for use in (again, lambda: list(jostle.load_result(folder).examples())):
        with pytest.raises(jostle.InputError, match=f"{path.name} is damaged.*Delete it"):
            use()
    path.unlink()
    assert again().verdicts == stored[1].verdicts
    verifies(folder, stored[1])


def test_a_file_managers_copies_are_passed_over(stored, tmp_path):
    folder = shutil.copytree(stored[0], tmp_path / "run")
    for path in list((folder / "segments").iterdir()):
        for name in ("{} (1)", "{} copy", "Copy of {}", "{}.sync-conflict-20260101-120000"):
            shutil.copy(path, path.with_stem(name.format(path.stem)))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7 Mac OS X")
    goes_on_without_work(folder, stored[1], **masked())
