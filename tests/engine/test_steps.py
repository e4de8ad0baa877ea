from dataclasses import fields, replace

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from jostle import Attack, parts
from jostle.attacks import APGD, FAB, Square
from jostle.attacks.annealed import Annealed
from jostle.engine import Task, loop
from jostle.engine.early_stopping import EarlyStopping
from jostle.engine.loop import Queue, run_jobs
from jostle.models.classifier import Classifier
from jostle.models.gradients import Backprop, Smoothed
from jostle.models.smoothing import Shifts, secants
from jostle.parts.losses import RivalMargin
from jostle.rows import concat, take
from jostle.streams import Streams
from jostle.threat import Threat
from tests.checks import Counting

ATTACKS = [
    Attack(steps=6),
    Annealed(start=parts.Corner(), softness=0.2, noise=1.0, enlargement=1.0, steps=6),
    Attack(update=parts.Momentum(parts.SignPGD()), start=parts.Uniform(), steps=6),
    APGD(steps=6),
    FAB(steps=6),
    Square(queries=6),
]


def smoothed(model, device, eps):
    plain = Backprop(Classifier(model, device), model)
    units = {((-1, 64), 0): torch.ones(1, 64, device=device)}
    return Smoothed(plain, Shifts({False: units}, eps, has_steps=False, cuts_gradients=False))


def found_by(attack, model, x, y, norm="Linf", eps=0.15, batch_size=16, company=(), **more):
    """The findings in the order of the jobs."""
    threat = Threat.build(x.shape, eps, norm)
    reader = smoothed(model, x.device, eps)

    def load(jobs):
        rows = jobs.to(x.device)
        return Task(
            rows,
            Streams.of(0, rows),
            region=threat.around(x[rows], jobs),
            labels=y[rows],
            targets=(y[rows] + 1) % 10,
            enough=torch.zeros(len(jobs), device=x.device),
            rivals=(y[rows, None] + 1) % 10,
            **more,
        )

    queues = [Queue(one, torch.arange(len(x)), load, reader) for one in (attack, *company)]
    found = concat([part for number, part in run_jobs(queues, batch_size) if number == 0])
    return take(found, found.job.argsort())


@pytest.mark.parametrize("norm", ["Linf", "L2", "L1"])
@pytest.mark.parametrize("attack", ATTACKS, ids=lambda attack: type(attack).__name__)
def test_a_round_keeps_to_its_device_and_never_waits_for_it(attack, norm):
    """Meta tensors have no values, so reading one on the host raises."""
    with torch.device("meta"):
        x, y = torch.empty(3, 1, 8, 8), torch.empty(3, dtype=torch.int64)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    short = replace(attack, **{"queries" if isinstance(attack, Square) else "steps": 2})
    found = found_by(short, model, x, y, norm, batch_size=2)
    assert found.point.is_meta
    assert found.job.tolist() == [0, 1, 2]


def test_jobs_that_share_calls_and_may_give_up_never_wait_for_the_device():
    with torch.device("meta"):
        x, y = torch.empty(2, 1, 8, 8), torch.empty(2, dtype=torch.int64)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    counting, company = Counting(model), [APGD(steps=4), Square(queries=4)]
    found = found_by(replace(ATTACKS[1], steps=4), counting, x, y, company=company, gives_up=True)
    assert found.point.is_meta
    assert counting.forwards[:4] == [6] * 4


@pytest.mark.parametrize("attack", ATTACKS, ids=lambda attack: type(attack).__name__)
def test_the_company_of_other_attacks_changes_no_finding(digits, attack):
    model, x, y = digits
    job = attack, lambda x: model(x.float()).double(), x[:12].double(), y[:12]
    alone, together = (
        found_by(*job, batch_size=100),
        found_by(*job, batch_size=100, company=ATTACKS),
    )
    torch.testing.assert_close(together.point, alone.point, atol=1e-4, rtol=0)
    assert together.steps.equal(alone.steps)


