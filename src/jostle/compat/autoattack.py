"""AutoAttack's interface."""

import json
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.compat.caller import check_benchmark
from jostle.compat.checks import check_model
from jostle.compat.device import Device, choose_device
from jostle.compat.ensemble import Ensemble
from jostle.compat.figures import Figures
from jostle.compat.log import Log, Logger
from jostle.compat.plan import Stage, plan, read_radius
from jostle.compat.progress import WRONG_ALREADY, Standing, StateFile
from jostle.compat.settings import HOLDERS, Configuration, departures
from jostle.data.samples import Tensors, read_classes, read_inputs
from jostle.devices import host_by_default
from jostle.errors import InputError, require_count
from jostle.evaluation.evaluate import evaluate
from jostle.models.classifier import Classifier, Model
from jostle.models.opening import open_model
from jostle.models.tf32 import without_tf32
from jostle.results.notice import Notice
from jostle.runs.fingerprints import fingerprint, witness
from jostle.threat import L1, L2, LINF, Threat, parse_norm

_BATCH_SIZE = 250
_Path = str | PathLike[str]


@dataclass(frozen=True)
class _Call:
    """The checked arguments of one call. `y` is int64 on the CPU."""

    x: Tensor
    y: Tensor
    batch_size: int
    log: Log
    seed: float | None

    @without_tf32()
    def logits(self, classifier: Classifier) -> Tensor:
        return torch.cat([classifier(batch).cpu() for batch in self.x.split(self.batch_size)])

    def whole_seed(self) -> int:
        return (time.time_ns() if self.seed is None else int(self.seed)) % 2**32


@dataclass(frozen=True)
class _Found:
    examples: Tensor
    predictions: Tensor
    figures: Figures


