"""RGD, Table 3: adversarial training with RGD inside against PGD inside, both tuned alike."""

from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import nn

import jostle.training
from jostle.attacks import pgd
from jostle.data.samples import Samples
from jostle.errors import InputError
from jostle.evaluation.evaluate import evaluate
from jostle.loading import load_model
from jostle.models.context import usable_device
from jostle.report.drawing import Drawing
from jostle.report.folders import short_path
from jostle.report.paired import paired_difference
from jostle.report.runs import numbered
from jostle.report.tables import Table, Value
from jostle.report.wording import counted, radius
from jostle.runs.ranks import Ranks
from jostle.search.efforts import SEARCH_VERSION
from jostle.studies.cache import Tensors
from jostle.studies.outcome import Outcome
from jostle.studies.rows import Row, accuracy, figure_of, gaps, lines, over_seeds, table_of
from jostle.studies.study import Study, require_distinct
from jostle.studies.tuning import PAPER_BATCH, PGD, RGD, Rule
from jostle.training import History
from jostle.training.recipe import Recipe
from jostle.training.session import Session, require_trainable

# Each size costs a training run, so these are three from each of the paper's grids.
_STEP_SIZES = {PGD: (0.25, 0.5, 1.0), RGD: tuple(a / PAPER_BATCH for a in (100, 1000, 10000))}
_BUILT_IN = ("small_cnn", "cnn", "resnet", "wide_resnet")
_MEASURES = ("clean", "PGD-10", "full evaluation")


@dataclass(frozen=True)
class _Runs:
    """The training runs of one rule, on one architecture and with one number of steps."""

    search: dict[float, History]
    step: float
    histories: list[History]
    hits: Tensors
    """For each of the measures (seeds, samples), and in "reliable" a flag for each seed."""


class _Trainer:
    """Trains and tests one architecture. Making it checks the data against that."""

    def __init__(self, study: Study, architecture: str, train: Samples, test: Samples) -> None:
        self._study, self._architecture, self._train, self._test = study, architecture, train, test
        usual = "cuda" if torch.cuda.is_available() else "cpu"
        self._device = usable_device(study.options.device or usual)
        self._key = study.subject_of(architecture, self._fresh(0), train, self._device).identity

    def runs(self, rule: Rule, steps: int) -> _Runs:
        search = {step: self._trained(rule, step, steps, 0)[1] for step in _STEP_SIZES[rule]}
        step = max(search, key=lambda step: search[step].best.robust_accuracy)
        histories, tested = [], []
        for seed in range(self._study.options.seeds):
            model, history = self._trained(rule, step, steps, seed)
            histories.append(history)
            tested.append(self._tested(model))
        hits = {name: torch.stack([found[name] for found in tested]) for name in tested[0]}
        return _Runs(search, step, histories, hits)

    def _trained(self, rule: Rule, step: float, steps: int, seed: int) -> tuple[nn.Module, History]:
        study, options, model = self._study, self._study.options, self._fresh(seed)
        attack = rule.preset(step=step, steps=steps)
        recipe = Recipe(attack=attack, eps=options.eps, epochs=options.epochs, seed=seed)
        recipe = replace(recipe, batch_size=options.batch_size or recipe.batch_size)
        folder = study.cache.path(["training", self._key, recipe])
        label = f"{self._architecture}, {rule.name} at {rule.step_text(step)}, seed {seed}"
        study.progress.begin(label, 1)
        return model, Session(model, self._train, recipe, folder, Ranks(), study.progress).run()

    def _tested(self, model: nn.Module) -> Tensors:
        subject = self._study.subject_of(self._architecture, model, self._test, self._device)
        key = ["evaluate", SEARCH_VERSION, subject.identity, subject.eps]

        def evaluated() -> Tensors:
            subject.progress.begin("full evaluation", 1)
            result = evaluate(model, self._test, eps=subject.eps, batch_size=subject.batch_size)
            return {
                "full evaluation": result.survivors,
                "reliable": torch.tensor([result.reliable]),
            }

        found = subject.cache.remember(key, evaluated)
        survivors = subject.survivors(pgd(steps=10), 1, "PGD-10")[0]
        return found | {"clean": subject.correct, "PGD-10": survivors}

    def _fresh(self, seed: int) -> nn.Module:
        name, data = self._architecture, self._train
        if name not in _BUILT_IN and ":" not in name:
            raise InputError(
                f"--architecture takes {', '.join(_BUILT_IN)} or file.py:function, not {name!r}."
            )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if name in _BUILT_IN:
                model = getattr(jostle.training, name)(int(data.labels.max()) + 1, data.shape[1])
            else:
                model = deepcopy(load_model(name).model)  # the file may keep the one that it gives
        return require_trainable(model).to(self._device)


