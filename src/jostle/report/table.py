"""One CSV row for each sample."""

import csv
import io
import math
from collections.abc import Iterable

from torch import Tensor

from jostle.data.samples import Samples
from jostle.report.wording import class_name, printable
from jostle.results.result import Result

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def samples_csv(result: Result, data: Samples) -> str:
    """The columns are the same for every run. What is unknown is left empty."""
    index, labels = range(result.count), result.labels.tolist()
    columns: dict[str, Iterable[object]] = {
        "index": index,
        "source_index": index if data.origin is None else data.origin.tolist(),
        "name": spreadsheet_texts([None] * result.count if data.names is None else data.names),
        "label": labels,
        "class_name": spreadsheet_texts(class_name(data.class_names, label) for label in labels),
        "prediction": result.predictions.tolist(),
        "verdict": result.verdicts,
        "adversarial_prediction": result.adversarial_predictions.tolist(),
        "margin": _numbers(result.margins),
        "distance": _numbers(result.distances),
        "broken_by": spreadsheet_texts(result.broken_by),
    }
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue()


def spreadsheet_texts(values: Iterable[str | None]) -> Iterable[str]:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    for value in values:
        text = printable(value or "")
        yield f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _numbers(values: Tensor) -> Iterable[float | None]:
    return (value if math.isfinite(value) else None for value in values.tolist())