class AutoAttack(Configuration):
    """A stand-in for the class of the same name in `autoattack` and `pyautoattack`.

    It runs the same ensemble (Croce and Hein, 2020), checks every example that it returns, and
    leaves the model and the global random state as they were.

    Args:
        model: Takes inputs in [0, 1] and returns logits. It is used in the mode that it is in.
        norm: "Linf", "L2" or "L1".
        eps: The radius.
        seed: By default, each evaluation takes one from the clock.
        verbose: Print the progress.
        attacks_to_run: For the custom version, any of "apgd-ce", "apgd-dlr", "apgd-t", "fab",
            "fab-t" and "square". `attacks` is pyautoattack's name for it.
        version: "standard", "plus", "rand", "custom", or "jostle" for jostle's own search.
        is_tf_model: Must be false.
        device: By default, where the model's weights are.
        log_path: A file to append the progress and the warnings to.
        eight_bit: Accept only examples that lose nothing when saved as 8-bit images.
    """

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 0.3,
        seed: float | None = None,
        verbose: bool = True,
        attacks_to_run: Sequence[str] | None = (),
        version: str = "standard",
        is_tf_model: bool = False,
        device: Device = None,
        log_path: _Path | None = None,
        *,
        attacks: Sequence[str] | None = None,
        eight_bit: bool = False,
    ) -> None:
        if is_tf_model:
            raise InputError("jostle attacks PyTorch models only. For TensorFlow, use autoattack.")
        if attacks is not None and attacks_to_run:
            raise InputError("attacks and attacks_to_run are the same argument. Give one of them.")
        chosen = attacks or attacks_to_run or []
        if isinstance(chosen, str):
            raise InputError(f"The attacks must be a list, such as [{chosen!r}].")
        super().__init__(
            read_radius(eps), parse_norm(norm, [LINF, L2, L1]).name, list(chosen), version
        )
        self.eight_bit = eight_bit
        if chosen and version != "custom":
            raise InputError(f"version={version!r} picks its own attacks. Use version='custom'.")
        choose_device(model, device)
        self.model, self.seed, self.verbose, self.device = model, seed, verbose, device
        self.is_tf_model = False
        self.logger: Any = Logger(log_path)
        """`logger.log(line)` prints a line and appends it to `log_path`."""
        self.warnings: list[Notice] = []
        """Those of the last evaluation, each with a `code` and a `message`."""
        self._pyautoattack_script = attacks is not None
        self._finished: tuple[Figures, list[str]] | None = None
        """The last whole evaluation, and how it departed from the standard version."""
        for holder in HOLDERS:
            getattr(self, holder)._run = self._perturb

    @property
    def log_path(self) -> _Path | None:
        """The file that the progress and the warnings are appended to."""
        return getattr(self.logger, "log_path", None)

    @log_path.setter
    def log_path(self, path: _Path | None) -> None:
        self.logger.log_path = path

    @host_by_default()
    def run_standard_evaluation(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int | None = None,
        return_labels: bool | None = None,
        state_path: _Path | None = None,
        *,
        batch_size: int | None = None,
    ) -> Any:
        """`x_orig`, with an adversarial example in place of each input that was broken.

        With `return_labels`, the result is (inputs, predicted labels). That is also the default
        for scripts that use pyautoattack's `attacks=` or `batch_size=`. With `state_path`, the
        progress is saved to that file, and the same call resumes from it.
        """
        call = self._read_call(x_orig, y_orig, bs, batch_size)
        self.warnings, self._finished, changes = call.log.notices, None, departures(self)
        check_benchmark(changes, with_state=state_path is not None)
        found = self._evaluate(call, self.attacks_to_run, state_path)
        self._finished = found.figures, changes
        return self._result(found, y_orig, return_labels, batch_size)

    @host_by_default()
    def run_standard_evaluation_individual(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int | None = None,
        return_labels: bool | None = None,
        *,
        batch_size: int | None = None,
    ) -> dict[str, Any]:
        """For each attack by name, what `run_standard_evaluation` gives with that attack alone."""
        call = self._read_call(x_orig, y_orig, bs, batch_size)
        self.warnings = call.log.notices
        alone = {name: [name] for name in self.attacks_to_run}
        if self.version == "jostle":
            alone = {"jostle": self.attacks_to_run}
        return {
            name: self._result(self._evaluate(call, names), y_orig, return_labels, batch_size)
            for name, names in alone.items()
        }

    @host_by_default()
    def clean_accuracy(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int | None = None,
        *,
        batch_size: int | None = None,
    ) -> float:
        """The share of `x_orig` that the model classifies correctly."""
        call = self._read_call(x_orig, y_orig, bs, batch_size)
        with self._open(call, call.whole_seed()) as classifier:
            predictions = call.logits(classifier).argmax(1)
        accuracy = int((predictions == call.y).sum()) / len(call.y)
        call.log.say(f"clean accuracy: {accuracy:.2%}")
        return accuracy

    def get_logits(self, x: Tensor) -> Tensor:
        return self.model(x)

    def get_seed(self) -> float:
        return time.time() if self.seed is None else self.seed

    def _read_call(self, x: Any, y: Any, bs: int | None, batch_size: int | None) -> _Call:
        sizes = {size for size in (bs, batch_size) if size is not None} or {_BATCH_SIZE}
        if len(sizes) > 1:
            raise InputError("bs and batch_size are the same argument. Give one of them.")
        (size,) = sizes
        require_count("The batch size", size)
        inputs = read_inputs(x)
        labels = read_classes("labels", y, len(inputs))
        return _Call(inputs, labels, int(size), Log(self.verbose, self.logger), self.seed)

    def _perturb(
        self, name: str, x: Tensor, y: Tensor | None, seed: float | None, best_loss: bool = False
    ) -> Tensor:
        """What a holder's `perturb` runs: one attack, on all of `x` at once and in silence."""
        x = read_inputs(x)
        labels = read_classes("labels", [0] * len(x) if y is None else y, len(x))
        call = _Call(x, labels, len(x), Log(False, None), self.seed if seed is None else seed)
        self.warnings = call.log.notices
        Threat.build(x.shape, 0.0, eight_bit=self.eight_bit).check_inputs(x)
        if y is None:
            with self._open(call, call.whole_seed()) as classifier:
                call = replace(call, y=call.logits(classifier).argmax(1))
        if not best_loss:
            return self._run_ensemble(call, [name], None).examples
        if name == "apgd-t":
            raise InputError("As in the original, only apgd takes best_loss. Leave it out.")
        with self._open(call, whole := call.whole_seed()) as classifier:
            classifier.check_classes("labels", call.y)
            [stage] = plan(self, [name], x.shape, classifier.classes, call.log)
            data, size = Tensors(x, call.y), classifier.fitting(len(x))
            return Ensemble(classifier, data, whole, size, False, call.log).highest_loss(stage)

    def _result(
        self, found: _Found, y: Any, with_labels: bool | None, batch_size: int | None
    ) -> Any:
        x, labels = found.examples, found.predictions
        if with_labels is None:
            # The original refuses these spellings, so only a script that expects a pair has them.
            with_labels = self._pyautoattack_script or batch_size is not None
        return (x, labels.to(y) if isinstance(y, Tensor) else labels) if with_labels else x

    def _open(self, call: _Call, seed: int) -> AbstractContextManager[Classifier]:
        """In the mode that it came in, as the original uses it."""
        data, device = Tensors(call.x, call.y), choose_device(self.model, self.device)
        return open_model(
            self.model, data, batch_size=call.batch_size, device=device, seed=seed, keep_mode=True
        )

    def _evaluate(
        self, call: _Call, names: Sequence[str], state_path: _Path | None = None
    ) -> _Found:
        x, log = call.x, call.log
        Threat.build(x.shape, 0.0, eight_bit=self.eight_bit).check_inputs(x)
        run = self._run_jostle if self.version == "jostle" else self._run_ensemble
        found = run(call, names, state_path)
        examples = found.examples
        threat = Threat.build(x.shape, 0.0, self.norm)
        batches = zip(x.split(call.batch_size), examples.split(call.batch_size), strict=True)
        largest = max(float(threat.distance(*pair).max()) for pair in batches)
        log.say(
            f"max {self.norm} perturbation: {largest:.5f}, nan in tensor: 0, "
            f"max: {float(examples.max()):.5f}, min: {float(examples.min()):.5f}"
        )
        log.say(f"robust accuracy: {found.figures.robust_accuracy:.2%}")
        return found

    def _run_ensemble(self, call: _Call, names: Sequence[str], state_path: _Path | None) -> _Found:
        x, y, size, log = call.x, call.y, call.batch_size, call.log
        state = None if state_path is None else StateFile(state_path)
        seed = call.whole_seed()
        if self.seed is None and state and state.seed is not None:
            seed = state.seed
        with self._open(call, seed) as classifier:
            classifier.check_classes("labels", y)
            stages = plan(self, names, x.shape, classifier.classes, log)
            identity = self._identity(call, stages, seed) if state else {}
            log.say(f"using {self.version} version including {', '.join(names)}.")
            unsteady = check_model(classifier, x[: min(2, size)], self.version, log)
            progress = Standing.fresh(x, y, logits := call.logits(classifier))
            if state and state.claim(identity, progress, same_logits=not unsteady):
                log.say(f"restored state from {state.path}")
            Ensemble(classifier, Tensors(x, y), seed, classifier.fitting(size), unsteady, log).run(
                stages, progress, state
            )
        figures = Figures(
            norm=parse_norm(self.norm).name,
            eps=read_radius(self.epsilon),
            classes=classifier.classes,
            labels=y.clone(),
            clean_accuracy=progress.accuracy_after(WRONG_ALREADY),
            robust_accuracy=progress.accuracy_after(len(stages)),
            warnings=tuple(log.notices),
            outputs=witness(logits[:1]),
        )
        return _Found(progress.examples, progress.predictions, figures)

    def _identity(self, call: _Call, stages: Sequence[Stage], seed: int) -> dict[str, str]:
        weights = self.model.state_dict().values() if isinstance(self.model, nn.Module) else ()
        return {
            "settings": json.dumps(
                [stage.describe() for stage in stages], default=lambda v: v.item()
            ),
            "seed": str(seed),
            "data": fingerprint([call.x, call.y]),
            "model": fingerprint(w for w in weights if isinstance(w, Tensor)),
        }

    def _run_jostle(self, call: _Call, names: Sequence[str], state_path: _Path | None) -> _Found:
        if names:
            raise InputError("version='jostle' picks its own attacks. Use version='custom'.")
        call.log.say("using jostle's search: do not report its figure as AutoAttack's.")
        result = evaluate(
            self.model,
            (call.x, call.y),
            eps=self.epsilon,
            norm=self.norm,
            eight_bit=self.eight_bit,
            # A seed from the clock would make each call another run, which could never resume.
            seed=0 if self.seed is None and state_path is not None else call.whole_seed(),
            batch_size=call.batch_size,
            device=choose_device(self.model, self.device),
            out=None if state_path is None else Path(state_path),
        )
        call.log.say(f"initial accuracy: {result.clean_accuracy:.2%}")
        for notice in result.warnings:
            call.log.note(notice)
        examples = result.adversarial.to(call.x.device)
        return _Found(examples, result.adversarial_predictions, Figures.of(result))
