"""One row for each sample, as CSV and for pandas."""

import csv
import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jostle.data.samples import Samples
from jostle.report.escaping import spreadsheet_text
from jostle.report.methods import sentence
from jostle.report.wording import has_plain_goal, printable
from jostle.results.measurement import Measurement

if TYPE_CHECKING:
    from pandas import DataFrame


def samples_csv(result: Measurement, data: Samples | None) -> str:
    """What is unknown or not finite is left empty."""
    columns, text = _columns(result, data), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))
    return text.getvalue()


def samples_frame(result: Measurement) -> "DataFrame":
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "to_frame() needs pandas. Install it with: pip install 'jostle[pandas]'", name="pandas"
        ) from error
    data = result._origin.data
    frame = pandas.DataFrame(_columns(result, data)).set_index("index")
    if data is not None and data.frame_index is not None:  # so that a join pairs the right rows
        frame.index = data.frame_index
    frame.attrs = {"question": result.question, "methods": sentence(result)}
    return frame


def _columns(result: Measurement, data: Samples | None) -> dict[str, Sequence[object]]:
    index, labels = range(result.count), result.labels.tolist()
    names, class_names = (None, None) if data is None else (data.names, data.class_names)
    known = dict(enumerate(printable(str(name)) for name in class_names or ()))
    unknown = [None] * result.count
    if data is None:
        source = unknown if result.settings["selection"] else index
    else:
        source = index if data.origin is None else data.origin.tolist()
    return {
        "index": index,
        "source_index": source,
        "name": unknown if names is None else list(map(printable, names)),
        "label": labels,
        "class_name": [known.get(label) for label in labels],
        "prediction": result.predictions.tolist(),
        "verdict": result.verdicts,
        "adversarial_prediction": result.adversarial_predictions.tolist(),
        "margin": result.margins.tolist(),
        "distance": result.distances.tolist(),
        "broken_by": result.broken_by,
    } | ({} if has_plain_goal(result.settings) else {"question": [result.question] * result.count})


def _cell(value: object) -> object:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
