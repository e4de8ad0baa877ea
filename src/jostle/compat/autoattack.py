"""AutoAttack's interface."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jostle.compat.checks import check_benchmark
from jostle.compat.ensemble import Ensemble
from jostle.compat.log import Log, Logger
from jostle.compat.plan import plan, read_radius
from jostle.compat.settings import DEFAULTS, Configuration, Settings, departures
from jostle.compat.state import WRONG_ALREADY, Progress, StateFile
from jostle.data.samples import Tensors, read_inputs
from jostle.devices import host_by_default
from jostle.engine.driver import Driver
from jostle.errors import InputError, require_count
from jostle.evaluation.evaluate import evaluate
from jostle.models.classifier import Model
from jostle.models.opening import open_model
from jostle.results.notice import Notice
from jostle.runs.fingerprints import first_logits
from jostle.threat import L1, L2, LINF, Threat, parse_norm

_BATCH_SIZE = 250
_Path = str | PathLike[str]


@dataclass(frozen=True)
class _Call:
    """The checked arguments of one call."""

    x: Tensor
    y: Any
    data: Tensors
    batch_size: int
    log: Log
    seed: int
    with_labels: bool

    def answer(self, examples: Tensor, predictions: Tensor) -> Any:
        labels = predictions.to(self.y) if isinstance(self.y, Tensor) else predictions
        return (examples, labels) if self.with_labels else examples


class Figures(NamedTuple):
    """What an entry for the leaderboard is made from."""

    norm: str
    eps: float | str | None
    classes: int
    labels: Tensor
    clean_accuracy: float
    robust_accuracy: float
    warnings: Sequence[Notice]
    outputs: list[float] | None
    """The model's logits for the first sample. Unlike weights, they show through a wrapper."""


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
        device: str | int | torch.device | None = None,
        log_path: _Path | None = None,
        *,
        attacks: Sequence[str] | None = None,
        eight_bit: bool = False,
    ) -> None:
        if attacks is not None and attacks_to_run:
            raise InputError("attacks and attacks_to_run are the same argument. Give one of them.")
        norm = parse_norm(norm, [LINF, L2, L1]).name
        super().__init__(read_radius(eps), norm, version, self._perturb)
        if chosen := attacks or attacks_to_run:
            if version != "custom":
                raise InputError(f"version={version!r} picks its attacks. Use version='custom'.")
            self.attacks_to_run = _listed(chosen)
        self.model, self.seed, self.verbose, self.device = model, seed, verbose, device
        self.is_tf_model, self.eight_bit = is_tf_model, eight_bit
        self.logger = Logger(log_path)
        """`logger.log(line)` prints a line and appends it to `log_path`."""
        self.warnings: list[Notice] = []
        """The warnings of the last evaluation, each with a `code` and a `message`."""
        self._pyautoattack_script = attacks is not None
        self._figures: Figures | None = None
        self._departures: list[str] = []
        """How the last whole evaluation differed from the standard version."""
        self._check_attributes()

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
        """Return `x_orig`, with an adversarial example in place of each input that was broken.

        With `return_labels`, the result is (inputs, predicted labels). That is also the default
        for scripts that use pyautoattack's `attacks=` or `batch_size=`. With `state_path`, the
        progress is saved to that file, and the same call resumes from it.
        """
        call = self._read_call(x_orig, y_orig, bs, batch_size, return_labels)
        self.warnings, self._figures, self._departures = call.log.notices, None, departures(self)
        check_benchmark(self._departures, with_state=state_path is not None)
        if self.version == "jostle":
            return self._run_search(call, state_path)
        progress = self._run_ensemble(call, _listed(self.attacks_to_run), state_path)
        threat = parse_norm(self.norm).name, read_radius(self.epsilon)
        shares = progress.accuracy_after(WRONG_ALREADY), progress.accuracy
        logits, labels = progress.clean_logits, call.data.labels.clone()
        self._figures = Figures(
            *threat, logits.shape[1], labels, *shares, [*self.warnings], first_logits(logits[:1])
        )
        return call.answer(progress.examples, progress.predictions)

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
        """Return, by each attack's name, what `run_standard_evaluation` gives with it alone."""
        call = self._read_call(x_orig, y_orig, bs, batch_size, return_labels)
        self.warnings = call.log.notices
        if self.version == "jostle":
            return {"jostle": self._run_search(call)}
        runs = {name: self._run_ensemble(call, [name]) for name in _listed(self.attacks_to_run)}
        return {name: call.answer(run.examples, run.predictions) for name, run in runs.items()}

    @host_by_default()
    def clean_accuracy(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int | None = None,
        *,
        batch_size: int | None = None,
    ) -> float:
        """Return the share of `x_orig` that the model classifies correctly."""
        call = self._read_call(x_orig, y_orig, bs, batch_size)
        with self._open(call) as ensemble:
            accuracy = ensemble.start().accuracy
        call.log.say(f"clean accuracy: {accuracy:.2%}")
        return accuracy

    def get_logits(self, x: Tensor) -> Tensor:
        return self.model(x)

    def get_seed(self) -> float:
        return time.time() if self.seed is None else self.seed

    def _check_attributes(self) -> None:
        """Refuse what only the original can follow. A script may set it at any time."""
        if self.is_tf_model:
            raise InputError("is_tf_model must be false. For TensorFlow, use autoattack itself.")
        if getattr(self.get_logits, "__func__", None) is not AutoAttack.get_logits:
            raise InputError("jostle does not call get_logits. Put its code into the model.")
        for name in DEFAULTS:
            if not isinstance(getattr(self, name), Settings):
                raise InputError(f"jostle cannot run another object as {name}. Edit its settings.")

    def _device(self) -> str | torch.device | None:
        """Choose as the original does. None stands for the weights' device, or else the inputs'."""
        if self.device is None and not isinstance(self.model, nn.Module):
            # A function does not say where it runs, and the original would assume CUDA.
            return "cuda" if torch.cuda.is_available() else None
        return f"cuda:{self.device}" if isinstance(self.device, int) else self.device

    def _read_call(
        self,
        x: Any,
        y: Any,
        bs: int | None,
        batch_size: int | None,
        with_labels: bool | None = None,
    ) -> _Call:
        self._check_attributes()
        size, *others = {size for size in (bs, batch_size) if size is not None} or {_BATCH_SIZE}
        if others:
            raise InputError("bs and batch_size are the same argument. Give one of them.")
        require_count("The batch size", size)
        # Calls within one second of the clock get different seeds too.
        seed = int(self.get_seed() * (10**6 if self.seed is None else 1)) % 2**32
        if with_labels is None:
            # The original refuses these spellings, so only a script that expects a pair has them.
            with_labels = self._pyautoattack_script or batch_size is not None
        x, log = read_inputs(x), Log(self.verbose, self.logger)
        return _Call(x, y, Tensors(x, y), int(size), log, seed, with_labels)

    def _check_inputs(self, call: _Call) -> None:
        Threat.build(call.x.shape, 0.0, eight_bit=self.eight_bit).check_inputs(call.x)

    @contextmanager
    def _open(self, call: _Call) -> Iterator[Ensemble]:
        """Open the model in the mode that it came in, as the original uses it."""
        size, seed, device = call.batch_size, call.seed, self._device()
        with open_model(
            self.model, call.data, batch_size=size, device=device, seed=seed, keep_mode=True
        ) as classifier:
            yield Ensemble(classifier, call.data, seed, Driver(classifier.fitting(size)), call.log)

    @host_by_default()
    def _perturb(
        self, name: str, x: Tensor, y: Tensor | None, seed: float | None, best_loss: bool
    ) -> Tensor:
        """Run one attack for its own `perturb`: on all of `x` at once, and without the log."""
        if best_loss and name not in ("apgd-ce", "apgd-dlr"):
            raise InputError("As in the original, only apgd takes best_loss. Leave it out.")
        count = len(read_inputs(x))
        call = self._read_call(x, [0] * count if y is None else y, count, None)
        seed = call.seed if seed is None else int(seed) % 2**32
        call = replace(call, log=Log(False, None), seed=seed)
        self.warnings = call.log.notices
        self._check_inputs(call)
        with self._open(call) as ensemble:
            if y is None:
                ensemble = replace(ensemble, data=Tensors(call.x, ensemble.start().predictions))
            stages = plan(self, [name], ensemble.classifier, ensemble.data, call.log, alone=True)
            if best_loss:
                return ensemble.highest_loss(*stages)
            return ensemble.run(stages, self.version).examples

    def _run_ensemble(
        self, call: _Call, names: Sequence[str], state_path: _Path | None = None
    ) -> Progress:
        self._check_inputs(call)
        state = None if state_path is None else StateFile(state_path)
        if self.seed is None and state and state.stored:
            call = replace(call, seed=int(state.header["seed"]))
        with self._open(call) as ensemble:
            stages = plan(self, names, ensemble.classifier, call.data, call.log)
            call.log.say(f"using {self.version} version including {', '.join(names)}.")
            progress = ensemble.run(stages, self.version, state)
        self._log_end(call, progress.examples, progress.accuracy)
        return progress

    def _run_search(self, call: _Call, state_path: _Path | None = None) -> Any:
        if self.attacks_to_run:
            raise InputError("version='jostle' picks its attacks. Use version='custom'.")
        call.log.say("using jostle's search: do not report its figure as AutoAttack's.")
        result = evaluate(
            self.model,
            (call.x, call.data.labels),
            eps=self.epsilon,
            norm=self.norm,
            eight_bit=self.eight_bit,
            # A seed from the clock would make each call another run, which could never resume.
            seed=0 if self.seed is None and state_path is not None else call.seed,
            batch_size=call.batch_size,
            device=self._device(),
            out=None if state_path is None else Path(state_path),
        )
        call.log.say(f"initial accuracy: {result.clean_accuracy:.2%}")
        for notice in result.warnings:
            call.log.warn(notice.code, notice.message, notice.unreliable)
        examples = result.adversarial.to(call.x.device)
        self._log_end(call, examples, result.robust_accuracy)
        return call.answer(examples, result.adversarial_predictions)

    def _log_end(self, call: _Call, examples: Tensor, accuracy: float) -> None:
        threat = Threat.build(call.x.shape, 0.0, self.norm)
        batches = zip(call.x.split(call.batch_size), examples.split(call.batch_size), strict=True)
        largest = max(float(threat.distance(*pair).max()) for pair in batches)
        call.log.say(
            f"max {self.norm} perturbation: {largest:.5f}, nan in tensor: 0, "
            f"max: {float(examples.max()):.5f}, min: {float(examples.min()):.5f}"
        )
        call.log.say(f"robust accuracy: {accuracy:.2%}")


def _listed(attacks: Sequence[str]) -> list[str]:
    if isinstance(attacks, str):
        raise InputError(f"The attacks must be a list, such as [{attacks!r}].")
    return list(attacks)
