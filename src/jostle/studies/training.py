"""RGD, Table 3: adversarial training with RGD inside against PGD inside, both tuned alike."""

import shutil
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import jostle.training
from jostle.attacks import pgd
from jostle.errors import InputError
from jostle.evaluation.evaluate import evaluate
from jostle.loading import load_model
from jostle.models.context import usable_device
from jostle.report.wording import counted, radius
from jostle.results.store import Table as Tensors
from jostle.runs.ranks import Ranks
from jostle.search.efforts import SEARCH_VERSION
from jostle.studies.figures import panels, plot_differences, plot_values
from jostle.studies.options import DATA_FLAGS
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study, require_distinct
from jostle.studies.subject import Subject
from jostle.studies.tables import Cell, Table
from jostle.studies.tuning import PAPER_BATCH, PGD, RGD, Rule
from jostle.studies.values import Value, accuracy, over_seeds, paired_difference
from jostle.training import History
from jostle.training.recipe import Recipe
from jostle.training.session import Session, require_trainable

NEEDS = ("train_data", "data")
TAKES = DATA_FLAGS | {
    "architecture": "cnn,resnet,wide_resnet",
    "eps": 8 / 255,
    "steps": (5, 10),
    "epochs": 30,
    "seeds": 5,
}

# Each size costs a training run, so these are three from each of the paper's grids.
_STEP_SIZES = {PGD: (0.25, 0.5, 1.0), RGD: tuple(a / PAPER_BATCH for a in (100, 1000, 10000))}
_BUILT_IN = ("small_cnn", "cnn", "resnet", "wide_resnet")
_JUDGES = ("clean", "PGD-10", "full evaluation")


@dataclass(frozen=True)
class _Arm:
    """One rule in one setting."""

    search: dict[float, History]
    step: float
    histories: list[History]
    hits: dict[str, Tensor]
    """By judge: (seeds, samples)."""
    reliable: bool


class _Trainer:
    """Trains and judges one architecture. Making it checks the data against that."""

    def __init__(self, study: Study, architecture: str) -> None:
        options = study.options
        assert options.train_data is not None
        assert options.data is not None
        self._study, self._architecture = study, architecture
        self.train_data = study.load_data(options.train_data)
        whole_test_set = study.load_data(options.data)
        require_distinct(whole_test_set, self.train_data, "--train-data")
        self.test_data = study.limited(whole_test_set)
        usual = "cuda" if torch.cuda.is_available() else "cpu"
        self._device = usable_device(options.device or usual)
        untrained = self._fresh(seed=0)
        self._key = study.subject_of(
            architecture, untrained, self.train_data, self._device
        ).identity

    def arm(self, rule: Rule, steps: int) -> _Arm:
        search = {step: self._trained(rule, step, steps, 0)[1] for step in _STEP_SIZES[rule]}
        step = max(search, key=lambda step: search[step].best.robust_accuracy)
        histories, judged = [], []
        for seed in range(self._study.seeds):
            model, history = self._trained(rule, step, steps, seed)
            histories.append(history)
            judged.append(self._judged(self._tested(model)))
        hits = {judge: torch.stack([found[judge] for found in judged]) for judge in _JUDGES}
        return _Arm(search, step, histories, hits, all(found["reliable"] for found in judged))

    def _trained(self, rule: Rule, step: float, steps: int, seed: int) -> tuple[nn.Module, History]:
        study, options, model = self._study, self._study.options, self._fresh(seed)
        assert options.eps is not None
        assert options.epochs is not None
        attack = rule.preset(step=step, steps=steps)
        recipe = Recipe(attack=attack, eps=options.eps, epochs=options.epochs, seed=seed)
        recipe = replace(recipe, batch_size=options.batch_size or recipe.batch_size)
        folder = study.cache.path(["training", self._key, recipe])
        label = f"{self._architecture}, {rule.name} at {rule.step_text(step)}, seed {seed}"
        study.progress.begin(label, 1)
        return model, Session(model, self.train_data, recipe, folder, Ranks(), study.progress).run()

    def _judged(self, subject: Subject) -> Tensors:
        key = ["evaluate", SEARCH_VERSION, subject.identity, subject.eps]
        folder = subject.cache.path(key)

        def evaluated() -> Tensors:
            subject.progress.begin("full evaluation", 1)
            result = evaluate(
                subject.model,
                subject.data,
                eps=subject.eps,
                batch_size=subject.batch_size,
                out=folder,
            )
            stands = torch.tensor([verdict == "survived" for verdict in result.verdicts])
            return {"full evaluation": stands, "reliable": torch.tensor([result.reliable])}

        found = subject.cache.remember(key, evaluated)
        shutil.rmtree(folder, ignore_errors=True)  # its examples are large, and no longer needed
        survivors = subject.survivors(pgd(steps=10), label="PGD-10")[0]
        return found | {"clean": subject.correct, "PGD-10": survivors}

    def _tested(self, model: nn.Module) -> Subject:
        return self._study.subject_of(self._architecture, model, self.test_data, self._device)

    def _fresh(self, seed: int) -> nn.Module:
        name, data = self._architecture, self.train_data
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


