"""Run a page of the manual as its reader would."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

from typer.testing import CliRunner

from jostle.cli import app

DOCS = Path(__file__).parents[1] / "docs"


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def commands(text):
    """The words after `jostle` in each command."""
    lines = "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines()
    found = (re.match(r"(?:torchrun .* -m )?jostle (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


def run_page(page, **given):
    """The names that its `python` blocks leave. A block that is marked `py` is only a sketch.

    A block that begins with a file's name in a comment is saved under that name.
    """
    names = given | {"__name__": __name__}
    for block in blocks(read(page), "python"):
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block, encoding="utf-8")
        else:
            exec(compile(block, page, "exec"), names)
    return SimpleNamespace(**names)


def run_commands(page):
    return [CliRunner().invoke(app, words) for words in commands(read(page))]
