from typer.testing import CliRunner

from jostle.cli import app


def run(*words, charset="utf-8"):
    """Run a command in this process."""
    return CliRunner(charset).invoke(app, [str(word) for word in words], catch_exceptions=False)
