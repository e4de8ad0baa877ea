"""Further model inputs reach the model with their own rows, and never change."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import jostle
from jostle.attacks import Attack
from tests.linear import exact_margins, linear_case

EPS = 0.05


class Masked(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, input_ids=None, attention_mask=None, inputs_embeds=None):
        x = inputs_embeds if input_ids is None else input_ids
        return self.inner(x if attention_mask is None else x.mul_(attention_mask))


@pytest.fixture(scope="module")
def case():
    inner, x, _ = linear_case(count=40)
    mask = (torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) > 0.4).long()
    y = inner(x * mask).argmax(1)
    survivors = exact_margins(inner, x * mask, y, EPS, mask=mask.numpy()) > 0
    assert 5 < survivors.sum() < 35
    return Masked(inner).eval(), x, mask, y, survivors


@pytest.mark.parametrize("form", ["dict", "tuple", "dataset", "loader", "keyword"])
def test_every_form_gives_the_exact_figure(case, form):
    model, x, mask, y, survivors = case
    items = [
        {"pixel_values": one, "attention_mask": its_mask, "label": label, "id": 7}
        for one, its_mask, label in zip(x, mask, y, strict=True)
    ]
    data = {
        "dict": ({"pixel_values": x, "attention_mask": mask}, y),
        "tuple": ((x, mask), y),
        "dataset": items,
        "loader": DataLoader(items, batch_size=7, shuffle=True),
        "keyword": ({"inputs_embeds": x, "attention_mask": mask}, y),
    }[form]
    result = jostle.evaluate(model, data, eps=EPS, batch_size=16, radii=[EPS / 2], effort="quick")
    assert result.clean_accuracy == 1
    assert result.survivors.equal(survivors)
    assert (model(result.adversarial.clone(), mask).argmax(1) == y).equal(survivors)
    codes = [warning.code for warning in result.warnings]
    assert codes == ["ignored-keys"] * (form in ("dataset", "loader"))


def test_direct_attacks_and_functions_get_them_too(case):
    model, x, mask, y, survivors = case
    examples = Attack(rivals=4)(model, (x, mask), y, eps=EPS, batch_size=16)
    assert (model(examples, mask).argmax(1) == y).equal(survivors)

    def one_step(model, x, y):
        loss = nn.functional.cross_entropy(model(x.requires_grad_()), y)
        return (x + EPS * torch.autograd.grad(loss, x)[0].sign()).clamp(0, 1)

    ask = {"eps": EPS, "effort": "none"}
    result = jostle.evaluate(model, ((x, mask), y), attacks=one_step, **ask)
    assert 0 <= result.survivors.sum() - survivors.sum() <= 3
    with pytest.raises(jostle.InputError, match="part of its batch"):
        jostle.evaluate(model, ((x, mask), y), attacks=lambda m, x, y: m(x[:2]), **ask)


def test_a_folder_knows_them(case, tmp_path):
    model, x, mask, y, _ = case
    jostle.evaluate(model, ((x, mask), y), eps=EPS, effort="quick", out=tmp_path)
    assert not jostle.verify(tmp_path, model, ((x, mask), y)).failed
    with pytest.raises(jostle.InputError, match="other further inputs"):
        jostle.evaluate(model, ((x, 1 - mask), y), eps=EPS, effort="quick", out=tmp_path)


@pytest.mark.parametrize("wrap", [nn.DataParallel, partial(torch.compile, backend="eager")])
def test_a_wrapped_model_gets_its_further_inputs(case, wrap):
    model, x, mask, y, survivors = case
    data = {"pixel_values": x, "attention_mask": mask}, y
    assert torch.equal(
        jostle.evaluate(wrap(model), data, eps=EPS, effort="quick").survivors, survivors
    )


def test_a_further_input_of_another_type_keeps_its_precision(case):
    model, x, _, y, _ = case
    stamps, seen = torch.full((len(x),), 1e9 + 1, dtype=torch.float64), set()

    def timed(x, stamps):
        seen.update(stamps.tolist())
        return model(x)

    jostle.evaluate(timed, ((x, stamps), y), eps=EPS, effort="quick")
    assert seen == {1e9 + 1}


def test_a_jostle_attack_inside_a_function_gets_each_samples_own(case):
    model, *columns = case
    x, mask, y, _ = (column[:10] for column in columns)
    attack, data = Attack(steps=5), ((x, mask), y)

    def nested(model, x, y):
        return attack(model, x, y, eps=EPS)

    inside, direct = (
        jostle.evaluate(model, data, eps=EPS, effort="none", batch_size=1, **given)
        for given in ({"attacks": nested}, {"examples": attack(model, *data, eps=EPS)})
    )
    assert inside.verdicts == direct.verdicts
    assert "broken" in direct.verdicts[1:]
