"""Files that earlier releases wrote must open, verify and go on.

The fixtures in `stored/` are never regenerated: if a test here fails, users' files have stopped
working. Later searches may differ, so no test expects their stages or their counts of passes.
"""

import json
import math
import re
import shutil
from functools import partial

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch.nn.modules.module import register_module_forward_pre_hook

import jostle
from tests.release import net, user
from tests.release.net import STORED
from tests.runs.conftest import without_reports  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*stale-schedule")

FEW_CALLS = 30
"""Enough to inspect a model and to recognise it, and too few for a search."""


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def holds(new, old):
    """Whether plain data is as it was, apart from added keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def assert_summary_holds(result, summary):
    """A partial result was once called reliable."""
    expected = summary | {"reliable": summary["reliable"] and summary["complete"]}
    assert holds(json.loads(json.dumps(result.to_dict())), expected)


def examples_of(result):
    return {
        index: example
        for indices, examples in result.examples()
        for index, example in zip(indices.tolist(), examples, strict=True)
    }


def assert_examples_are(result, name):
    """`adversarial.safetensors` holds what the call that made the folder returned."""
    x, expected = user.data()[0], load_file(STORED / "adversarial.safetensors")[name]
    for index, example in examples_of(result).items():
        x[index] = example
    assert x.equal(expected)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_verifies(folder, model=net.load):
    before = contents(folder)
    broken = jostle.load_result(folder).verdicts.count("broken")
    outcome = jostle.verify(folder, model(), user.data())
    assert (outcome.checked, tuple(outcome.failed)) == (broken, ())
    assert broken > 0
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["finished", "limited"])
def test_a_result_opens_whole(stored, name):
    summary, rows = user.read_json(stored / name / "result.json"), STORED / name / "samples.csv"
    for report in ("result.json", "samples.csv"):
        (stored / name / report).unlink()
    result = jostle.load_result(stored / name)
    assert_summary_holds(result, summary)
    assert result.complete == (name == "finished")
    rows = user.read_csv(rows)
    assert list(result.verdicts) == [row["verdict"] for row in rows]
    assert list(result.broken_by) == [row["broken_by"] or None for row in rows]
    for column in ("label", "prediction", "adversarial_prediction", "margin", "distance"):
        expected = [float(row[column] or math.inf) for row in rows]
        assert getattr(result, f"{column}s").tolist() == expected, column
    assert_examples_are(result, name)


@pytest.mark.parametrize("name", ["finished", "limited"])
def test_a_result_verifies(stored, name):
    assert_verifies(stored / name)
    line = f"verify {user.MODEL} --data stored/test.npz --device cpu --json"
    assert json.loads(user.output(line, stored / name))["failed"] == []


@pytest.mark.parametrize("name", ["finished", "limited"])
@pytest.mark.usefixtures("without_reports")
def test_a_folder_of_search_3_opens_and_goes_on_with_its_examples(stored, name):
    folder = stored / f"search3-{name}"
    before = jostle.load_result(folder)
    assert_summary_holds(before, user.read_json(folder / "result.json"))
    assert_verifies(folder)
    after = jostle.evaluate(net.load(), user.data(), eps=0.1, effort="quick", out=folder)
    assert after.complete
    assert not (after.survivors & ~before.survivors).any()
    assert after.settings["search_version"] == 3 or name == "limited"
    smallest = jostle.evaluate(
        net.load(), user.data(), eps=0.1, effort="quick", smallest=True, out=folder
    )
    assert (smallest.distances <= after.distances).all()
    assert_verifies(folder)


@pytest.mark.parametrize("name", user.SEARCH_4)
@pytest.mark.usefixtures("without_reports")
def test_a_folder_of_search_4_opens_and_goes_on_with_its_examples(stored, name):
    folder, (model, arguments) = stored / f"search4-{name}", user.SEARCH_4[name]
    after = partial(jostle.evaluate, model(), user.data(), out=folder)
    if name == "interrupted":
        assert after(**arguments).check.bound == 0
        assert_verifies(folder)
        return
    before = jostle.load_result(folder)
    assert_summary_holds(before, user.read_json(folder / "result.json"))
    assert_verifies(folder, model)
    again = after(**arguments | {"attacks": ()})
    assert again.settings["search_version"] == (5 if name == "limited" else 4)
    further = after(**arguments | {"attacks": [jostle.Attack(steps=3)]})
    assert further.settings["search_version"] == 5
    assert further.complete
    assert not (further.distances > before.distances).any()
    assert not (further.survivors & ~before.survivors).any()
    assert_verifies(folder, model)


@pytest.mark.usefixtures("without_reports")
@pytest.mark.parametrize("name", user.SEARCH_5)
def test_a_folder_of_search_5_opens_and_goes_on_with_its_work(stored, name):
    folder, (model, arguments) = stored / f"search5-{name}", user.SEARCH_5[name]
    before = jostle.load_result(folder)
    assert_summary_holds(before, user.read_json(folder / "result.json"))
    assert_verifies(folder)
    after = jostle.evaluate(model(), user.data(), **arguments, out=folder)
    assert after.complete
    assert not (after.survivors & ~before.survivors).any()
    assert (after.forward_passes == before.forward_passes) == before.complete
    assert_verifies(folder)
    for path in folder.rglob("*.safetensors"):
        with safe_open(path, "pt") as file:
            assert "jostle.checksum" in file.metadata()


@pytest.mark.parametrize("name", ["finished", "search3-finished", "search4-finished"])
def test_an_old_folder_refuses_a_defence_that_undoes_its_examples(stored, name):
    model, clean = net.load(), user.data()[0].flatten(1)
    eps = jostle.load_result(stored / name).settings["eps"]

    def purified(_, inputs):
        return (clean[torch.cdist(inputs[0].flatten(1), clean).argmin(1)].view_as(inputs[0]),)

    model.register_forward_pre_hook(purified)
    with pytest.raises(jostle.InputError, match="other outputs than are stored"):
        jostle.evaluate(model, user.data(), eps=eps, out=stored / name)


@pytest.mark.parametrize("pattern", ["result.safetensors", "segments/*-0001-*"])
def test_a_zeroed_tail_is_named_without_a_checksum(stored, pattern):
    (path,) = (stored / "finished").glob(pattern)
    path.write_bytes(path.read_bytes()[:-700] + bytes(700))
    with pytest.raises(jostle.InputError, match=f"{path.name} is damaged"):
        jostle.evaluate(net.load(), user.data(), **user.CALLS["finished"], out=stored / "finished")


def test_results_compare(stored):
    compared = json.loads(user.output("compare --json", stored / "finished", stored / "limited"))
    standing = [jostle.load_result(stored / name).survivors for name in ("finished", "limited")]
    assert compared["worst_case"]["standing"] == int((standing[0] & standing[1]).sum())
    assert compared["same_model"]
    assert compared["same_threat"]


def test_a_finished_run_stands_without_a_search(stored):
    folder, model = stored / "finished", net.load()
    before = jostle.load_result(folder)
    again = jostle.evaluate(model, user.data(), **user.CALLS["finished"], out=folder)
    assert model.calls <= FEW_CALLS + len(list((folder / "segments").iterdir()))
    assert again.adversarial.equal(load_file(STORED / "adversarial.safetensors")["finished"])
    for result in (again, jostle.load_result(folder)):
        assert result.complete
        assert result.verdicts == before.verdicts
        assert result.distances.equal(before.distances)
        assert (result.curve, result.audit) == (before.curve, before.audit)
        assert_examples_are(result, "finished")
    assert (folder / "report.html").is_file()
    assert_verifies(folder)


@pytest.mark.parametrize("name", ["limited", "interrupted"])
@pytest.mark.usefixtures("without_reports")
def test_an_unfinished_run_completes_and_keeps_its_examples(stored, name):
    segments = map(load_file, (STORED / name / "segments").iterdir())
    kept = torch.cat([segment["examples"] for segment in segments if "examples" in segment])
    assert len(kept) > 0
    result = jostle.evaluate(net.load(), user.data(), **user.CALLS[name], out=stored / name)
    assert result.complete
    assert "unfinished" not in result.verdicts
    for opened in (result, jostle.load_result(stored / name)):
        found = examples_of(opened).values()
        assert all(any(map(example.equal, found)) for example in kept)
        assert len(found) > len(kept)
    assert_verifies(stored / name)


def test_an_interrupted_run_has_no_result_yet(stored):
    with pytest.raises(jostle.InputError, match="interrupted"):
        jostle.load_result(stored / "interrupted")


@pytest.mark.parametrize("name", user.CALLS)
def test_a_run_refuses_another_model_or_seed(stored, name):
    for model, seed, cause in ((net.other(), 0, "model"), (net.load(), 1, "seed")):
        with pytest.raises(jostle.InputError, match=cause):
            jostle.evaluate(model, user.data(), **user.CALLS[name], seed=seed, out=stored / name)


def test_the_drop_ins_state_resumes(stored):
    (x, y), path = user.data(), stored / "autoattack.state"
    state = load_file(STORED / path.name)
    fresh, resumed, finished = net.load(), net.load(), net.load()
    user.adversary(fresh).run_standard_evaluation(x, y)
    examples = user.adversary(resumed).run_standard_evaluation(x, y, state_path=path)
    assert len(state["examples"]) > 0
    assert examples[state["broken_in"] >= 0].equal(state["examples"])
    whole = load_file(STORED / "autoattack-uninterrupted.safetensors")["adversarial"]
    judge = net.load()
    assert (judge(examples).argmax(1) == y).equal(judge(whole).argmax(1) == y)
    assert (examples - x).abs().max() <= user.EPS + 1e-6
    assert user.adversary(finished).run_standard_evaluation(x, y, state_path=path).equal(examples)
    assert finished.calls <= FEW_CALLS < resumed.calls < fresh.calls


def test_the_drop_ins_state_refuses_another_model(stored):
    path = stored / "autoattack.state"
    with pytest.raises(jostle.InputError, match="model"):
        user.adversary(net.other()).run_standard_evaluation(*user.data(), state_path=path)
    assert path.read_bytes() == (STORED / path.name).read_bytes()


def test_a_transfer_gives_the_stored_matrix():
    """A matrix is stored only as the printed JSON. RGD draws nothing, so its counts must recur."""
    assert holds(json.loads(user.output(user.TRANSFER)), user.read_json(STORED / "transfer.json"))


def test_a_study_gives_its_table_again_from_its_measurements(stored):
    table, calls = "study/tmifpe-losses-accuracy.csv", []
    (stored / table).unlink()
    with register_module_forward_pre_hook(lambda module, _: calls.append(type(module).__name__)):
        user.output(user.STUDY, "--out", stored / "study")
    assert holds(user.read_csv(stored / table), user.read_csv(STORED / table))
    assert 0 < calls.count("Net") <= FEW_CALLS, "the stored measurements were not reused"


def test_the_fixtures_name_no_absolute_path():
    for path in filter(lambda path: path.is_file(), STORED.rglob("*")):
        assert not re.search(rb"""["' ,]/[a-z]{3,}/""", path.read_bytes()), path.name
