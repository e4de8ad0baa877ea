import base64
import io
import math
import re
import shlex
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

import jostle
from jostle.data.samples import Tensors
from jostle.report.page import render_page
from jostle.results.measurement import CAVEAT, Audit
from jostle.results.notice import Notice
from tests.report.runs import (
    HOSTILE,
    SHOWN,
    by_id,
    evaluate,
    linear,
    parse,
    rows,
    samples,
    text,
    usual,
)

MODEL = linear()


def page_of(data, charts=False, **settings):
    """Drawing the charts takes most of a page's time."""
    result = evaluate(data, **settings)
    with nullcontext() if charts else patch("jostle.report.page._chart", lambda *_: ""):
        return result, parse(render_page(result, data))


def pictures(figure):
    for image in figure.iter("img"):
        content = base64.b64decode(image.get("src").removeprefix("data:image/png;base64,"))
        yield torch.from_numpy(np.array(Image.open(io.BytesIO(content)))).double()


def chart(section):
    return base64.b64decode(section.find("img").get("src").partition(",")[2])


def sample_in(figure):
    return int(re.search(r"sample (\d+)", text(figure))[1])


@pytest.fixture(scope="module")
def page():
    return parse(render_page(replace(usual(), audit=Audit(12, 1, 0.0)), samples()))


def test_the_figure_comes_with_its_limits(page):
    low, high = usual().interval
    assert text(by_id(page, "robust-accuracy")) == f"{usual().robust_accuracy:.2%}"
    assert text(by_id(page, "clean-accuracy")) == "90.00%"
    assert text(by_id(page, "interval")) == f"95 % interval {low:.2%} to {high:.2%}"
    assert CAVEAT in text(by_id(page, "figure"))
    assert "12 survivors met the strongest ensemble, which broke 1." in text(by_id(page, "figure"))
    assert "PARTIAL" not in text(page)


def test_it_needs_nothing_else(page):
    ids = [element.get("id") for element in page.iterfind(".//*[@id]")]
    assert len(ids) == len(set(ids))
    assert not {"script", "link", "iframe"} & {element.tag for element in page.iter()}
    for element in page.iter():
        for name in {"src", "href", "xlink:href"} & set(element.keys()):
            link = element.get(name)
            assert link.startswith("data:") or link.removeprefix("#") in ids


def test_the_curves_are_drawn_and_listed(page):
    result = usual()
    shares = [0.9, *(point.robust_accuracy for point in result.curve)]
    expected = zip(["0", "1/255", "2/255", "4/255"], [f"{s:.2%}" for s in shares], strict=True)
    assert [tuple(row[:2]) for row in rows(by_id(page, "radius"))] == list(expected)
    assert rows(by_id(page, "work")) == [
        [m.stage, f"{m.passes:,}", f"{m.robust_accuracy:.2%}"] for m in result.history
    ]
    marks = ElementTree.fromstring(chart(by_id(page, "radius"))).iterfind(".//{*}use")
    dots = [mark for mark in marks if "#0072b2" in mark.get("style", "")]
    x, y = np.array([[float(dot.get("x")), float(dot.get("y"))] for dot in dots]).T
    assert (x - x[0]) / (x[-1] - x[0]) == pytest.approx([0, 0.25, 0.5, 1], abs=1e-4)
    assert np.corrcoef(y, shares)[0, 1] == pytest.approx(-1)


def test_classes_are_counted_and_the_weakest_leads(page):
    result, table = usual(), rows(by_id(page, "classes"))
    assert len(table) == 4
    for name, count, clean, robust, *_ in table:
        members = result.labels == int(name.removeprefix("class "))
        assert int(count) == members.sum()
        assert clean == f"{(result.predictions == result.labels)[members].double().mean():.2%}"
        assert robust == f"{result.survivors[members].double().mean():.2%}"
    shares = [float(row[3].removesuffix("%")) for row in table]
    assert shares == sorted(shares)


