"""The tables and the plot of a folder of outcomes."""

import math
from collections import defaultdict
from statistics import mean

from matplotlib.figure import Figure

from benchmarks.comparison.methods import ABLATIONS, METHODS, USUAL
from benchmarks.comparison.outcomes import Folder, Outcome

_COLUMNS = "method|samples|robust %|missed|gained|forward|backward|fewer passes|seconds|less time"
_MARKERS = dict(zip(USUAL, "Xs^v*D", strict=True))


def write(folder: Folder) -> None:
    models = folder.models()
    tables = [_table(name, about, outcomes) for name, (about, outcomes) in models.items()]
    (folder.path / "tables.md").write_text("\n".join(tables), encoding="utf-8")
    _plot({name: outcomes for name, (_, outcomes) in models.items()}).savefig(
        folder.path / "work.png", dpi=100
    )


def _table(name: str, about: str, outcomes: list[Outcome]) -> str:
    groups = defaultdict(list)
    for outcome in sorted(
        outcomes, key=lambda o: (-o.count, list(METHODS).index(o.method), o.seed)
    ):
        groups[outcome.method, outcome.start, outcome.count].append(outcome)
    peers = [outcome for outcome in outcomes if outcome.method == "autoattack"]
    rows = [
        _COLUMNS.split("|"),
        ["---", *["--:"] * 9],
        *(_row(runs, peers) for runs in groups.values()),
    ]
    return "\n".join(
        [f"### `{name}`: {about}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    )


def _row(runs: list[Outcome], peers: list[Outcome]) -> list[str]:
    """Verdicts are listed for each seed. Passes and seconds are means."""
    first, rows = runs[0], set(range(runs[0].start, runs[0].start + runs[0].count))
    covering = [peer for peer in peers if rows <= set(range(peer.start, peer.start + peer.count))]
    peer = min(covering, key=lambda peer: peer.count, default=None)
    compared = peer is not None and first.method != "autoattack"
    alike = compared and peer.count == first.count
    seconds = first.seconds and mean(run.seconds for run in runs)
    timed_alike = alike and peer.seconds and peer.threads == first.threads

    def each(value) -> str:
        texts = [value(run) for run in runs]
        return texts[0] if len(set(texts)) == 1 else ", ".join(texts)

    return [
        first.method,
        str(first.count),
        each(lambda run: f"{100 * len(run.standing) / run.count:.1f}"),
        each(lambda run: str(len(run.standing - peer.standing))) if compared else "",
        each(lambda run: str(len((peer.standing & rows) - run.standing))) if compared else "",
        f"{mean(run.forward for run in runs):,.0f}",
        f"{mean(run.backward for run in runs):,.0f}",
        each(lambda run: _times(peer.passes / run.passes)) if alike else "",
        f"{seconds:.1f}" if seconds else "",
        _times(peer.seconds / seconds) if timed_alike else "",
    ]


def _times(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


def _plot(models: dict[str, list[Outcome]]) -> Figure:
    """The first seed of each method that ran on all of a model's samples."""
    columns = min(3, len(models)) or 1
    lines = math.ceil(len(models) / columns)
    figure = Figure((3.8 * columns + 1, 2.7 * lines + 0.5), layout="constrained")
    handles = {}
    for place, (name, outcomes) in enumerate(models.items(), 1):
        axes, most = figure.add_subplot(lines, columns, place), max(o.count for o in outcomes)
        whole = [o for o in outcomes if o.count == most and o.method not in ABLATIONS]
        shown = {o.method: o for o in sorted(whole, key=lambda o: -o.seed)}
        for method, outcome in shown.items():
            colour, robust = f"C{USUAL.index(method)}", 100 * len(outcome.standing) / most
            (handles[method],) = axes.plot(
                outcome.passes, robust, _MARKERS[method], color=colour, ms=8
            )
            if method == "default":
                passes, accuracies = zip(*outcome.history[1:] or outcome.history, strict=True)
                axes.step(passes, [100 * a for a in accuracies], where="post", color=colour)
            if method == "autoattack":
                axes.axhline(robust, color=colour, linestyle=":", linewidth=1)
        axes.set(title=name, xscale="log", xlabel="passes", ylabel="robust accuracy (%)")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3 * min(2, columns))
    return figure
