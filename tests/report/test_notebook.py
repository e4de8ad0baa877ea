import csv
import io
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from typer.testing import CliRunner

import jostle
from jostle.cli import app
from jostle.data.subset import Subset
from jostle.report.samples import samples_csv
from jostle.results.notice import Notice
from tests.report.runs import HOSTILE, SHOWN, evaluate, linear, parse, rows, samples, text, usual

ROOT = Path(__file__).parents[2]


def test_the_frame_holds_the_rows_of_the_csv_without_its_apostrophes():
    data = samples()
    data.class_names = HOSTILE
    result = evaluate(data)
    frame, header = result.to_frame(), next(csv.reader(io.StringIO(samples_csv(result, data))))
    assert [frame.index.name, *frame.columns] == header
    assert frame.class_name.tolist() == [SHOWN[label] for label in data.labels]
    assert (frame.verdict == "survived").mean() == result.robust_accuracy
    assert frame.distance.tolist() == result.distances.tolist()


def test_plots_draw_the_result_and_show_themselves():
    result = usual()
    curve = [[0, 0.9], *([point.eps, point.robust_accuracy] for point in result.curve)]
    figure = result.plot()
    assert figure.axes[0].lines[0].get_xydata().tolist() == curve
    assert Image.open(io.BytesIO(figure._repr_png_())).format == "PNG"
    own = Figure()
    work, classes = own.subplots(2)
    assert result.plot("work", ax=work) is result.plot("classes", ax=classes) is own
    passes = result.forward_passes + result.backward_passes
    assert work.lines[0].get_xydata()[-1].tolist() == [passes, result.robust_accuracy]
    for label, bar in zip(classes.get_yticklabels(), classes.containers[1], strict=True):
        members = result.labels == int(label.get_text().removeprefix("class "))
        assert bar.get_width() == pytest.approx(result.survivors[members].double().mean())


@pytest.mark.parametrize("kind", ["radius", "work"])
def test_results_share_axes_under_their_labels(kind):
    worse = evaluate(samples(), linear(seed=5), eps=1 / 255)
    axes = usual().plot(kind, label="ours").axes[0]
    limits = axes.get_xlim(), axes.get_ylim()
    replace(worse, complete=False).plot(kind, ax=axes, label="$theirs")
    assert (axes.get_xlim(), axes.get_ylim()) == limits
    assert [one.get_text() for one in axes.get_legend().get_texts()] == [
        "ours",
        "$theirs (partial)",
    ]
    axes.clear()
    assert worse.plot(kind, ax=axes).axes[0].get_ylim()[1] < limits[1][1]


def test_saving_to_a_file_points_to_the_folder(tmp_path):
    with pytest.raises(jostle.InputError, match=r"writes a folder.*report\.html"):
        usual().save(tmp_path / "x.html")
    assert not list(tmp_path.iterdir())


def test_a_plot_that_cannot_be_drawn_says_why():
    with pytest.raises(jostle.InputError, match="give no curve"):
        evaluate(samples(5), eps=torch.linspace(0, 0.2, 5)).plot()
    with pytest.raises(jostle.InputError, match="radius, work, classes"):
        usual().plot("pie")
    with pytest.raises(jostle.InputError, match="its own axes"):
        usual().plot("classes", ax=usual().plot("classes").axes[0])


def test_the_view_gives_the_figure_its_doubts_and_the_methods():
    result = replace(usual(), warnings=(Notice(" ".join(HOSTILE), "ties", True),))
    view = parse(result._repr_html_())
    assert dict(rows(view.find("table")))["Robust accuracy"].startswith(
        f"{result.robust_accuracy:.2%} at most"
    )
    assert not {"script", "style"} & {element.tag for element in view.iter()}
    for said in ("UNRELIABLE", " ".join(SHOWN), result.methods):
        assert said in text(view)


def test_the_methods_sentence_names_the_protocol():
    result = evaluate(Subset(samples(), torch.arange(5), "the first 5 of 40"), seed=7)
    assert result.to_dict()["methods"] == result.methods
    assert result.methods == (
        "We measured robust accuracy against Linf perturbations of radius 4/255 (inputs in [0, 1]) "
        f"on 5 samples (the first 5 of 40), using jostle {jostle.__version__} "
        f"(search version {result.settings['search_version']}, quick effort, seed 7)."
    )


def test_the_methods_sentence_hides_no_departure_from_the_protocol():
    result = evaluate(samples(5), effort="none", attacks={"mine": lambda model, x, y: x})
    assert "(without its own search, seed 0) with the further attack mine." in result.methods
    doubted = replace(usual(), complete=False, warnings=(Notice("", "ties", True),))
    assert "ended the search early and jostle flagged the figure as unreliable" in doubted.methods


def test_an_old_run_names_the_search_that_made_it():
    methods = jostle.load_result(ROOT / "tests/release/stored/finished").methods
    assert "jostle 0.1.0 (search version 2, default effort, seed 0)" in methods


def test_there_is_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).output == f"jostle {version}\n"
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
