"""The loops in docs/training.md learn, and do not merely run."""

import re
from pathlib import Path

import pytest
import torch

PAGE = Path(__file__).parents[2] / "docs" / "training.md"


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_plain_loop_and_the_lightning_module(tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    held_out = names["x_held_out"], names["y_held_out"]
    assert names["adversary"].validate(names["average"], *held_out) > 0.3
    assert names["trainer"].callback_metrics["robust_accuracy"] > 0.3
