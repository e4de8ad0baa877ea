"""Models by name from the libraries that publish them, one module for each library."""

import importlib
import importlib.util
import os
from unittest.mock import patch

from torch.serialization import safe_globals

from jostle.data.tensor_files import PLAIN_VALUES
from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint
from jostle.loading.loaded import LoadedModel

HUBS = {
    "timm": "timm",
    "torchvision": "torchvision",
    "hf": "transformers",
    "robustbench": "robustbench",
}
"""The library behind each prefix."""


def load_from_hub(prefix: str, name: str, weights: Checkpoint | None) -> LoadedModel:
    library = HUBS[prefix]
    if importlib.util.find_spec(library) is None:
        raise InputError(f"{prefix}: models need {library}. Run `pip install {library}`.")
    try:
        hub = importlib.import_module(f"{__name__}.from_{library}")
    except ImportError as error:
        cure = 'install "setuptools<80"' if error.name == "pkg_resources" else "check"
        raise InputError(
            f"{library} is installed but cannot be imported: {error}. Run `pip {cure}`."
        ) from error
    try:
        # torch.hub unpickles downloads in full unless it is told otherwise.
        with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"), safe_globals(PLAIN_VALUES):
            os.environ.pop("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", None)
            return hub.load(name, weights)
    except InputError:
        raise
    except Exception as error:  # each library, and each HTTP client under it, has its own errors
        raise InputError(
            f"{library} could not load {name!r}: {error}\nCheck the name and the network, or give "
            "the weights with --checkpoint."
        ) from error
