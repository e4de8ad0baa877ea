"""A hook for mkdocs, which writes each command's flags into the reference."""

from collections import defaultdict
from collections.abc import Iterator
from html import escape

from typer.main import get_command

from jostle.cli import app

MARK = "<!-- flags -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace(MARK, "\n".join(_commands())) if MARK in markdown else markdown


def _commands() -> Iterator[str]:
    for name, command in get_command(app).commands.items():
        summary, _, listing = command.help.partition("\b")
        yield f"## jostle {name}\n\n{summary.strip()}\n"
        if listing:
            yield f"```text{listing}\n```\n"
        groups = defaultdict(list)
        for flag in command.params:
            groups[flag.rich_help_panel or "General"].append(_row(flag))
        for heading, rows in groups.items():
            yield from (f"| | {heading} |", "|---|---|", *rows, "")


def _row(flag) -> str:
    spellings = "<br>".join(f"`{spelling}`" for spelling in flag.opts)
    usual = "" if flag.default is None or flag.default is False else f"Default: `{flag.default}`."
    return f"| {spellings} | {escape(flag.help)} {'Required.' if flag.required else usual} |"
