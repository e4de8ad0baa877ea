"""100 sign steps of ε/4 on cross-entropy from a uniform start, under L∞, in three libraries."""

import argparse
from dataclasses import replace

from benchmarks.case import Case
from benchmarks.costs.timing import fastest
from jostle.attacks import pgd

STEPS = 100


def run(args: argparse.Namespace) -> None:
    import foolbox  # neither is a dependency
    import torchattacks

    case = Case.load(args).first(args.batch_size)
    model, x, y, eps = case.model, case.x, case.y, case.eps
    fixed = pgd(steps=STEPS)
    early = replace(fixed, keep="best", stop_early=True)
    theirs = torchattacks.PGD(model, eps=eps, alpha=eps / 4, steps=STEPS)
    boxed = foolbox.PyTorchModel(model, bounds=(0, 1), device=x.device)
    fool = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=STEPS)
    attacks = {
        "jostle": lambda: fixed(model, x, y, eps=eps),
        "jostle, stopping early": lambda: early(model, x, y, eps=eps),
        "torchattacks": lambda: theirs(x, y),
        "foolbox": lambda: fool(boxed, x, y, epsilons=eps)[1],
    }
    found = {}
    rivals = {name: lambda n=name: found.update({n: attacks[n]()}) for name in attacks}
    for name, seconds in fastest(rivals, args.repeats, args.clock).items():
        left = int(case.survivors(found[name]).sum())
        print(f"{name}: {seconds:.2f} s, {left} of {len(y)} left")