def test_many_classes_fold_away():
    data = Tensors(torch.eye(30), torch.arange(30))
    section = by_id(page_of(data, model=lambda x: 10 * x, eps=0)[1], "classes")
    assert (len(rows(section)), len(rows(section.find("details")))) == (30, 20)


def test_the_gallery_shows_the_real_examples(page):
    figures = list(page.iter("figure"))
    assert len({sample_in(figure) for figure in figures}) == 6
    for figure in figures:
        index = sample_in(figure)
        x = samples().inputs(torch.tensor([index]))[0].movedim(0, -1).double()
        example = usual().adversarial[index].movedim(0, -1).double()
        change = (example - x) / (example - x).abs().max() / 2 + 0.5
        for shown, real in zip(pictures(figure), (x, change, example), strict=True):
            assert (shown - real * 255).abs().max() <= 0.501
        assert f"→ class {int(linear()(usual().adversarial[index][None]).argmax())}" in text(figure)


def test_only_the_gallery_is_read(tmp_path, monkeypatch):
    data, read = samples(), []
    evaluate(data, out=tmp_path)
    inputs = data.inputs
    monkeypatch.setattr(data, "inputs", lambda index: read.extend(index) or inputs(index))
    render_page(jostle.load_result(tmp_path), data)
    assert len(read) == 6


@pytest.mark.parametrize(
    ("shape", "shown"),
    [((1, 8, 6), (8, 6)), ((8, 6), (8, 6)), ((8, 6, 3), (8, 6, 3)), ((1, 16, 512), (8, 256))],
)
def test_other_kinds_of_image(shape, shown):
    _, page = page_of(samples(3, shape), eps=0.4)
    assert [picture.shape for picture in pictures(page.find(".//figure"))] == [shown] * 3


@pytest.mark.parametrize("bounds", [(-1, 1), (-math.inf, math.inf)])
def test_pictures_span_the_bounds_or_else_the_values(bounds):
    data = samples(3)
    result, page = page_of(data, eps=0.4, bounds=bounds)
    x = data.inputs(torch.arange(1))[0]
    low, high = bounds if bounds == (-1, 1) else torch.stack([x, result.adversarial[0]]).aminmax()
    expected = 255 * (x.movedim(0, -1) - low) / (high - low)
    assert (next(pictures(page.find(".//figure"))) - expected).abs().max() <= 0.501


@pytest.mark.parametrize("shape", [(12,), (2, 30), (5, 4, 4)])
def test_other_inputs_show_the_features_that_moved_most(shape):
    data = samples(3, shape)
    result, page = page_of(data, norm="L2", eps=1.5)
    assert page.find(".//figure//img") is None
    figure = page.find(".//figure")
    index = sample_in(figure)
    x, example = data.inputs(torch.arange(3))[index].numpy(), result.adversarial[index].numpy()
    position, clean, change, adversarial = rows(figure)[0]
    place = tuple(map(int, position.split(",")))
    assert float(clean) == pytest.approx(x[place], rel=1e-3)
    assert float(adversarial) == pytest.approx(example[place], rel=1e-3)
    assert abs(float(change)) == pytest.approx(abs(example - x).max(), rel=1e-2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("data", "settings", "said"),
    [
        (samples(1), {}, "1 sample"),
        (samples(5), {}, "--radii"),
        (samples(5), {"eps": 1e-6}, "No sample was broken"),
        (samples(5), {"eps": 0}, "The radius is 0"),
        (samples(5), {"eps": torch.linspace(0, 0.2, 5)}, "no curve to draw"),
        (samples(2), {"eps": torch.tensor([0.1, 0.2]), "smallest": True}, "no curve to draw"),
        (samples(5), {"model": lambda x: -MODEL(x)}, "5 misclassified"),
        (samples(), {"max_passes": 50}, "PARTIAL A limit ended the search early"),
    ],
)
def test_unusual_runs(data, settings, said):
    result, page = page_of(data, charts=True, **settings)
    assert said in text(page)
    assert text(by_id(page, "robust-accuracy")) == f"{result.robust_accuracy:.2%}"


