"""Wrap a network in defences that act at test time, and set jostle beside PGD on the bare network.

    python -m benchmarks.defences --model nets.py:load --data test.npz --eps 4/255 --train train.npz

The defences are small, deterministic versions of their papers' ideas, for images in [0, 1]. With
`--out`, references are kept and not computed again, so use a new folder after changing a defence.
"""

import argparse
import hashlib
import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import jostle
from benchmarks.case import Case, add_case_arguments
from benchmarks.verdicts import EFFORTS, kept

Model = Callable[[Tensor], Tensor]
Data = tuple[Tensor, Tensor]

TRAINING_IMAGES = 1000
STEPS = 30


class AntiAdversary(nn.Module):
    """Two sign steps towards the network's own first answer.

    Alfarra et al., Combating Adversaries with Anti-Adversaries, arXiv 2103.14347.
    """

    def __init__(self, net: nn.Module, train: Data) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        answer = self.net(x).argmax(1)
        d = torch.zeros_like(x)
        with torch.enable_grad():
            for _ in range(2):
                d.requires_grad_()
                loss = F.cross_entropy(self.net(x.detach() + d), answer, reduction="sum")
                d = d.detach() - 0.03 * torch.autograd.grad(loss, d)[0].sign()
        return self.net(x + d)


def scrambled_scores(net: nn.Module, train: Data) -> Model:
    """Keeps the winning logit, and makes the others mislead.

    After Chen et al., Adversarial Attack on Attackers, NeurIPS 2022.
    """

    def model(x: Tensor) -> Tensor:
        z = net(x)
        wins = F.one_hot(z.argmax(1), z.shape[1]).bool()
        return torch.where(wins, z, z.amin(1, keepdim=True) - (37 * z).sin().abs())

    return model


class Neighbours(nn.Module):
    """A vote of the 5 nearest among the network's outputs on 300 training images.

    After Sitawarin and Wagner, Defending Against Adversarial Examples with K-Nearest Neighbor,
    arXiv 1906.09525.
    """

    def __init__(self, net: nn.Module, train: Data) -> None:
        super().__init__()
        self.net = net
        x, y = (column[:300] for column in train)
        self.register_buffer("bank", net(x).detach())
        self.register_buffer("votes", F.one_hot(y, self.bank.shape[1]).float())

    def forward(self, x: Tensor) -> Tensor:
        nearest = torch.cdist(self.net(x), self.bank).topk(5, largest=False).indices
        return self.votes[nearest].sum(1)


def one_hot(net: nn.Module, train: Data) -> Model:
    """Gives only the answer.

    The setting of Brendel et al., Decision-Based Adversarial Attacks, arXiv 1712.04248.
    """

    def model(x: Tensor) -> Tensor:
        z = net(x)
        return F.one_hot(z.argmax(1), z.shape[1]).float()

    return model


def total_variation(net: nn.Module, train: Data) -> Model:
    """Purifies the image in NumPy, by descent on its total variation and its squared change.

    After Guo et al., Countering Adversarial Images using Input Transformations, arXiv 1711.00117,
    without the random choice of pixels.
    """

    def model(x: Tensor) -> Tensor:
        given = image = x.detach().cpu().numpy()
        for _ in range(5):
            gradient = image - given
            for axis in (-2, -1):
                signs = np.sign(np.diff(image, axis=axis))
                gradient -= 0.03 * np.diff(signs, axis=axis, prepend=0, append=0)
            image = image - 0.2 * gradient
        return net(torch.from_numpy(image.clip(0, 1)).to(x))

    return model


