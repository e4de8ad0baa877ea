import csv
import io
import math

from markdown_it import MarkdownIt
from rich.console import Console

from jostle.report.drawing import render
from jostle.report.page import render_template
from jostle.report.tables import Flag, Table, Value
from jostle.studies.rows import figure_of, gaps, lines
from tests.report.runs import HOSTILE, SHOWN, parse, rows, text

NUMBERS = Table(
    "",
    ["name", "n", "gap"],
    [
        ["a", 3, Value(-1 / 3, sd=2, interval=(-1, 0.5), flags=(Flag("*", "odd", "Beware."),))],
        ["b", None, Value(math.inf, text="not found")],
    ],
)


def printed(table, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    Console(file=file, width=200).print(table)
    file.seek(0)
    return file.read()


def views(table):
    markdown = MarkdownIt().enable("table").render(table.markdown())
    return [
        parse(f"<div>{html}</div>")
        for html in (markdown, render_template("notebook.html", result=None, table=table))
    ]


def test_numbers_are_rounded_for_people_and_whole_in_csv():
    shown = "-0.33 ± 2.00 [-1.00, 0.50]*"
    for view in views(NUMBERS):
        assert rows(view) == [["a", "3", shown], ["b", "", "not found"]]
        assert text(view).endswith("* Odd. Beware.")
    assert shown in printed(NUMBERS)
    assert r"-0.33 \xb1 2.00" in printed(NUMBERS, "ascii")
    assert r"a & 3 & $-$0.33 $\pm$ 2.00" in NUMBERS.latex()
    assert "{lrr}" in NUMBERS.latex()
    assert list(csv.reader(io.StringIO(NUMBERS.csv()))) == [
        ["name", "n", "gap", "gap sd", "gap low", "gap high", "gap flags"],
        ["a", "3", str(-1 / 3), "2", "-1", "0.5", "odd"],
        ["b", *[""] * 6],
    ]


def test_text_stays_text_in_every_place_and_format():
    table = Table(" ".join(HOSTILE), HOSTILE, [HOSTILE], note=" ".join(HOSTILE))
    markdown, html = map(text, views(table))
    assert markdown == " ".join(printed(table).split()) == " ".join(SHOWN * 4)
    assert html == " ".join(SHOWN * 3)  # a page has its own headings
    safe = [name.replace("=1+1", "'=1+1") for name in SHOWN]
    assert list(csv.reader(io.StringIO(table.csv()))) == [safe, safe]
    assert table.latex().count(r"\$x\$ {[}bold{]}") == 4


def test_a_figure_is_the_same_file_each_time_and_takes_any_name():
    found = [{"rule": r"$\oops$ 猫", "step": 1, "gap": Value(1, interval=(0, 3))}]
    draw = figure_of(lines(found, "step", "gap"), gaps(found, "gap"))
    files = render(draw, ["pdf"])
    assert files == render(draw, ["pdf"])
    assert b"/FontFile2" in files["pdf"]
