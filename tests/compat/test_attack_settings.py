"""`adversary.logger`, and the settings and `perturb` of each attack."""

import copy
import logging

import pyautoattack
import pytest
import torch
from torch.nn.functional import cross_entropy

from jostle import AutoAttack, InputError
from tests.compat.toys import Recorder, admitted, exact_distances, fooled, problem, quick

pytestmark = pytest.mark.filterwarnings("ignore:AutoAttack")


@pytest.mark.parametrize(
    ("attack", "edits", "name"),
    [
        ("apgd", {}, "apgd-ce"),
        ("apgd", {"loss": "dlr"}, "apgd-dlr"),
        ("apgd_targeted", {}, "apgd-t"),
        ("fab", {}, "fab"),
        ("fab", {"targeted": True}, "fab-t"),
        ("square", {}, "square"),
    ],
)
def test_perturb_runs_one_attack_in_silence(attack, edits, name, capsys):
    model, x, y = problem(classes=4)
    adversary = quick(AutoAttack(model, eps=0.06, seed=0))
    vars(getattr(adversary, attack)).update(edits)
    examples = getattr(adversary, attack).perturb(x, y)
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


def test_a_copys_attacks_follow_its_own_settings():
    model, x, y = problem()
    adversary = quick(AutoAttack(model, eps=0.04))
    other = copy.deepcopy(adversary)
    other.apgd.eps, other.apgd.seed = 0.0, 1
    assert other.apgd.perturb(x, y).equal(x)
    assert not adversary.apgd.perturb(x, y).equal(x)
    other.apgd.loss = "hinge"
    with pytest.raises(InputError, match="ce, dlr"):
        other.apgd.perturb(x, y)


@pytest.mark.parametrize(("loss", "broken"), [("margin", False), ("ce", True)])
def test_squares_loss_decides_as_in_pyautoattack(loss, broken):
    """Class 1 is nearest and cannot lead. Raising its logit lowers that of class 2, which can."""

    def model(inputs):
        move = inputs.flatten(1).mean(1) - 0.5
        return torch.stack([0 * move, 0.01 * move - 0.1, -4 * move - 0.6], 1)

    x, y = torch.full((4, 3, 10, 10), 0.5), torch.zeros(4).long()
    for tool in (AutoAttack, pyautoattack.AutoAttack):
        adversary = tool(
            model, eps=0.25, seed=0, version="custom", attacks=["square"], device="cpu"
        )
        square = adversary.square
        square.loss, square.n_queries, square.p_init = loss, 400, 0.3
        for examples in (adversary.run_standard_evaluation(x, y)[0], square.perturb(x, y)):
            assert fooled(model, examples, y).tolist() == [broken] * 4


# pyautoattack overwrites these before it reads them, or never reads them.
UNREAD = {"topk", "use_rs", "y_target", "target_class"}


@pytest.mark.parametrize("attack", ["apgd", "apgd_targeted", "fab", "square"])
def test_every_further_attribute_of_pyautoattacks_is_refused_unless_unchanged(attack):
    model, x, y = problem(count=2)
    adversary = quick(AutoAttack(model, eps=0.04), queries=1)
    ours, theirs = (
        getattr(a, attack) for a in (adversary, pyautoattack.AutoAttack(model, eps=0.04))
    )
    ours.n_iter = 1
    followed = {*ours._values(), "seed", "verbose", "device", "logger"}
    followed |= {"apgd": {"loss"}, "fab": {"targeted"}}.get(attack, set())
    further = {k: v for k, v in vars(theirs).items() if k not in followed | UNREAD}
    assert further
    if attack == "apgd_targeted":
        further["loss"] = "dlr-targeted"  # which it is given just after its construction
    for name, value in further.items():
        setattr(ours, name, 0.123)
        with pytest.raises(InputError, match=rf"{attack}\.{name}\b"):
            ours.perturb(x, y)
        setattr(ours, name, value)
    assert admitted(x, ours.perturb(x, y), eps=0.04)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        ("", "get_logits", torch.neg),
        ("", "is_tf_model", True),
        ("", "apgd", object()),
        ("apgd", "dlr_loss", cross_entropy),
        ("apgd", "logger", object()),
        ("square", "perturb", torch.add),
        ("square", "loss", "dlr"),
    ],
)
def test_code_that_only_the_original_would_run_is_refused(owner, name, value):
    model, x, y = problem()
    adversary = AutoAttack(model)
    setattr(getattr(adversary, owner, adversary), name, value)
    with pytest.raises(InputError, match=name):
        adversary.run_standard_evaluation(x, y)


def test_an_attacks_own_verbose_and_restarts_count_in_perturb(capsys):
    model, x, y = problem(classes=3)
    recorder = Recorder(model)
    fab = AutoAttack(recorder, eps=1e-6).fab
    fab.targeted, fab.verbose, fab.n_restarts, fab.n_target_classes, fab.n_iter = (
        True,
        True,
        3,
        2,
        1,
    )
    fab.perturb(x, y)
    assert len(recorder.differentiated) == 3 * 2
    assert capsys.readouterr().out.count("robust accuracy: 100.00%") == 3 * 2


def test_a_subclass_chooses_the_seed():
    class Seeded(AutoAttack):
        def get_seed(self):
            return 5

    model, x, y = problem()
    square = quick(Seeded(model, eps=0.1)).square
    assert square.perturb(x, y).equal(square.perturb(x, y))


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
    model, _, _ = problem()
    with caplog.at_level(logging.INFO, pyautoattack.AutoAttack(model).logger.name):
        AutoAttack(model).logger.info("%d images", 16)
    assert caplog.messages == ["16 images"]