def test_names_stay_text():
    data, words = samples(), ["jostle", "evaluate", "--data", "my <b>data</b>", "it's"]
    data.class_names, data.names = HOSTILE, [HOSTILE[0]] * 40
    sources = {"model": f"</title>{HOSTILE[0]}", "checkpoint": None, "data": HOSTILE[3]}
    sources |= {"data_options": {"classes": HOSTILE[0]}, "command": words}
    settings = usual().settings | {"sources": sources}
    result = replace(usual(), settings=settings, warnings=(Notice(HOSTILE[0], "ties", True),))
    html = render_page(result, data)
    page = parse(html.encode().decode())
    assert "<script" not in html
    assert "\x1b" not in html
    assert {row[0] for row in rows(by_id(page, "classes"))} == set(SHOWN)
    assert text(page.find(".//h1")) == sources["model"]
    assert HOSTILE[0] in text(page.find(".//figcaption"))
    assert HOSTILE[0] in text(by_id(page, "warnings"))
    assert "UNRELIABLE" in text(by_id(page, "figure"))
    assert shlex.split(text(by_id(page, "command"))) == words


@pytest.mark.parametrize(
    "home", ["/home/alice/", "/home/alice b/", "C:\\Users\\alice\\", "../alice/"]
)
def test_what_people_pass_on_names_no_folders(home, monkeypatch):
    monkeypatch.setattr("jostle.report.page._chart", lambda *_: "")
    words = ["jostle", f"--out={home}run/", "--data", f"{home}test.npz", "--eps", "8/255"]
    sources = {"model": f"{home}net.py:build", "checkpoint": f"{home}a.pt", "command": words}
    sources |= {"data": f"{home}test.npz", "attack_specs": [f"{home}mine.py:go"]}
    sources |= {"data_options": {"classes": f"{home}names.txt", "limit": 3}}
    warning = Notice(f"{home}test.npz is odd at 8/255 (see '/opt/alice/x.py').", "ties")
    result = replace(usual(), settings=usual().settings | {"sources": sources}, warnings=(warning,))
    data = samples()
    data.names = [f"{home}cat.png"] * 40
    html, comparison = render_page(result, data), jostle.compare([result, result])
    tables = comparison.to_markdown(), comparison.to_csv(), comparison.to_latex()
    for shown in (html, result._repr_html_(), result.methods, comparison._repr_html_(), *tables):
        assert "alice" not in shown
    page = parse(html)
    assert text(page.find(".//h1")) == "net.py:build"
    assert "40 samples of test.npz" in text(page.find(".//header"))
    assert text(by_id(page, "command")) == "jostle --out=run/ --data test.npz --eps 8/255"
    assert "ties test.npz is odd at 8/255 (see 'x.py')." in text(by_id(page, "warnings"))


def test_a_hubs_name_keeps_its_slash():
    result = replace(usual(), settings=usual().settings | {"sources": {"model": "hf:org/net"}})
    assert "| hf:org/net |" in jostle.compare([result, result]).to_markdown()


def test_the_python_call_repeats_the_run():
    data = samples(5)
    settings = {"bounds": (0, math.inf), "radii": [0.001, 1 / 255], "mean": 0.01, "seed": 3}
    result, page = page_of(data, **settings)
    names = {"jostle": jostle, "math": math, "model": linear(), "data": data}
    assert eval(text(by_id(page, "command")), names).settings == result.settings
    listed = {text(row[0]): text(row[1]) for row in by_id(page, "settings").iter("div")}
    assert (listed["eps"], listed["torch version"]) == ("4/255", torch.__version__)


def test_the_callers_matplotlib_settings_neither_change_nor_break_the_page():
    theirs = {"text.usetex": True, "savefig.bbox": "tight", "figure.autolayout": True}
    with matplotlib.rc_context(theirs):
        before = matplotlib.rcParams.copy()
        page = parse(render_page(usual(), samples()))
        assert dict.__eq__(matplotlib.rcParams, before)
    for kind in ("work", "radius"):
        assert b'viewBox="0 0 316.8 201.6"' in chart(by_id(page, kind))
