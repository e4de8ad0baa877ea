"""One row for each sample, as CSV and for pandas."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jostle.data.samples import Samples
from jostle.report.methods import sentence
from jostle.report.tables import Cell, Table
from jostle.report.wording import plain_goal, printable
from jostle.results.measurement import Measurement

if TYPE_CHECKING:
    from pandas import DataFrame


def samples_csv(result: Measurement, data: Samples | None) -> str:
    columns = _columns(result, data)
    return Table("", list(columns), list(zip(*columns.values(), strict=True))).csv()


def samples_frame(result: Measurement) -> "DataFrame":
    import pandas  # it takes a while to import

    data = result._origin.data
    frame = pandas.DataFrame(_columns(result, data)).set_index("index")
    if data is not None and data.frame_index is not None:  # so that a join pairs the right rows
        frame.index = data.frame_index
    frame.attrs = {"question": result.question, "methods": sentence(result)}
    return frame


def _columns(result: Measurement, data: Samples | None) -> dict[str, Sequence[Cell]]:
    index = range(result.count)
    labels = (
        result.labels.flatten().tolist() if result.labels[0].numel() == 1 else [None] * len(index)
    )
    names, class_names = (None, None) if data is None else (data.names, data.class_names)
    known = dict(enumerate(printable(str(name)) for name in class_names or ()))
    unknown = [None] * result.count
    if data is None:
        source = unknown if result.settings["selection"] else index
    else:
        source = index if data.origin is None else data.origin.tolist()
    columns: dict[str, Sequence[Cell]] = {
        "index": index,
        "source_index": source,
        "name": unknown if names is None else list(map(printable, names)),
        "label": labels,
        "class_name": [None if label is None else known.get(label) for label in labels],
        "prediction": result.predictions.tolist(),
        "verdict": result.verdicts,
        "adversarial_prediction": result.adversarial_predictions.tolist(),
        "margin": result.margins.tolist(),
        "distance": result.distances.tolist(),
        "broken_by": result.broken_by,
    }
    if "criterion" in result.settings:
        del columns["class_name"], columns["prediction"], columns["adversarial_prediction"]
    if not plain_goal(result):
        columns["question"] = [result.question] * len(index)
    return columns
