"""Run by test_ranks.py. It forks into two ranks, so that PyTorch is imported only once."""

import copy
import gc
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path

import torch
import torch._dynamo  # which optimizers import, and here before the fork
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from jostle.attacks import pgd, rgd
from jostle.cli.torchrun import torchrun_group
from jostle.training import Adversary, train


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.ReLU(), nn.Linear(8, 3))


def gathered(tensor):
    tensors = [torch.empty_like(tensor) for _ in range(2)]
    dist.all_gather(tensors, tensor)
    return tensors


def loop(model, x, y, extra_call=False):
    adversary = Adversary(rgd(step=5.0, steps=2), eps=0.1)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(3):
        if extra_call:
            adversary(model, x, y)
        cross_entropy(model(adversary(model, x, y)), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def two_ranks_learn_what_one_process_does():
    expected = loop(network(), x, y)
    for options in ({}, {"static_graph": True}, {"find_unused_parameters": True}):
        wrapped = nn.Sequential(DistributedDataParallel(network(), **options))
        torch.testing.assert_close(loop(wrapped, x[rank::2], y[rank::2]), expected)


def one_rank_may_attack_more_often():
    wrapped = DistributedDataParallel(network(nn.BatchNorm1d(8)))
    assert torch.equal(*gathered(loop(wrapped, x[rank::2], y[rank::2], extra_call=rank == 0)))


def trades_works_with_batch_norm():
    wrapped = DistributedDataParallel(network(nn.BatchNorm1d(8)))
    adversary = Adversary(pgd(steps=1), eps=0.1, trades=6)
    for _ in range(2):
        adversary.loss(wrapped, x[rank::2], y[rank::2]).backward()
    assert torch.equal(*gathered(wrapped.module[0].weight.grad))


def ranks_start_apart():
    starts = gathered(Adversary(pgd(step=0.01, steps=1), eps=0.1)(network(), x, y))
    assert (starts[0] != starts[1]).float().mean() > 0.95


def train_shares_each_batch_and_resumes():
    settings = {"eps": 0.1, "attack": rgd(step=5.0, steps=2), "epochs": 3, "batch_size": 8}
    alone, shared = network(), network()
    expected = train(alone, (x, y), out=out / f"alone{rank}", **settings)
    history = train(shared, (x, y), out=out / "shared", distributed=True, **settings)
    torch.testing.assert_close(shared.state_dict(), alone.state_dict())
    assert history.best.robust_accuracy == expected.best.robust_accuracy

    def interrupt(module, _):
        if module.training and module[1].num_batches_tracked == 6:
            raise KeyboardInterrupt

    settings["ema"] = 0.9
    whole = network(nn.BatchNorm1d(8), nn.Dropout(0.2))
    stopped, resumed = copy.deepcopy(whole), copy.deepcopy(whole)
    stopped.register_forward_pre_hook(interrupt)
    for model, name in ((whole, "whole"), (stopped, "resumed"), (resumed, "resumed")):
        with suppress(KeyboardInterrupt):
            train(model, (x, y), out=out / name, distributed=True, **settings)
    last = [(out / name / "last.safetensors").read_bytes() for name in ("whole", "resumed")]
    assert stopped[1].num_batches_tracked == 6
    assert last[0] == last[1]


child = os.fork()
os.environ["RANK"] = "0" if child else "1"
out = Path(sys.argv[1])
x, y = torch.rand(40, 6, generator=torch.Generator().manual_seed(1)), torch.arange(40) % 3
with torchrun_group() as ranks:
    rank, group = ranks.index, weakref.ref(dist.group.WORLD)
    two_ranks_learn_what_one_process_does()
    one_rank_may_attack_more_often()
    trades_works_with_batch_norm()
    ranks_start_apart()
    train_shares_each_batch_and_resumes()
    gc.collect()  # of the DistributedDataParallel modules above
    dist.barrier()
assert group() is None, "The group's threads are still running, and may abort the exit."
assert not child or os.waitpid(child, 0)[1] == 0, "The second rank failed."
