import copy
import errno
import json
import os
import shutil
import time
from itertools import count, pairwise
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import jostle
from jostle.files import write_checked_json
from jostle.results.store import TemporaryStore
from jostle.runs import dispatcher
from jostle.runs.folder import RunFolder
from tests.checks import Counting, assert_backed
from tests.linear import linear_case

pytestmark = pytest.mark.usefixtures("without_reports")

OPTIONS = {"eps": 0.12, "radii": [0.06], "batch_size": 32, "effort": "quick"}


@pytest.fixture(scope="module")
def job(digits):
    model, x, y = digits
    return model, (x[:100], y[:100])


@pytest.fixture(scope="module")
def finished(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, jostle.evaluate(*job, out=folder, **OPTIONS)


def assert_same(result, expected):
    assert result.complete
    assert result.verdicts == expected.verdicts
    assert result.curve == expected.curve
    assert result.broken_by == expected.broken_by
    torch.testing.assert_close(result.adversarial, expected.adversarial, atol=1e-3, rtol=0)


def segments(folder):
    return {path.name: path.read_bytes() for path in (folder / "segments").iterdir()}


def test_a_folder_changes_nothing_and_holds_everything(job, finished):
    folder, result = finished
    assert_same(result, jostle.evaluate(*job, **OPTIONS))
    stored = jostle.load_result(folder)
    assert stored.to_dict() == result.to_dict() == json.loads((folder / "result.json").read_text())
    assert (stored.verdicts, stored.broken_by) == (result.verdicts, result.broken_by)
    assert stored.margins.equal(result.margins)
    assert all(examples.equal(result.adversarial[rows]) for rows, examples in stored.examples())
    assert sum(len(rows) for rows, _ in stored.examples()) == result.verdicts.count("broken")
    assert (folder / "report.html").stat().st_size > 0
    assert len((folder / "samples.csv").read_text().splitlines()) == 101


def test_a_finished_run_is_not_searched_again(job, finished):
    counting = Counting(job[0])
    folder, result = finished
    assert_same(jostle.evaluate(counting, job[1], out=folder, **OPTIONS), result)
    assert sum(counting.forwards) < 5 * result.count < result.forward_passes / 3


@pytest.mark.parametrize("calls", [22, 60])
def test_ctrl_c_loses_no_stored_work(job, finished, tmp_path, calls, monkeypatch):
    monkeypatch.setattr(dispatcher, "_SAVE_EVERY", 0)
    model, data = job
    left = iter(range(calls))

    def interrupted(x):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return model(x)

    with pytest.raises(KeyboardInterrupt):
        jostle.evaluate(interrupted, data, out=tmp_path, **OPTIONS)
    with pytest.raises(jostle.InputError, match="interrupted"):
        jostle.load_result(tmp_path)
    earlier = segments(tmp_path)
    assert earlier
    assert_same(jostle.evaluate(*job, out=tmp_path, **OPTIONS | {"batch_size": 50}), finished[1])
    assert earlier.items() <= segments(tmp_path).items()


@pytest.mark.parametrize("writes", [0, 1, 5])
def test_a_full_disk_leaves_a_run_that_goes_on(job, finished, tmp_path, writes, monkeypatch):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            jostle.evaluate(*job, out=tmp_path, **OPTIONS)
    assert_same(jostle.evaluate(*job, out=tmp_path, **OPTIONS), finished[1])


@pytest.mark.parametrize("limit", [{"max_passes": 600}, {"time_limit": 1e-6}])
def test_a_limit_gives_a_partial_result_that_can_be_finished(job, finished, tmp_path, limit):
    partial = jostle.evaluate(*job, out=tmp_path, **OPTIONS, **limit)
    assert not partial.complete
    assert not partial.reliable
    assert "survived" not in partial.verdicts
    assert partial.verdicts.count("unfinished") >= finished[1].verdicts.count("survived")
    assert partial.forward_passes + partial.backward_passes <= limit.get("max_passes", 400)
    assert "partial" in {warning.code for warning in partial.warnings}
    assert_backed(partial, job[0], *job[1], OPTIONS["eps"])
    assert not jostle.verify(tmp_path, *job).failed
    assert_same(jostle.evaluate(*job, out=tmp_path, **OPTIONS), finished[1])


def test_a_round_of_several_stages_resumes_at_any_job(job, finished, tmp_path):
    """Each call gets a little further, so a round's stages are stored by different calls."""
    whole = finished[1].forward_passes + finished[1].backward_passes
    for limit in range(whole // 3, whole, whole // 12):
        partial = jostle.evaluate(*job, out=tmp_path, max_passes=limit, **OPTIONS)
        assert partial.forward_passes + partial.backward_passes <= limit
    result = jostle.evaluate(*job, out=tmp_path, **OPTIONS)
    assert_same(result, finished[1])
    assert [(point.stage, point.robust_accuracy) for point in result.history] == [
        (point.stage, point.robust_accuracy) for point in finished[1].history
    ]


def test_a_distant_time_limit_costs_no_model_calls(job, finished):
    result = jostle.evaluate(*job, time_limit=1e6, **OPTIONS)
    assert result.model_calls == finished[1].model_calls


def test_each_call_under_a_time_limit_is_counted_and_gets_further(job, tmp_path, monkeypatch):
    """The model has no gradient, so its jobs are long. Each pass takes a millisecond."""
    weights, seen = [one.detach().numpy() for one in job[0].parameters()], [0]
    monkeypatch.setattr(time, "monotonic", lambda: seen[0] / 1000)

    def in_numpy(x):
        seen[0] += len(x)
        hidden = x.detach().flatten(1).numpy() @ weights[0].T + weights[1]
        return torch.from_numpy(hidden.clip(min=0) @ weights[2].T + weights[3])

    data, jobs = [part[:12] for part in job[1]], []
    for calls in range(1, 4):
        result = jostle.evaluate(in_numpy, data, eps=0.12, time_limit=1.5, out=tmp_path)
        assert not result.complete
        assert seen[0] - 100 * calls <= result.forward_passes <= seen[0] <= 2200 * calls
        jobs.append(sum(len(load_file(path)["job"]) for path in (tmp_path / "segments").iterdir()))
    assert all(before < after for before, after in pairwise(jobs))


def test_a_run_with_a_function_resumes_to_the_same_margins(job, tmp_path):
    def one_step(model, x, y):
        return jostle.Attack(steps=1)(model, x, y, eps=0.2)

    options = {"eps": 0.2, "attacks": [one_step], "effort": "quick"}
    assert not jostle.evaluate(*job, out=tmp_path, max_passes=500, **options).complete
    resumed, whole = (
        jostle.evaluate(*job, out=tmp_path, **options),
        jostle.evaluate(*job, **options),
    )
    torch.testing.assert_close(resumed.margins, whole.margins, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("error")
def test_a_temporary_store_goes_without_a_warning():
    folder = TemporaryStore().folder
    assert not folder.exists()


def nudged(model):
    model = copy.deepcopy(model)
    model[-1].bias.data[0] += 1e-6
    return model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, x, y: {"eps": 0.1}, "eps was 0.12 and is now 0.1"),
        (lambda m, x, y: {"seed": 1}, "seed was 0"),
        (lambda m, x, y: {"norm": "L2"}, "norm was Linf"),
        (lambda m, x, y: {"data": (x[:-1], y[:-1])}, "the data has other inputs"),
        (lambda m, x, y: {"mask": torch.eye(8)[None]}, "mask was False"),
        (lambda m, x, y: {"model": nudged(m)}, "the model has other"),
        (lambda m, x, y: {"model": lambda x: m(1 - x)}, "the model has other"),
        (lambda m, x, y: {"data": (x, y.roll(1))}, "the data has other labels"),
        (lambda m, x, y: {"data": (torch.cat([x[:-1], x[:1]]), y)}, "the data has other inputs"),
    ],
)
def test_a_changed_run_is_refused_by_name(job, finished, change, message):
    model, data = job
    before = segments(finished[0])
    arguments = {"model": model, "data": data, "out": finished[0]} | OPTIONS | change(model, *data)
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(**arguments)
    assert segments(finished[0]) == before


