"""What a result was computed from, so that it can be compared and saved without its model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from jostle.data.samples import Samples
from jostle.results.store import Table


@dataclass(frozen=True)
class Unsaved:
    """What a run folder needs beside the result.

    Attributes:
        threat: A copy of the threat's tensors.
        sample_keys: Reads the data again. It gives None if that is no longer what was evaluated.
    """

    threat: Table
    sample_keys: Callable[[], Tensor | None]


@dataclass(frozen=True)
class Origin:
    """`manifest` is a run folder's. Its fingerprints were taken before the search began.

    Attributes:
        place: The run's folder, or what it takes to write one.
        data: None for a result that was loaded from its folder.
    """

    manifest: dict[str, Any]
    place: Path | Unsaved
    data: Samples | None = None
