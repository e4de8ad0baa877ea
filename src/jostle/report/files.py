"""Write the reports of a result to files."""

from pathlib import Path

from jostle.data.samples import Samples
from jostle.files import write_whole
from jostle.results.measurement import Measurement


def write_reports(
    result: Measurement, data: Samples, html: Path | None, csv: Path | None, gallery: bool = True
) -> None:
    """Write the page and the table of samples. Without the `gallery`, no input is read."""
    if csv is not None:
        from jostle.report.samples import samples_csv

        write_whole(csv, samples_csv(result, data).encode(errors="backslashreplace"))
    if html is not None:
        from jostle.report.page import render_page  # matplotlib takes a while to import

        write_whole(html, render_page(result, data, gallery).encode(errors="backslashreplace"))
