"""What a result was computed from, so that it can be compared and saved without its model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from jostle.data.samples import Samples
from jostle.results.store import Table


@dataclass(frozen=True)
class SampleKeys:
    """Hashes that name each sample, wherever it stands in the data. Copies get their own.

    Attributes:
        sample_key: Covers all that an attack on the sample depends on, such as its own radius.
        input_key: Covers its input and label alone, which is all that `verify` is given.
    """

    sample_key: Tensor
    input_key: Tensor


@dataclass(frozen=True)
class Origin:
    """The description of a run, as it was before the search began.

    Attributes:
        manifest: The settings, and the fingerprints of the model, the data and the threat.
        keys, threat: The samples' keys and the threat's tensors. An old folder may lack either.
        place: The run's folder, as the user named it, if there is one.
        data: None for a result that was loaded from its folder.
    """

    manifest: dict[str, Any]
    keys: SampleKeys | None
    threat: Table | None = None
    place: Path | None = None
    data: Samples | None = None
