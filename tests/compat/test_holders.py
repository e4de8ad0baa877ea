"""`adversary.logger`, and the holders' `perturb`."""

import copy
import logging

import pyautoattack
import pytest
import torch
from torch.nn.functional import cross_entropy

from jostle import AutoAttack, InputError
from tests.compat.toys import admitted, exact_distances, fooled, problem, quick

pytestmark = pytest.mark.filterwarnings("ignore:AutoAttack")


@pytest.mark.parametrize(
    ("holder", "edits", "name"),
    [
        ("apgd", {}, "apgd-ce"),
        ("apgd", {"loss": "dlr"}, "apgd-dlr"),
        ("apgd_targeted", {}, "apgd-t"),
        ("fab", {}, "fab"),
        ("fab", {"targeted": True}, "fab-t"),
        ("square", {}, "square"),
    ],
)
def test_perturb_runs_one_attack_in_silence(holder, edits, name, capsys):
    model, x, y = problem(classes=4)
    adversary = quick(AutoAttack(model, eps=0.06, seed=0))
    vars(getattr(adversary, holder)).update(edits)
    examples = getattr(adversary, holder).perturb(x, y)
    assert not capsys.readouterr().out
    assert admitted(x, examples, eps=0.06)
    assert fooled(model, examples, y).any()
    assert (examples != x).any(1).equal(fooled(model, examples, y))
    adversary.attacks_to_run = [name]
    assert examples.equal(adversary.run_standard_evaluation(x, y))


def test_perturb_agrees_with_pyautoattack():
    model, x, y = problem(classes=2)
    tools = [tool(model, eps=0.08, seed=0) for tool in (AutoAttack, pyautoattack.AutoAttack)]
    for tool in tools:
        tool.apgd.n_iter = 10
    ours, theirs = (fooled(model, tool.apgd.perturb(x), y) for tool in tools)
    assert ours.equal(theirs)
    assert ours.equal(exact_distances(model, x, y, "Linf") < 0.08)
    y[0] = 1 - y[0]
    ours, theirs = (tool.apgd.perturb(x, y, best_loss=True) for tool in tools)
    torch.testing.assert_close(ours, theirs)
    assert cross_entropy(model(ours[:1]), y[:1]) > cross_entropy(model(x[:1]), y[:1])


def test_a_copys_holders_follow_its_own_settings():
    model, x, y = problem()
    adversary = quick(AutoAttack(model, eps=0.04))
    other = copy.deepcopy(adversary)
    other.apgd.eps, other.apgd.seed = 0.0, 1
    assert other.apgd.perturb(x, y).equal(x)
    assert not adversary.apgd.perturb(x, y).equal(x)
    other.apgd.loss = "hinge"
    with pytest.raises(InputError, match="ce, dlr"):
        other.apgd.perturb(x, y)


def test_the_logger_is_the_originals(tmp_path, capsys):
    model, x, y = problem()
    adversary = AutoAttack(model, log_path=tmp_path / "first")
    adversary.logger.log("50% done")
    assert capsys.readouterr().out == (tmp_path / "first").read_text() == "50% done\n"
    adversary.logger.log_path = tmp_path / "second"
    adversary.clean_accuracy(x, y)
    assert adversary.log_path.read_text() == "clean accuracy: 100.00%\n"

    class Lines(list):
        log = list.append

    adversary.logger = Lines()
    adversary.clean_accuracy(x, y)
    assert adversary.logger == ["clean accuracy: 100.00%"]


def test_the_logger_is_pyautoattacks_too(caplog):
    model, x, y = problem()
    adversary = AutoAttack(model, verbose=False)
    with caplog.at_level(logging.DEBUG, pyautoattack.AutoAttack(model).logger.name):
        adversary.logger.info("%d images", 16)
        adversary.clean_accuracy(x, y)
    assert caplog.messages == ["16 images", "clean accuracy: 100.00%"]