def test_different_attacks_share_their_model_calls(digits):
    model, x, _ = digits
    counting = Counting(model)
    company = [ATTACKS[1], ATTACKS[2], APGD(steps=6)]
    found_by(
        ATTACKS[0],
        counting,
        x[:5],
        model(x[:5]).argmax(1),
        eps=1e-4,
        batch_size=20,
        company=company,
    )
    assert counting.forwards[:6] == [20] * 6


def test_a_few_rows_without_a_gradient_join_a_call_with_one(digits):
    model, x, _ = digits
    counting = Counting(model)
    job = counting, x[:5], model(x[:5]).argmax(1)
    found_by(ATTACKS[0], *job, eps=1e-4, company=[Square(queries=6)])
    assert counting.forwards[:6] == [10] * 6


def test_the_host_knows_which_steps_are_smoothed(monkeypatch):
    """The last quarter of the steps are not, and only a mixed batch needs the true slopes too."""
    with torch.device("meta"):
        x, y = torch.empty(3, 1, 8, 8), torch.empty(3, dtype=torch.int64)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))
    traced = []
    model.register_forward_pre_hook(lambda *_: traced.append(is_in_torch_dispatch_mode()))
    monkeypatch.delattr(secants, "true_slope")
    found_by(replace(ATTACKS[1], steps=8), model, x, y)
    assert traced == [True] * 6 + [False] * 3


class Late(EarlyStopping):
    """Like a GPU that is two steps behind the host."""

    def __init__(self, count):
        super().__init__(count)
        self.posted = []

    def post(self, jobs, succeeded):
        self.posted.append((jobs, succeeded))
        if len(self.posted) > 2:
            super().post(*self.posted.pop(0))


@pytest.mark.parametrize("attack", ATTACKS, ids=lambda attack: type(attack).__name__)
def test_late_news_of_a_success_changes_no_finding(digits, attack, monkeypatch):
    model, x, y = digits
    job = attack, lambda x: model(x.float()).double(), x[:40].double(), y[:40]
    prompt = found_by(*job, batch_size=1)
    monkeypatch.setattr(loop, "EarlyStopping", Late)
    late = found_by(*job, batch_size=1)
    assert 0 < (prompt.margin < 0).sum() < 40
    for name in {field.name for field in fields(prompt)}:
        assert getattr(late, name).equal(getattr(prompt, name)), name


@pytest.mark.parametrize("news", [EarlyStopping, Late])
def test_a_job_gives_up_only_where_it_is_too_slow_to_close_its_margin(news, monkeypatch):
    """Each step lowers the margin by 0.01. After 11 it gives up if more than 16 are missing."""
    monkeypatch.setattr(loop, "EarlyStopping", news)
    x, y = torch.tensor([[0.105], [0.145], [0.265], [0.275], [0.5]]) + 0.25, torch.zeros(5).long()
    attack = Attack(loss=RivalMargin(), update=parts.SignPGD(1 / 16), steps=16)

    def model(x):
        return torch.cat([x - 0.25, 0 * x], 1)

    found = found_by(attack, model, x, y, eps=0.16, gives_up=True)
    assert found.steps.tolist() == [12, 16, 16, 12, 12]
    assert (found.margin < 0).tolist() == [True, True, False, False, False]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_round_of_the_search_never_synchronises_a_gpu(digits):
    model, x, y = digits
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).cuda()
    x, y, threat = x.cuda(), y.cuda(), Threat.build(x.shape, 0.1)
    rows = torch.arange(len(x))
    task = Task(
        rows, Streams.of(0, rows.cuda()), enough=y * 0.0, region=threat.around(x, rows), labels=y
    )
    reader = smoothed(model, x.device, 0.1)
    queue = Queue(ATTACKS[1], rows, lambda jobs: take(task, jobs), reader)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = [part for _, part in run_jobs([queue], 64)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert concat(found).job.sort().values.equal(rows)
