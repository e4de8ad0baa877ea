"""Real evaluations of a linear model, and a reader for their pages."""

import functools
import io
import math
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import torch
from rich.console import Console
from torch import nn

import jostle
from jostle.data.samples import Tensors
from jostle.report.terminal import print_summary

HOSTILE = ["<script>alert(1)</script>", "=1+1", "$x$ [bold]b[/bold]", "a\x1b[31m\nb\udcff"]
SHOWN = [*HOSTILE[:3], r"a\x1b[31m\nb\udcff"]


def linear(shape=(3, 8, 8), classes=4, seed=0):
    """Its logits are centred on mid-grey, so that all classes occur."""
    features = math.prod(shape)
    layer = nn.Linear(features, classes)
    weight = torch.randn(classes, features, generator=torch.Generator().manual_seed(seed))
    layer.load_state_dict({"weight": weight, "bias": -weight.sum(1) / 2})
    return nn.Sequential(nn.Flatten(), layer).eval()


def samples(count=40, shape=(3, 8, 8), classes=4, seed=1):
    """Every tenth is labelled so that `linear` gets it wrong."""
    x = torch.rand(count, *shape, generator=torch.Generator().manual_seed(seed))
    y = linear(shape, classes)(x).argmax(1)
    y[9::10] = (y[9::10] + 1) % classes
    return Tensors(x, y)


def evaluate(data, model=None, **settings):
    settings = {"eps": 4 / 255, "effort": "quick"} | settings
    return jostle.evaluate(model or linear(data.shape[1:]), data, **settings)


@functools.cache
def usual():
    return evaluate(samples(), radii=[1 / 255, 2 / 255])


def summary(result, width=100):
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_summary(result, Console(file=file, width=width))
    file.seek(0)
    return " ".join(file.read().split())


class _Parser(HTMLParser):
    _VOID = ("meta", "img")

    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag in self._VOID:
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def exactly_robust(model, data, eps, order=1):
    """Of `linear`, without a box: a class is in reach if the margin to it is within eps times the
    dual norm, of that `order`, of the difference in weights."""
    return (exact_distances(model, data, order) > eps).all(1)


def exact_distances(model, data, order=1):
    """From each sample to the boundary between its label and each class. Negative past it."""
    logits, weight = model(data.inputs(torch.arange(len(data)))).detach(), model[1].weight.detach()
    margins = logits.gather(1, data.labels[:, None]) - logits
    return (margins / (weight[data.labels, None] - weight).norm(order, dim=2)).nan_to_num(math.inf)


def bonett_price(only_first, only_second, count):
    """The 95 % interval for a difference of paired proportions, by its closed form."""
    first, second = (only_first + 1) / (count + 2), (only_second + 1) / (count + 2)
    half = 1.959964 * math.sqrt((first + second - (first - second) ** 2) / (count + 2))
    return [max(-1, first - second - half), min(1, first - second + half)]


def parse(html):
    parser = _Parser()
    parser.feed(html)
    return parser.tree.close()


def by_id(page, name):
    return page.find(f".//*[@id='{name}']")


def text(element):
    return " ".join("".join(element.itertext()).split())


def rows(element):
    return [[text(cell) for cell in row] for row in element.findall(".//tbody/tr")]
