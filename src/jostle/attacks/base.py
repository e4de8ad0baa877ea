"""What makes an attack callable on a model and a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jostle.criteria import Criterion
from jostle.data.question import read_threat
from jostle.data.samples import Samples
from jostle.devices import host_by_default, with_float64
from jostle.engine import Checker, Jobs, Method, Runner
from jostle.engine.best_points import BestPoints
from jostle.engine.driver import Driver
from jostle.engine.jobs import Keep
from jostle.engine.loop import State
from jostle.engine.runner import require_samples_to_attack, require_support
from jostle.errors import InputError, NotClassesError, require_count
from jostle.models import notices
from jostle.models.black_box import Estimator
from jostle.models.classifier import Classifier, Model
from jostle.models.fitting import fitted, read_inputs
from jostle.models.gradients import Backprop
from jostle.models.gradients.speed import in_fastest_layout
from jostle.models.opening import open_model
from jostle.parts.logits import nearest_rivals
from jostle.results.notice import HARMFUL_SHARE, Notice
from jostle.streams import Streams
from jostle.threat import Threat
from jostle.types import Array, Bounds, Classes, Features, Groups, Inputs, Radius

_READS_WORTH_A_TRIAL = 500


class CallableAttack(Method[State]):
    """An attack that users can call themselves, as a training loop does."""

    @host_by_default()
    def __call__(
        self,
        model: Model | Estimator,
        x: Inputs,
        y: Array,
        *,
        eps: Radius | None = None,
        norm: str = "Linf",
        patch: int | tuple[int, int] | None = None,
        targets: Classes | None = None,
        reject: Classes | None = None,
        criterion: Criterion | None = None,
        bounds: Bounds = (0.0, 1.0),
        mask: Features | None = None,
        integer: Features | None = None,
        one_hot: Groups | None = None,
        eight_bit: bool = False,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> Tensor:
        """Return a perturbed input for each of `x`, within the threat, adversarial or not.

        The arguments are those of `jostle.evaluate`. `x` may be a dict or a tuple that also holds
        further model inputs. Random starts depend on `seed` and on the position in `x` alone. By
        default all of `x` is one batch, which is halved if memory runs out.

        With a loss of your own, outputs and labels need not be those of a classifier. Without a
        criterion there is then no margin, so `Attack` keeps its last point, and `APGD` that of
        highest loss.
        """
        require_count("seed", seed, least=0)

        def attack(method: CallableAttack[Any], criterion: Criterion | None) -> Tensor:
            module, data = read_inputs(model, (x, y), criterion)
            threat = read_threat(
                data,
                eps=eps,
                norm=norm,
                patch=patch,
                targets=targets,
                reject=reject,
                criterion=criterion,
                bounds=bounds,
                mask=mask,
                integer=integer,
                one_hot=one_hot,
                eight_bit=eight_bit,
            )
            size = len(data) if batch_size is None else batch_size
            return _open_and_perturb(method, fitted(module, data), data, threat, seed, size)

        try:
            return attack(self, criterion)
        except NotClassesError:
            by_loss = self._by_loss_alone()
            if by_loss is None or any(one is not None for one in (criterion, targets, reject)):
                raise
        return attack(by_loss, _no_success)

    def _by_loss_alone(self) -> "CallableAttack[Any] | None":
        """The attack in a form that needs no margins, if its loss is the user's own."""
        return None

    def _rival_count(self) -> int:
        """The number of nearest wrong classes to aim at in turn, or 0 for one untargeted run."""
        return 0

    def _keep(self) -> Keep:
        return "best"

    def _stops_early(self) -> bool:
        return False


def _no_success(outputs: Tensor, labels: Tensor) -> Tensor:
    return outputs.new_ones(len(outputs))


def _open_and_perturb(
    attack: CallableAttack[Any], model: Model, data: Samples, threat: Threat, seed: int, size: int
) -> Tensor:
    require_count("batch_size", size)
    require_support(attack, threat)
    require_samples_to_attack(data, threat)
    for code, message in data.notices:
        Notice(message, code).warn()
    with open_model(
        model, data, batch_size=size, seed=seed, keep_autocast=True, goal=threat.goal
    ) as classifier:
        return perturb(attack, classifier, data, threat, seed, size)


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
    samples, goal = torch.arange(len(data)), threat.goal
    x = data.inputs(samples)
    home, x = x.device, x.to(with_float64(x.device))
    threat.check_inputs(x)
    classifier.check_question(data.labels, goal)
    if len(data) * attack._length() >= _READS_WORTH_A_TRIAL:
        classifier = in_fastest_layout(classifier, x[[0, -1]].to(classifier.attack_device))
    runner = Runner(data, threat, Backprop(classifier, classifier), Checker(classifier))
    driver = Driver(classifier.fitting(batch_size))
    best = BestPoints(runner, driver, x)
    for number, aim in enumerate(_aims(attack, runner, driver)):
        rows = samples[best.margins.cpu() >= 0] if number and attack._stops_early() else samples
        jobs = Jobs(
            rows,
            Streams.of(seed, first + rows).fork(number),
            None if aim is None else aim[rows],
            must_reach_target=goal.aim is not None,
            enough=torch.zeros_like(rows) if attack._stops_early() else None,
            keep=attack._keep(),
        )
        best.improve(attack, jobs)
    _warn(classifier, best.stuck & (best.margins >= 0))
    return best.points.to(home)


def _aims(attack: CallableAttack[Any], runner: Runner, driver: Driver) -> Sequence[Tensor | None]:
    """List the targets of each run."""
    data, goal, rivals = runner.data, runner.threat.goal, attack._rival_count()
    if goal.aim is not None and rivals:
        raise InputError("This attack picks its own targets. Leave out targets or rivals.")
    if not rivals:
        return [goal.aim]
    count = min(rivals, goal.rival_count(data.labels, runner.checker.classifier.classes))

    def nearest(samples: Tensor) -> Tensor:
        x, annotations = runner.fetch(samples)
        return nearest_rivals(runner.logits(x, annotations), annotations.labels, count)

    return torch.cat(driver.map(nearest, torch.arange(len(data)))).cpu().unbind(1)


def _warn(classifier: Classifier, stuck: Tensor) -> None:
    """Warn of the model's faults. A count would make Python repeat them at each training step."""
    for notice in notices.about_state(classifier.traits):
        notice.warn()
    if not stuck.is_meta and stuck.float().mean() > HARMFUL_SHARE:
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