_Settings = dict[str, dict[Rule, _Runs]]


def run(study: Study) -> Outcome:
    options, train, test = study.options, study.load_data("train_data"), study.load_data("data")
    require_distinct(test, train, "--train-data")
    test = study.limited(test)
    specs = dict.fromkeys(spec.strip() for spec in options.architecture.split(","))
    trainers = [_Trainer(study, spec, train, test) for spec in specs]
    settings = {
        f"{name}, {counted(steps, 'step')}": {r: trainer.runs(r, steps) for r in _STEP_SIZES}
        for name, trainer in zip(numbered(map(short_path, specs)), trainers, strict=True)
        for steps in options.steps
    }
    everything = [runs for by_rule in settings.values() for runs in by_rule.values()]
    held_out = everything[0].histories[0].held_out
    notes = [
        f"Trained for {counted(options.epochs, 'epoch')} on "
        f"{counted(len(train) - held_out, 'sample')} at Linf, ε = "
        f"{radius(options.eps)}, and tested on {len(test):,}. Each rule's step "
        f"size and each run's epoch were chosen on {held_out:,} held-out training samples. RGD's α "
        f"is in the paper's units: {PAPER_BATCH} times jostle's step.",
        "± is the standard deviation over seeds. Both rules get the same first weights and batches "
        "under one seed. The 95 % interval is paired over the test samples, and leaves out the "
        "spread between training runs: judge a difference by both.",
    ]
    if not all(runs.hits["reliable"].all() for runs in everything):
        notes.append("The full evaluation found its own figure unreliable for some of the models.")
    return Outcome(notes, _tables(settings), {"curves": _figure(settings)})


def _gains(by_rule: dict[Rule, _Runs]) -> dict[str, Value]:
    """Give RGD − PGD in each measure, with both the paired interval and the spread over seeds."""
    gains = {}
    for name in _MEASURES:
        first, second = by_rule[RGD].hits[name], by_rule[PGD].hits[name]
        by_seed = over_seeds(100 * (first.double() - second.double()).mean(1))
        gains[name] = replace(paired_difference(first, second), sd=by_seed.sd)
    return gains


def _tables(settings: _Settings) -> dict[str, Table]:
    scores: list[Row] = []
    tried: list[Row] = []
    for name, by_rule in settings.items():
        for rule, runs in by_rule.items():
            row = {"setting": name, "trained with": rule.name}
            found = {measure: accuracy(runs.hits[measure]) for measure in _MEASURES}
            scores.append({**row, "α": rule.step_text(runs.step), **found})
            for step, history in runs.search.items():
                best = {
                    "best epoch": history.best.number,
                    "clean (%)": Value(100 * history.best.clean_accuracy),
                    "robust (%)": Value(100 * history.best.robust_accuracy),
                }
                tried.append({**row, "α": rule.step_text(step), **best})
        scores.append({"setting": name, "trained with": "RGD − PGD", "α": "", **_gains(by_rule)})
    return {
        "accuracy": table_of("Test accuracy (%)", scores),
        "search": table_of("The step search, on held-out samples with seed 0", tried),
    }


def _figure(settings: _Settings) -> Drawing:
    parts, column = [], "held-out robust accuracy (%)"
    for name, by_rule in settings.items():
        rows = []
        for rule, runs in by_rule.items():
            for epochs in zip(*(history.epochs for history in runs.histories), strict=True):
                score = over_seeds([100 * epoch.robust_accuracy for epoch in epochs])
                rows.append({"rule": rule.name, "epoch": epochs[0].number, column: score})
        gains = [{"name": measure, "RGD − PGD": gain} for measure, gain in _gains(by_rule).items()]
        parts += [lines(rows, "epoch", column, title=name), gaps(gains, "RGD − PGD", "{name}")]
    return figure_of(*parts, columns=2)
