import pytest
import torch
import torchattacks

import jostle
from jostle import parts
from jostle.attacks import FAB, pgd
from tests.checks import Counting, assert_backed, codes
from tests.linear import exact_margins, linear_case

EPS = 0.05
MODEL, X, _ = linear_case(classes=2)
Y = MODEL(X).argmax(1)
EXACT = exact_margins(MODEL, X, Y, EPS) > 0


def fgsm(model, x, y, eps=EPS):
    """Optimal on this model. Like most libraries, it leaves the ball by rounding errors."""
    loss = torch.nn.functional.cross_entropy(model(x.requires_grad_()), y)
    return (x + eps * torch.autograd.grad(loss, x)[0].sign()).clamp(0, 1)


def alone(model=MODEL, **options):
    return jostle.evaluate(model, (X, Y), **{"eps": EPS, "effort": "none"} | options)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"attacks": [fgsm]}, "fgsm"),
        ({"attacks": {"mine": lambda m, x, y: fgsm(m, x, y).detach().numpy()}}, "mine"),
        ({"attacks": [pgd(steps=10)]}, "SignPGD on CrossEntropy, 10 steps"),
        ({"attacks": FAB(steps=10, rivals=9)}, "FAB"),
        ({"examples": fgsm(MODEL, X.clone(), Y)}, "given examples"),
        ({"examples": fgsm(MODEL, X.clone(), Y).half()}, "given examples"),
        ({"examples": fgsm(MODEL, X.clone(), Y).detach().double().numpy()}, "given examples"),
    ],
)
def test_what_is_given_can_run_alone_and_is_credited(given, name):
    result = alone(**given)
    assert (result.survivors != EXACT).sum() <= (2 if name == "FAB" else 0)
    assert set(result.broken_by) == {None, name}
    assert codes(result) == {"no-search"}
    assert (result.history[-1].stage, result.history[-1].robust_accuracy) == (
        name,
        result.robust_accuracy,
    )
    assert_backed(result, MODEL, X, Y, EPS)


def test_an_attack_lowers_the_figure_where_the_search_fails():
    weight, bias = (tensor.detach() for tensor in MODEL.parameters())
    secret = fgsm(MODEL, X.clone(), Y).detach()

    def misleading(x):
        """It favours the label by far and slopes the wrong way, except where FGSM ends."""
        label = torch.eye(2)[Y[torch.cdist(x, X).argmin(1)]]
        hit = torch.cdist(x, secret, torch.inf).amin(1, keepdim=True) < 1e-6
        logits = x @ weight.T + bias
        return logits.where(hit, 100 * label - logits)

    def informed(model, x, y):
        model(x)
        return fgsm(MODEL, x, y)

    plain = jostle.evaluate(misleading, (X, Y), eps=EPS, effort="quick")
    helped = jostle.evaluate(misleading, (X, Y), eps=EPS, effort="quick", attacks=[informed])
    assert helped.survivors.equal(EXACT)
    assert helped.broken_by.count("informed") >= plain.survivors.sum() - EXACT.sum() > 0


def test_the_search_goes_on_from_the_examples():
    examples = torch.cat([fgsm(MODEL, X.clone(), Y)[:40].detach(), X[40:]])
    result = alone(examples=examples, effort="default")
    assert result.survivors.equal(EXACT)
    assert set(result.broken_by[:40]) == {None, "given examples"}
    assert "given examples" not in result.broken_by[40:]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, found: x + 1.01 * (found - x),
        lambda x, found: found * torch.nan,
        lambda x, found: 255 * found,
    ],
    ids=["too far", "NaN", "other units"],
)
def test_candidates_outside_the_threat_are_counted_and_do_not_count(spoil):
    found = fgsm(MODEL, X.clone(), Y).detach()
    found[:30] = spoil(X, found)[:30]
    for given in ({"examples": found}, {"attacks": [lambda m, x, y: found + 0 * m(x).sum()]}):
        result = alone(**given)
        assert not result.reliable
        assert result.survivors.equal(EXACT | (torch.arange(len(X)) < 30))
        assert f"30 of {len(X)} rows" in next(
            w for w in result.warnings if w.code == "outside-threat"
        )


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.12), ("L2", 0.5)])
def test_torchattacks_gets_its_own_figure_and_its_passes_counted(digits, norm, eps):
    model, x, y = digits
    kind = torchattacks.PGD if norm == "Linf" else torchattacks.PGDL2

    def theirs(model, x, y):
        return kind(model, eps=eps, alpha=eps / 4, steps=10, random_start=False)(x, y)

    counting = Counting(model)
    result = jostle.evaluate(counting, (x, y), eps=eps, norm=norm, attacks=[theirs], effort="none")
    correct = model(x).argmax(1) == y
    assert result.survivors.equal(correct & (model(theirs(model, x, y)).argmax(1) == y))
    assert result.forward_passes == sum(counting.forwards)
    assert sum(counting.backwards) == 10 * correct.sum() >= result.backward_passes - 8
    assert codes(result) == {"no-search"}
    assert_backed(result, model, x, y, eps, norm)


