"""What a seed decides about a classifier and its evaluation.

Add choices freely, and remove none: a choice that the search fails on is what this is for.
"""

import random
from dataclasses import dataclass

CHOICES = {
    "data": ["digits", "digits", "distorted digits", "distorted digits", "clusters"],
    "features": [4, 8, 16, 32, 64],
    "classes": [2, 3, 4, 6, 10, 10, 10, 10, 10, 30],
    "architecture": ["dense"] * 3 + ["convolutional", "attention", "recurrent"],
    "depth": [1, 2, 3, 4, 5, 6, 7],
    "width": [32, 64, 128],
    "activation": ["ReLU"] * 4
    + ["LeakyReLU", "GELU", "SiLU", "ELU", "Tanh", "Sigmoid", "Softplus", "Hardtanh", "Maxout"],
    "normalisation": ["none", "none", "batch", "layer"],
    "residual": [False, False, True],
    "head": ["linear"] * 4 + ["cosine", "prototypes", "log-softmax", "two exits"],
    "loss": ["cross-entropy"] * 2 + ["squared error"] * 2 + ["smoothed labels", "hinge", "cold"],
    "adversarial": [False, False, True],
    "norm": ["Linf", "Linf", "Linf", "L2", "L2", "L1"],
    "samples": [200] * 21 + [1, 2, 5, 10, 20, 50, 100, 300, 300],
    "surviving": [0.25, 0.4, 0.55, 0.7, 0.85],
}
"""A choice that is listed twice is drawn twice as often."""


@dataclass(frozen=True)
class Draw:
    """One value from each row of `CHOICES`.

    Attributes:
        features: How many the clusters have.
        classes: Digits have ten at most.
        loss: "cold" is cross-entropy at a temperature of 20, which leaves the logits large.
        surviving: The share of the correct samples that the radius lets survive a short PGD.
    """

    seed: int
    data: str
    features: int
    classes: int
    architecture: str
    depth: int
    width: int
    activation: str
    normalisation: str
    residual: bool
    head: str
    loss: str
    adversarial: bool
    norm: str
    samples: int
    surviving: float

    @classmethod
    def of(cls, seed: int) -> "Draw":
        """Each row has a generator of its own, so a new row leaves the others' draws alone."""
        drawn = {name: random.Random(f"{seed} {name}").choice(row) for name, row in CHOICES.items()}
        if drawn["data"] != "clusters":
            drawn["classes"] = min(drawn["classes"], 10)
        if drawn["architecture"] != "dense":
            drawn["depth"] = (drawn["depth"] + 2) // 3
        return cls(seed, **drawn)
