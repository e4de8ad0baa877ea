"""The clean pass, from which a search starts."""

import torch
from torch import Tensor

from jostle.execution.dispatcher import Dispatcher, Round
from jostle.results.store import Table
from jostle.search.bench import Bench
from jostle.search.ledger import Ledger, Proofs
from jostle.search.state import Course, Search

FIRMNESS = 1e-3
"""Of the logits' size. Covers TF32, which GPUs use for float32 convolutions by default."""


def open_search(
    bench: Bench, dispatcher: Dispatcher, seed: int, resolution: float
) -> tuple[Search, Table]:
    """`resolution` is the relative error of the model's logits, from rounding or from noise."""
    count = len(bench.data)
    cost = bench.verifier.votes + (bench.view.output != "plain") * bench.view.draws
    clean = dispatcher.run(Round("clean pass", "0000-clean", count, cost, bench.classify, True))
    correct = ~clean["wrong"]
    firm = -max(FIRMNESS, resolution) * _at_least_median(clean["size"])
    ledger = Ledger.begin(clean["rivals"], clean["rival_margins"], firm, correct.clone())
    search = Search(bench, ledger, Course(dispatcher, Proofs.none(count), seed, correct))
    search.note_progress("clean pass")
    search.take_over()
    return search, clean


def _at_least_median(sizes: Tensor) -> Tensor:
    """Logits that happen to be near zero carry the same absolute error as the others."""
    return torch.maximum(sizes, sizes.median())