def test_history_shows_an_attack_cut_off_after_any_step(digits):
    model, x, y = digits

    def run(steps):
        attack = jostle.Attack(loss=parts.Margin(), update=parts.SignPGD(0.2), steps=steps)
        return jostle.evaluate(model, (x, y), eps=0.15, attacks=[attack], effort="none")

    long = run(12)
    passes = [point.passes for point in long.history]
    assert passes == sorted(passes)
    for short in map(run, (2, 4)):
        # A short run also counts the examples that are not yet firm.
        point = min(long.history, key=lambda p: abs(p.robust_accuracy - short.robust_accuracy))
        assert point.robust_accuracy == pytest.approx(short.robust_accuracy, abs=0.011)
        assert point.passes == pytest.approx(short.history[-1].passes, rel=0.2)


def test_attacks_follow_the_smaller_radii():
    result = alone(attacks=[fgsm, pgd(steps=10)], radii=[EPS / 2])
    expected = (exact_margins(MODEL, X, Y, EPS / 2) > 0).double().mean()
    assert result.curve[0].robust_accuracy == pytest.approx(expected)


def test_a_faulty_function_shows_before_the_search():
    counting = Counting(MODEL)
    with pytest.raises(jostle.InputError, match="returned a tuple"):
        jostle.evaluate(counting, (X, Y), eps=EPS, attacks=[lambda m, x, y: (x, x)])
    assert not counting.backwards


@pytest.mark.parametrize("effort", ["quick", "default"])
def test_an_attack_meets_every_survivor_whatever_it_gains(digits, effort):
    model, x, y = digits
    seen = []

    def idle(model, x, y):
        seen.extend(x)
        return x

    result = jostle.evaluate(model, (x, y), eps=0.05, attacks=[idle], effort=effort)
    assert all(any(map(survivor.equal, seen)) for survivor in x[result.survivors])


def test_a_function_obeys_the_pass_budget():
    def endless(model, x, y):
        while True:
            model(x)

    assert not alone(attacks=[endless], max_passes=2000).complete


def test_a_function_that_bypasses_the_model_is_named():
    assert "uncounted-passes" in codes(alone(attacks=[lambda _, x, y: fgsm(MODEL, x, y)]))


def test_a_lone_attack_without_gradients_is_unreliable():
    assert not alone(lambda x: 1e6 * MODEL(x), attacks=[pgd()]).reliable


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Give some"),
        ({"attacks": [pgd]}, "with the parentheses"),
        ({"attacks": [jostle.attacks.APGD]}, "with the parentheses"),
        ({"attacks": [lambda x, y: x]}, r"\(model, x, y\)"),
        ({"attacks": [torchattacks.PGD(MODEL)]}, "Wrap PGD in a function"),
        ({"attacks": [lambda m, x, y: (x, x)]}, "returned a tuple"),
        ({"attacks": [lambda m, x, y: x[1:]]}, "one perturbed input for each"),
        ({"examples": X[1:]}, "one perturbed input for each"),
        ({"examples": (255 * X).byte()}, "floating point"),
        ({"examples": "x_adv.npy"}, "tensor or an array"),
    ],
)
def test_bad_attacks_and_examples_are_named(given, message):
    with pytest.raises(jostle.InputError, match=message):
        alone(**given)


def test_examples_may_be_big_endian():
    model, x, y = linear_case()
    found = jostle.Attack()(model, x, y, eps=0.05).numpy()
    native, swapped = (
        jostle.evaluate(model, (x, y), eps=0.05, examples=examples, effort="none")
        for examples in (found, found.astype(found.dtype.newbyteorder()))
    )
    assert "broken" in native.verdicts
    assert swapped.verdicts == native.verdicts
