import csv
import io

import matplotlib
import pytest
import torch
from markdown_it import MarkdownIt

from jostle.studies.figures import plot_differences, render
from jostle.studies.tables import Table
from jostle.studies.values import Value, accuracy, paired_difference

HOSTILE = r"=a|b_c_ *d* <i>&amp; $\x{ [l](u) `%#~^"


def test_the_spread_is_the_sample_standard_deviation():
    hits = torch.tensor([[1, 1, 1, 0], [1, 0, 0, 0]]).bool()
    assert str(accuracy(hits)) == "50.00 ± 35.36"
    assert str(accuracy(hits[0])) == "75.00"


@pytest.mark.parametrize(("gained", "lost", "count"), [(0, 0, 50), (4, 0, 1000), (7, 30, 200)])
def test_a_paired_interval_is_bonett_and_prices(gained, lost, count):
    index = torch.arange(count)
    value = paired_difference(index < gained, index >= count - lost)
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    half = 1.959964 * ((up + down - (up - down) ** 2) / (count + 2)) ** 0.5
    assert value.mean == pytest.approx(100 * (gained - lost) / count)
    assert value.interval == pytest.approx((100 * (up - down - half), 100 * (up - down + half)))


def test_repeating_a_run_does_not_narrow_the_interval():
    first, second = torch.arange(100) < 40, torch.arange(100) < 30
    assert paired_difference(first.expand(5, -1), second) == paired_difference(first, second)


def test_text_stays_text_in_markdown():
    text = Table("t", ["name", "n"], [[HOSTILE, 1], ["two\nlines", 2]]).markdown()
    tokens = MarkdownIt().enable("table").parse(text)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert all(len(parts) == 1 and parts[0].type == "text" for parts in cells)
    assert [parts[0].content for parts in cells[3:]] == [HOSTILE, "1", r"two\nlines", "2"]


def test_csv_has_numbers_as_numbers_and_no_formulas():
    rows = [[HOSTILE, Value(-1.234, interval=(-2, 0.5))], ["b", Value(3, sd=0.25)], ["c", None]]
    assert list(csv.reader(io.StringIO(Table("t", ["@name", "gap"], rows).csv()))) == [
        ["'@name", "gap", "gap sd", "gap low", "gap high"],
        [f"'{HOSTILE}", "-1.234", "", "-2", "0.5"],
        ["b", "3", "0.25", "", ""],
        ["c", "", "", "", ""],
    ]


def test_text_stays_text_in_latex():
    lines = Table("5 % ε", ["a", "b"], [[r"[x]_$\y{&#", Value(-1, sd=2)]]).latex().splitlines()
    assert r"\caption{5 \% $\epsilon$}" in lines
    assert r"{[}x{]}\_\$\textbackslash{}y\{\&\# & $-$1.00 $\pm$ 2.00 \\" in lines


def test_text_stays_text_in_a_figure_whatever_the_users_settings():
    def draw(figure):
        plot_differences(figure.subplots(), [r"$\nonsense{$", "模型"], [Value(1), Value(2)], "x")

    with matplotlib.rc_context({"text.usetex": True}):
        assert render(draw)["png"].startswith(b"\x89PNG")
