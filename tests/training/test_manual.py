"""The loops in docs/training.md learn, and do not merely run."""

import pytest
import torch

from tests.manual import run_page


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_plain_loop_and_the_lightning_module(tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    page = run_page("training.md")
    assert page.adversary.validate(page.model, *page.held_out) > 0.3
    assert page.trainer.callback_metrics["robust_accuracy"] > 0.3
