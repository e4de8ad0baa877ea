"""Sort runs by their model and samples, and give each such group a name."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath

from jostle.report import wording
from jostle.report.runs import Run, data_difference, grouped, same_model

_NAMINGS: list[Callable[[Run], str]] = [
    lambda run: wording.model_name(run.result.settings),
    lambda run: PurePath(run.result.settings["sources"].get("checkpoint") or "").stem,
    lambda run: run.path.absolute().name if run.path else "",
]


def by_model(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """A name never joins runs whose models or samples differ: its repeats are numbered."""
    models = grouped(runs, lambda a, b: a.name == b.name and same_model(a, b))
    names = _default_names([first for first, *_ in models])
    rows = [
        (model[0].name or name, row)
        for name, model in zip(names, models, strict=True)
        for row in grouped(model, lambda a, b: not data_difference(a, b))
    ]
    return list(zip(numbered([name for name, _ in rows]), (row for _, row in rows), strict=True))


def numbered(names: Sequence[str]) -> list[str]:
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def _default_names(models: Sequence[Run]) -> list[str]:
    """From the first source that tells all of them apart."""
    for naming in _NAMINGS:
        names = [naming(model) for model in models]
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"model {number}" for number in range(1, len(models) + 1)]
