"""What makes an attack callable on a model and a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jostle.data.loading import as_samples
from jostle.data.question import read_threat
from jostle.data.samples import Samples, Tensors
from jostle.devices import host_by_default, send, with_float64
from jostle.engine import Checker, Jobs, Method, Runner
from jostle.engine.jobs import Keep
from jostle.engine.loop import State
from jostle.engine.runner import require_support
from jostle.errors import InputError, require_count
from jostle.models import notices
from jostle.models.classifier import Classifier, Model
from jostle.models.extras import accepted_by
from jostle.models.fitting import fitted
from jostle.models.gradients import Backprop
from jostle.models.gradients.speed import in_fastest_layout
from jostle.models.opening import open_model
from jostle.parts.logits import nearest_rivals
from jostle.results.notice import HARMFUL_SHARE, Notice
from jostle.streams import Streams
from jostle.threat import Threat
from jostle.types import Array, Bounds, Classes, Features, Inputs, Radius

_READS_WORTH_A_TRIAL = 500


class CallableAttack(Method[State]):
    @host_by_default()
    def __call__(
        self,
        model: Model,
        x: Inputs,
        y: Array,
        *,
        eps: Radius | None = None,
        norm: str = "Linf",
        patch: int | tuple[int, int] | None = None,
        targets: Classes | None = None,
        reject: Classes | None = None,
        bounds: Bounds = (0.0, 1.0),
        mask: Features | None = None,
        integer: Features | None = None,
        eight_bit: bool = False,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> Tensor:
        """One perturbed input for each of `x`, inside the ball and the box, adversarial or not.

        The arguments are those of `jostle.evaluate`. `x` may be a dict or a tuple that also holds
        further model inputs. Random starts depend on `seed` and on the position in `x` alone. By
        default all of `x` is one batch.
        """
        data = Tensors(x, y) if isinstance(x, Tensor) else as_samples((x, y), accepted_by(model))
        threat = read_threat(
            data,
            eps=eps,
            norm=norm,
            patch=patch,
            targets=targets,
            reject=reject,
            bounds=bounds,
            mask=mask,
            integer=integer,
            eight_bit=eight_bit,
        )
        require_support(self, threat)
        for code, message in data.notices:
            Notice(message, code).warn()
        size = len(data) if batch_size is None else batch_size
        require_count("batch_size", size)
        require_count("seed", seed, least=0)
        model = fitted(model, data)
        with open_model(model, data, batch_size=size, seed=seed, keep_autocast=True) as classifier:
            return perturb(self, classifier, data, threat, seed, size)

    def _rival_count(self) -> int:
        """At how many of the nearest wrong classes to aim in turn. 0 is one untargeted run."""
        return 0

    def _keep(self) -> Keep:
        return "best"

    def _stops_early(self) -> bool:
        return False


def perturb(
    attack: CallableAttack[Any],
    classifier: Classifier,
    data: Samples,
    threat: Threat,
    seed: int,
    batch_size: int,
    first: int = 0,
) -> Tensor:
    """Attack all of `data`, whose random starts are those of a data set's rows from `first` on."""
    samples, size = torch.arange(len(data)), classifier.fitting(batch_size)
    best = data.inputs(samples)
    home, best = best.device, best.to(with_float64(best.device))
    threat.check_inputs(best)
    classifier.check_question(data.labels, threat.goal)
    if len(data) * attack._length() >= _READS_WORTH_A_TRIAL:
        classifier = in_fastest_layout(classifier, best[[0, -1]].to(classifier.attack_device))
    runner = Runner(data, threat, Backprop(classifier, classifier), Checker(classifier))
    margins = torch.full((len(data),), torch.inf, dtype=torch.float64, device=best.device)
    flat = torch.ones(len(data), dtype=torch.bool, device=best.device)
    for number, aim in enumerate(_aims(attack, runner, size)):
        rows = samples[margins.cpu() >= 0] if number and attack._stops_early() else samples
        jobs = Jobs(
            rows,
            Streams.of(seed, first + rows).fork(number),
            None if aim is None else aim[rows],
            must_reach_target=threat.goal.aim is not None,
            enough=torch.zeros_like(rows) if attack._stops_early() else None,
            keep=attack._keep(),
        )
        for found in runner.run(attack, jobs, size):
            done, place = rows[found.job], send(rows[found.job], best.device)
            points = runner.storable(runner.inputs(done), done, found.point).to(best)
            margin = found.margin.to(margins)
            if number:
                worse = margin > margins[place]
                points = best[place].where(worse.view(-1, *[1] * (best.ndim - 1)), points)
                margin = margins[place].where(worse, margin)
            best[place], margins[place] = points, margin
            useless = found.zero_gradients + found.nan_gradients
            flat[place] &= ((useless == found.gradients) & (useless > 0)).to(flat.device)
    _warn(classifier, flat & (margins >= 0))
    return best.to(home)


def _aims(attack: CallableAttack[Any], runner: Runner, batch_size: int) -> Sequence[Tensor | None]:
    """The targets of each run."""
    data, goal, rivals = runner.data, runner.threat.goal, attack._rival_count()
    if goal.aim is not None and rivals:
        raise InputError("This attack picks its own targets. Leave out targets or rivals.")
    if not rivals:
        return [goal.aim]
    count = min(rivals, goal.rival_count(data.labels, runner.checker.classifier.classes))
    batches = map(runner.fetch, torch.arange(len(data)).split(batch_size))
    nearest = [
        nearest_rivals(runner.logits(x, annotations), annotations.labels, count)
        for x, annotations in batches
    ]
    return torch.cat(nearest).cpu().unbind(1)


def _warn(classifier: Classifier, flat: Tensor) -> None:
    """Without counts, so that Python shows each warning once in a training loop."""
    for notice in notices.about_state(classifier.traits):
        notice.warn()
    if not flat.is_meta and flat.float().mean() > HARMFUL_SHARE:
        Notice(
            "Every gradient was zero or NaN for some samples, so the attack could not move them. "
            f"{notices.why_no_gradient(classifier.traits)} jostle.evaluate cures most of this.",
            "zero-gradients",
        ).warn()


def require_attack(attack: object) -> None:
    if not isinstance(attack, CallableAttack):
        raise InputError(
            f"attack must be a jostle attack, such as jostle.attacks.pgd(steps=10); got {attack!r}."
        )