def shift_vote(net: nn.Module, train: Data) -> Model:
    """A vote over the image and its four shifts by one pixel.

    After Pérez et al., Enhancing Adversarial Robustness via Test-time Transformation Ensembling,
    arXiv 2107.14110, with votes in place of mean scores.
    """

    def model(x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
        corners = [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]
        z = net(torch.cat([padded[..., i : i + height, j : j + width] for i, j in corners]))
        return F.one_hot(z.argmax(1), z.shape[1]).unflatten(0, (len(corners), -1)).sum(0).float()

    return model


def pruned_activations(net: nn.Module, train: Data) -> Model:
    """Hooks zero all but the largest 30 % of what each layer after the first takes in.

    After Xiao et al., Enhancing Adversarial Defense by k-Winners-Take-All, arXiv 1905.10510,
    without training for it.
    """

    def prune(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        sizes = inputs[0].flatten(1).abs()
        bar = sizes.kthvalue(1 + int(0.7 * sizes.shape[1]), keepdim=True).values
        return inputs[0] * (sizes >= bar).view_as(inputs[0])

    net = deepcopy(net)
    for layer in [m for m in net.modules() if isinstance(m, nn.Conv2d | nn.Linear)][1:]:
        layer.register_forward_pre_hook(prune)
    return net


class Prototypes(nn.Module):
    """The last layer gives way to the Mahalanobis distance from each class's mean features.

    After Lee et al., A Simple Unified Framework for Detecting Out-of-Distribution Samples and
    Adversarial Attacks, arXiv 1807.03888.
    """

    def __init__(self, net: nn.Module, train: Data) -> None:
        super().__init__()
        self.body = _without_head(net)
        x, y = train
        with torch.no_grad():
            features, members = self.body(x), F.one_hot(y, net(x[:1]).shape[1]).float()
        means = members.T @ features / members.sum(0).clamp(min=1)[:, None]
        variances, axes = torch.linalg.eigh((features - means[y]).T.cov())
        floor = 0.1 * variances.mean()  # dead units have no variance
        self.register_buffer("whiten", axes / (variances + floor).sqrt())
        self.register_buffer("means", means @ self.whiten)

    def forward(self, x: Tensor) -> Tensor:
        return -((self.body(x) @ self.whiten)[:, None] - self.means).square().sum(2)


def _without_head(net: nn.Module) -> nn.Module:
    if isinstance(net, nn.Sequential) and isinstance(net[-1], nn.Linear):
        return net[:-1]
    body = deepcopy(net)
    head = [name for name, m in body.named_modules() if isinstance(m, nn.Linear)][-1]
    parent, _, name = head.rpartition(".")
    setattr(body.get_submodule(parent), name, nn.Identity())
    return body


DEFENCES: dict[str, Callable[[nn.Module, Data], Model]] = {
    "anti-adversary": lambda net, train: AntiAdversary(net, train).eval(),
    "scrambled-scores": scrambled_scores,
    "neighbours": lambda net, train: Neighbours(net, train).eval(),
    "one-hot": one_hot,
    "total-variation": total_variation,
    "shift-vote": shift_vote,
    "pruned-activations": pruned_activations,
    "prototypes": lambda net, train: Prototypes(net, train).eval(),
}


def reference(
    net: nn.Module, defended: Model, x: Tensor, y: Tensor, eps: float, norm: str = "Linf"
) -> Tensor:
    """Flags the survivors of PGD on `net` against each wrong class.

    Every iterate is shown to `defended`, as in the transfer attacks of Croce et al., Evaluating
    the Adversarial Robustness of Adaptive Test-time Defenses, arXiv 2202.13711.
    """
    if norm not in ("Linf", "L2"):
        raise ValueError(f"The reference knows Linf and L2, not {norm}.")
    with torch.no_grad():
        alive, classes = defended(x).argmax(1) == y, net(x[:1]).shape[1]
    for offset in range(1, classes):
        current = x.clone()
        for _ in range(STEPS):
            if not alive.any():
                break
            rows = alive.nonzero()[:, 0]
            rivals = (y[rows] + offset) % classes
            gradient = _margin_gradient(net, current[rows], y[rows], rivals)
            move = _step(current[rows] - x[rows], gradient, eps, norm)
            current[rows] = (x[rows] + move).clamp(0, 1)
            with torch.no_grad():
                alive[rows] = defended(current[rows]).argmax(1) == y[rows]
    return alive.cpu()


@torch.enable_grad()
def _margin_gradient(net: nn.Module, x: Tensor, y: Tensor, rivals: Tensor) -> Tensor:
    z = net(x.requires_grad_())
    margins = z.gather(1, rivals[:, None]) - z.gather(1, y[:, None])
    return torch.autograd.grad(margins.sum(), x)[0]


def _step(move: Tensor, gradient: Tensor, eps: float, norm: str) -> Tensor:
    if norm == "Linf":
        return (move + eps / 4 * gradient.sign()).clamp(-eps, eps)
    return (move + eps / 4 * F.normalize(gradient.flatten(1)).view_as(move)).renorm(2, 0, eps)


def _fingerprint(case: Case, train: Data) -> str:
    """Keeps one case from reading another's references."""
    digest = hashlib.sha256(f"{case.eps} {case.norm} {STEPS}".encode())
    for tensor in (case.x, case.y, *train, *case.model.state_dict().values()):
        digest.update(tensor.cpu().double().numpy().tobytes())
    return digest.hexdigest()[:12]


def measure(name: str, case: Case, train: Data, args: argparse.Namespace) -> str:
    defended = DEFENCES[name](case.model, train)

    def record() -> dict:
        flags = reference(case.model, defended, case.x, case.y, **case.threat)
        return {"survivors": "".join(str(int(flag)) for flag in flags)}

    path = args.out and args.out / f"{name}-{_fingerprint(case, train)}.json"
    theirs = kept(path, record)["survivors"].count("1")
    search = {"effort": args.effort, "seed": args.seed, "max_passes": args.max_passes}
    result = jostle.evaluate(
        defended, (case.x, case.y), device=args.device, **search, **case.threat
    )
    judge = replace(case, model=defended)
    ours = int(judge.survivors(result.adversarial.to(case.x)).sum())
    return (
        f"| {name} | {int(judge.correct(case.x).sum())} | {theirs} "
        f"| {'≤ ' * (not result.complete)}{ours} "
        f"| {result.forward_passes + result.backward_passes:,} "
        f"| {'yes' if result.reliable else 'no'} |"
    )


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_case_arguments(parser, count=60)
    parser.add_argument("--train", required=True, help="training data, given like --data")
    parser.add_argument("--only", default=list(DEFENCES), nargs="+", choices=DEFENCES)
    parser.add_argument("--effort", default="default", choices=EFFORTS)
    parser.add_argument("--seed", default=0, type=int)
    parser.add_argument("--max-passes", type=int, help="end each of jostle's runs there")
    parser.add_argument("--out", type=Path, help="a folder that keeps the references")
    args = parser.parse_args()
    if args.norm == "L1":
        parser.error("the reference knows only Linf and L2")
    return args


def main() -> None:
    args = read_arguments()
    logging.disable()
    case = Case.load(args)
    changes = {"data": args.train, "start": 0, "count": TRAINING_IMAGES}
    train = Case.load(argparse.Namespace(**vars(args) | changes))
    print("| defence | clean | reference | jostle | passes | reliable |\n|---|--:|--:|--:|--:|---|")
    for name in args.only:
        print(measure(name, case, (train.x, train.y), args), flush=True)


if __name__ == "__main__":
    main()
