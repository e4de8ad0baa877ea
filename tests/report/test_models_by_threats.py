"""The table of models by threats, and the figure beside it."""

import csv
import io
import math
import shutil
import subprocess
from dataclasses import replace

import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

import jostle
from jostle.cli import app
from jostle.results.notice import Notice
from tests.report.runs import (
    HOSTILE,
    SHOWN,
    evaluate,
    exactly_robust,
    linear,
    parse,
    rows,
    samples,
    text,
)

OPEN = {"bounds": (-math.inf, math.inf)}
THREATS = {"Linf 4/255": ("Linf", 4 / 255, 1), "L2 0.18": ("L2", 0.18, 2)}
NAMES = [*HOSTILE, "a|b *c* `d`", r"50% R&D_#1 {x}^~\input{y}", "[1]", "(v2) --α", "_hidden"]
GREEK = "".join(chr(code) for code in (*range(0x391, 0x3AA), *range(0x3B1, 0x3CA)) if code != 0x3A2)


def models():
    other = linear()
    other[1].bias.data[0] += 3
    return {"first": linear(), "second": other}


@pytest.fixture(scope="module")
def results():
    return {
        name: [
            evaluate(samples(), model, norm=n, eps=eps, **OPEN) for n, eps, _ in THREATS.values()
        ]
        for name, model in models().items()
    }


def table(comparison):
    return {row.pop("Model"): row for row in csv.DictReader(io.StringIO(comparison.to_csv()))}


def rendered(comparison):
    return parse(f"<div>{MarkdownIt().enable('table').render(comparison.to_markdown())}</div>")


def test_every_format_gives_the_exact_figures(results):
    comparison, expected = jostle.compare(results), []
    for name, model in models().items():
        stands = [exactly_robust(model, samples(), *threat[1:]) for threat in THREATS.values()]
        flags = [exactly_robust(model, samples(), 0), *stands, stands[0] & stands[1]]
        shares = [int(flag.sum()) / 40 for flag in flags]
        assert table(comparison)[name] == dict(
            zip(["Clean", *THREATS, "Worst case"], map(str, shares), strict=True)
        )
        expected.append([name, *(f"{100 * share:.2f}" for share in shares)])
        assert " & ".join(expected[-1]) + r" \\" in comparison.to_latex()
    assert rows(rendered(comparison)) == rows(parse(comparison._repr_html_())) == expected


def test_the_worst_case_is_taken_sample_by_sample(results):
    halves = [("survived",) * 30 + ("broken",) * 10, ("broken",) * 20 + ("survived",) * 20]
    runs = [replace(r, verdicts=v) for r, v in zip(results["first"], halves, strict=True)]
    assert list(table(jostle.compare(runs))["model 1"].values())[1:] == ["0.75", "0.5", "0.25"]


def test_a_name_joins_neither_other_models_nor_other_samples(results):
    fewer = evaluate(samples(20), norm="L2", eps=0.18, **OPEN)
    comparison = jostle.compare({"a": [*results["first"], fewer, results["second"][0]]})
    found = table(comparison)
    assert [(name, row["Samples"], bool(row["Worst case"])) for name, row in found.items()] == [
        ("a", "40", True),
        ("a (2)", "20", False),
        ("a (3)", "40", False),
    ]
    assert "not all evaluated on the same samples" in comparison.to_markdown()


def test_doubtful_figures_are_marked_until_a_sound_run_joins_them(results):
    sound, other = results["first"]
    partial = evaluate(samples(), max_passes=60, **OPEN)
    doubted = replace(other, warnings=(Notice("", "ties", True),))
    comparison = jostle.compare({"m": [partial, doubted]})
    flags = [cell for column, cell in table(comparison)["m"].items() if column.endswith("flags")]
    assert flags == ["partial", "unreliable", "partial unreliable"]
    assert [cell.lstrip("0123456789.") for cell in rows(rendered(comparison))[0][2:]] == [
        "*",
        "!",
        "*!",
    ]
    assert "* Partial." in text(rendered(comparison))
    assert r"$^{*\dagger}$" in comparison.to_latex()
    legends = [axes.get_legend().get_texts()[0].get_text() for axes in comparison.plot().axes]
    assert legends == ["m (partial)", "m (unreliable)"]
    joined = table(jostle.compare({"m": [partial, sound]}))["m"]
    assert joined == {"Clean": "0.9", "Linf 4/255": str(sound.robust_accuracy)}