Settings = dict[str, dict[Rule, _Arm]]


def run(study: Study) -> Outcome:
    options = study.options
    names = [name.strip() for name in str(options.architecture).split(",")]
    trainers = {name: _Trainer(study, name) for name in names}
    settings = {
        f"{name}, {counted(steps, 'step')}": {
            rule: trainer.arm(rule, steps) for rule in _STEP_SIZES
        }
        for name, trainer in trainers.items()
        for steps in options.steps or ()
    }
    return Outcome(
        _notes(study, trainers[names[0]], settings),
        {"accuracy": _accuracy_table(settings), "search": _search_table(settings)},
        {"curves": lambda figure: _draw(figure, settings)},
    )


def _notes(study: Study, trainer: _Trainer, settings: Settings) -> list[str]:
    arms = [arm for by_rule in settings.values() for arm in by_rule.values()]
    held_out, options = arms[0].histories[0].held_out, study.options
    notes = [
        f"Trained for {counted(options.epochs or 0, 'epoch')} on "
        f"{counted(len(trainer.train_data) - held_out, 'sample')} at Linf, ε = "
        f"{radius(options.eps or 0)}, and tested on {len(trainer.test_data):,}. Each rule's step "
        f"size and each run's epoch were chosen on {held_out:,} held-out training samples. RGD's α "
        f"is in the paper's units: {PAPER_BATCH} times jostle's step.",
        "± is the standard deviation over seeds. Both rules get the same first weights and batches "
        "under one seed. The 95 % interval is paired over the test samples, and leaves out the "
        "spread between training runs: judge a difference by both.",
    ]
    if not all(arm.reliable for arm in arms):
        notes.append("The full evaluation found its own figure unreliable for some of the models.")
    return notes


def _gain(arms: dict[Rule, _Arm], judge: str) -> Value:
    first, second = arms[RGD].hits[judge], arms[PGD].hits[judge]
    by_seed = over_seeds(100 * (first.double() - second.double()).mean(1))
    return replace(paired_difference(first, second), sd=by_seed.sd)


def _accuracy_table(settings: Settings) -> Table:
    rows: list[list[Cell]] = []
    for name, arms in settings.items():
        for rule, arm in arms.items():
            scores = [accuracy(arm.hits[judge]) for judge in _JUDGES]
            rows.append([name, rule.name, rule.step_text(arm.step), *scores])
        rows.append([name, "RGD − PGD", "", *(_gain(arms, judge) for judge in _JUDGES)])
    return Table("Test accuracy (%)", ["setting", "trained with", "α", *_JUDGES], rows)


def _search_table(settings: Settings) -> Table:
    rows: list[list[Cell]] = [
        [
            *(name, rule.name, rule.step_text(step), history.best.number),
            *(Value(100 * history.best.clean_accuracy), Value(100 * history.best.robust_accuracy)),
        ]
        for name, arms in settings.items()
        for rule, arm in arms.items()
        for step, history in arm.search.items()
    ]
    columns = ["setting", "trained with", "α", "best epoch", "clean (%)", "robust (%)"]
    return Table("The step search, on held-out samples with seed 0", columns, rows)


def _draw(figure: Figure, settings: Settings) -> None:
    grid = panels(figure, 2, len(settings))
    for (name, arms), curves, gains in zip(settings.items(), grid[::2], grid[1::2], strict=True):
        for rule, arm in arms.items():
            by_epoch = list(zip(*(history.epochs for history in arm.histories), strict=True))
            scores = [over_seeds([100 * e.robust_accuracy for e in runs]) for runs in by_epoch]
            plot_values(curves, range(1, len(scores) + 1), scores, rule.name)
        curves.set(title=name, xlabel="epoch", ylabel="held-out robust accuracy (%)")
        curves.locator_params("x", integer=True)
        curves.legend()
        differences = [_gain(arms, judge) for judge in _JUDGES]
        plot_differences(gains, _JUDGES, differences, "RGD − PGD, test samples (points)")