def test_other_peoples_folders_are_left_alone(job, finished, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    for out in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(jostle.InputError, match="not a jostle run"):
            jostle.evaluate(*job, out=out, **OPTIONS)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    with (
        RunFolder(finished[0]).claimed(),
        pytest.raises(jostle.InputError, match="Another process"),
    ):
        jostle.evaluate(*job, out=finished[0], **OPTIONS)


def test_segments_without_a_manifest_are_not_adopted(job, finished, tmp_path):
    shutil.copytree(finished[0] / "segments", tmp_path / "segments")
    with pytest.raises(jostle.InputError, match="not a jostle run"):
        jostle.evaluate(*job, out=tmp_path, eps=0.3)


def test_a_random_model_resumes_unless_its_noise_changes(job, tmp_path):
    def noisy(size):
        return lambda x: job[0](x + size * torch.randn_like(x))

    first = jostle.evaluate(noisy(0.02), job[1], eps=0, out=tmp_path)
    assert jostle.evaluate(noisy(0.02), job[1], eps=0, out=tmp_path).verdicts == first.verdicts
    for size in (0, 2):
        with pytest.raises(jostle.InputError, match="the model has other"):
            jostle.evaluate(noisy(size), job[1], eps=0, out=tmp_path)


@pytest.mark.parametrize("part", [0, 1], ids=["inputs", "labels"])
def test_data_that_changes_in_memory_during_a_run_changes_nothing(job, finished, tmp_path, part):
    data, calls = [tensor.clone() for tensor in job[1]], count()

    def model(x):
        if next(calls) == 30:
            data[part].copy_(data[part].roll(1, 0))
        return job[0](x)

    result = jostle.evaluate(model, data, out=tmp_path, **OPTIONS)
    assert not data[part].equal(job[1][part])
    assert_same(result, finished[1])
    assert not jostle.verify(tmp_path, *job).failed


def test_a_loaded_result_keeps_its_examples_in_another_directory(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(finished[0].parent)
    stored = jostle.load_result(finished[0].name)
    monkeypatch.chdir(tmp_path)
    assert sum(len(rows) for rows, _ in stored.examples()) == stored.verdicts.count("broken")


@pytest.mark.parametrize("forge", [lambda x, adv: x, lambda x, adv: 1 - x], ids=["clean", "far"])
def test_verify_finds_a_forged_example(job, finished, tmp_path, forge):
    folder, result = shutil.copytree(finished[0], tmp_path / "run"), finished[1]
    outcome = jostle.verify(folder, *job)
    assert (outcome.checked, outcome.failed) == (result.verdicts.count("broken"), ())
    sample, examples = result.verdicts.index("broken"), result._examples
    path = folder / "segments" / f"{examples.segments[examples.segment[sample]]}.safetensors"
    table = {name: column.clone() for name, column in load_file(path).items()}
    table["examples"][examples.row[sample]] = forge(job[1][0][sample], result.adversarial[sample])
    save_file(table, path)
    assert jostle.verify(folder, *job).failed == (sample,)
    with pytest.raises(jostle.InputError, match="the model has other"):
        jostle.verify(folder, nudged(job[0]), job[1])


@pytest.fixture
def first_release(tmp_path):
    """A copy of a folder that the first release wrote, and its call. Never regenerate it."""
    original = Path(__file__).parent / "format_1"
    tensors = load_file(original.with_suffix(".safetensors"))
    model = linear_case(classes=3, shape=(4,))[0]
    model[1].load_state_dict({"weight": tensors["weight"], "bias": tensors["bias"]})
    folder = shutil.copytree(original, tmp_path / "run")
    settings = json.loads((folder / "manifest.json").read_text())["settings"]
    options = {name: settings[name] for name in ("eps", "norm", "radii", "effort", "audit", "seed")}
    options["mask"] = load_file(folder / "threat.safetensors")["mask"]
    return folder, (model, (tensors["x"], tensors["y"])), options


def test_a_run_of_format_1_opens_whole(first_release):
    folder, job, _ = first_release
    result = jostle.load_result(folder)
    assert result.to_dict().items() >= json.loads((folder / "result.json").read_text()).items()
    outcome = jostle.verify(folder, *job)
    assert outcome.checked == result.verdicts.count("broken") > 0
    assert not outcome.failed


def test_a_run_that_an_earlier_search_finished_stands(first_release):
    folder, job, options = first_release
    stored, before = jostle.load_result(folder).to_dict(), segments(folder)
    again = jostle.evaluate(*job, out=folder, **options)
    assert again.to_dict() == stored == jostle.load_result(folder).to_dict()
    assert segments(folder).keys() == before.keys()
    assert_backed(again, job[0], *job[1], options["eps"])


def test_a_run_that_an_earlier_search_began_keeps_its_examples(first_release):
    folder, job, options = first_release
    stored, before = jostle.load_result(folder), segments(folder)
    (folder / "result.safetensors").unlink()
    result = jostle.evaluate(*job, out=folder, **options)
    assert (result.verdicts, result.curve) == (stored.verdicts, stored.curve)
    assert set(result.broken_by) == {None, "an earlier search"}
    assert result.forward_passes > stored.forward_passes
    assert result.model_calls is None
    assert before.keys() <= segments(folder).keys()
    assert not jostle.verify(folder, *job).failed


def test_a_lost_segment_of_an_earlier_search_is_made_up_for(first_release):
    folder, job, options = first_release
    stored = jostle.load_result(folder)
    lost = stored._examples.segments[stored._examples.segment.max()]
    (folder / "segments" / f"{lost}.safetensors").unlink()
    assert jostle.evaluate(*job, out=folder, **options).verdicts == stored.verdicts
    assert not jostle.verify(folder, *job).failed


def test_a_first_release_cannot_go_on_without_its_mask(first_release):
    folder, job, options = first_release
    (folder / "threat.safetensors").unlink()
    assert jostle.load_result(folder).complete
    with pytest.raises(jostle.InputError, match="Restore the file"):
        jostle.evaluate(*job, out=folder, **options)


def test_a_run_of_a_later_search_is_refused(first_release):
    folder, job, options = first_release
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"search_version": 99}))
    with pytest.raises(jostle.InputError, match="later release"):
        jostle.evaluate(*job, out=folder, **options)


def test_a_newer_format_is_refused(tmp_path):
    write_checked_json(tmp_path / "manifest.json", {"format_version": 3})
    with pytest.raises(jostle.InputError, match="Upgrade jostle"):
        jostle.load_result(tmp_path)