def test_names_stay_text(results):
    comparison = jostle.compare(dict.fromkeys(NAMES, results["first"][0]))
    shown = [*SHOWN, *NAMES[len(SHOWN) :]]
    for view in (rendered(comparison), parse(comparison._repr_html_())):
        assert [row[0] for row in rows(view)] == shown
    assert list(table(comparison)) == [name.replace("=1+1", "'=1+1") for name in shown]
    legend = comparison.plot().axes[0].get_legend().get_texts()
    assert [(label.get_text(), label.get_parse_math()) for label in legend] == [
        (name, False) for name in shown
    ]
    assert r"50\% R\&D\_\#1 \{x\}\textasciicircum{}" in comparison.to_latex()
    assert r"\input" not in comparison.to_latex()


def test_the_latex_has_a_label_and_spells_out_greek(results):
    latex = jostle.compare(dict.fromkeys(["ρ=1 Ω", GREEK], results["first"][0])).to_latex()
    assert latex.isascii()
    assert r"$\rho$=1 $\Omega$ &" in latex
    assert latex.index(r"\caption") < latex.index(r"\label{tab:robustness}")


def test_the_latex_compiles(results, tmp_path):
    find = ["kpsewhich", "booktabs.sty", "lmodern.sty"]
    if not shutil.which("pdflatex") or subprocess.run(find, capture_output=True).returncode:
        pytest.skip("needs pdflatex, booktabs and lmodern")
    doubted = replace(results["first"][1], complete=False, warnings=(Notice("", "ties", True),))
    jostle.compare(dict.fromkeys([GREEK, *NAMES[::-1]], (results["first"][0], doubted))).save(
        tmp_path / "table.tex"
    )
    document = r"\documentclass{article}\usepackage{lmodern,booktabs}"
    document += r"\begin{document}\input{table}\end{document}"
    command = ["pdflatex", "-halt-on-error", "-draftmode", document]
    done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_figure_has_a_panel_for_each_norm_and_joins_a_models_radii(results):
    nearer = evaluate(samples(), eps=1 / 255, **OPEN)
    linf, l2 = jostle.compare(results | {"first": [*results["first"], nearer]}).plot().axes
    assert (len(linf.lines), len(l2.lines)) == (2, 2)
    assert l2.get_xlabel().startswith("radius (L2)")
    assert linf.lines[0].get_xydata().tolist() == [
        [eps, int(exactly_robust(linear(), samples(), eps).sum()) / 40]
        for eps in (0, 1 / 255, 4 / 255)
    ]
    assert linf.lines[1].get_color() == l2.lines[1].get_color() != l2.lines[0].get_color()


def test_the_command_writes_tables_and_figures(results, tmp_path):
    def run(*words):
        return CliRunner().invoke(app, ["compare", *map(str, folders), *map(str, words)])

    folders = [tmp_path / "a", tmp_path / "b"]
    results["first"][0].save(folders[0])
    evaluate(samples(20), out=folders[1], **OPEN)
    files = {kind: tmp_path / f"out.{kind}" for kind in ("md", "csv", "tex", "pdf", "svg", "png")}
    flags = zip(["--table"] * 3 + ["--plot"] * 3, files.values(), strict=True)
    done = run("--name", "[b]x", "--name", "y", *(word for pair in flags for word in pair))
    assert done.exit_code == 0, done.output
    assert "[b]x" in done.output
    expected = jostle.compare({"[b]x": folders[0], "y": str(folders[1])})
    assert [files[kind].read_text() for kind in ("md", "csv", "tex")] == [
        expected.to_markdown(),
        expected.to_csv(),
        expected.to_latex(),
    ]
    assert b"/FontFile2" in files["pdf"].read_bytes()
    assert "<svg" in files["svg"].read_text()
    assert Image.open(files["png"]).size == (840, 620)
    refusals = {
        (): "different data",
        ("--name", "x"): "2 runs but 1 names",
        ("--table", tmp_path / "t.pdf"): "End it in .md",
        ("--plot", tmp_path / "no" / "f.pdf"): "folder that exists",
    }
    for words, said in refusals.items():
        refused = run(*words)
        assert (refused.exit_code, said in refused.output) == (2, True)


@pytest.mark.parametrize("runs", [[linear(), linear()], {"a": torch.ones(2)}, 3])
def test_other_things_are_refused(runs):
    with pytest.raises(jostle.InputError, match="takes results"):
        jostle.compare(runs)


def test_a_summary_a_nested_dict_and_a_single_run_get_their_cure(results):
    one, other = results["first"]
    for runs in ({"a": one.to_dict(), "b": other.to_dict()}, {"a": {"linf": one, "l2": other}}):
        with pytest.raises(jostle.InputError, match=r"type dict\. Give a list"):
            jostle.compare(runs)
    with pytest.raises(jostle.InputError, match="at least two runs"):
        jostle.compare(one)
