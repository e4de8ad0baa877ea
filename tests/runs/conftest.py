import pytest

from jostle.evaluation import saving


@pytest.fixture
def without_reports(monkeypatch):
    """Drawing the page takes longer than a small run."""
    monkeypatch.setattr(saving, "write_reports", lambda *_, **__: None)
