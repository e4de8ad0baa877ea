"""How each release wrote its files in `stored/`. Kept as a record of their origin.

They are never regenerated: they stand for what users already have, and a later release would only
write what it can read itself. Add a new format's fixtures beside them.
"""

from contextlib import suppress

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy

import jostle
from tests.release import net, user
from tests.release.net import STORED


def write_models_and_data():
    torch.manual_seed(0)
    y = torch.arange(400) % 4
    x = (0.3 + 0.4 * torch.rand(4, 1, 4, 4)[y] + 0.12 * torch.randn(400, 1, 4, 4)).clamp(0, 1)
    np.savez(STORED / "test.npz", x=x[:40].numpy(), y=y[:40].numpy())
    np.savez(STORED / "train.npz", x=x[40:60].numpy(), y=y[40:60].numpy())
    for name in ("net", "other"):
        model = net.Net()
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        for _ in range(150):
            optimizer.zero_grad()
            cross_entropy(model(x[40:]), y[40:]).backward()
            optimizer.step()
        save_file(model.state_dict(), STORED / f"{name}.safetensors")


def write_runs():
    def evaluate(name, model, **limit):
        return jostle.evaluate(model, user.data(), **user.CALLS[name], out=STORED / name, **limit)

    def holds_examples(_):
        segments = (STORED / "interrupted").glob("segments/*.safetensors")
        return any(len(load_file(path).get("examples", ())) for path in segments)

    finished = evaluate("finished", net.load())
    limited = evaluate("limited", net.load(), max_passes=200)
    with suppress(KeyboardInterrupt):
        evaluate("interrupted", net.load(holds_examples))
    expected = {"finished": finished.adversarial, "limited": limited.adversarial}
    save_file(expected, STORED / "adversarial.safetensors")


def write_state():
    whole = user.adversary(net.load()).run_standard_evaluation(*user.data())
    save_file({"adversarial": whole}, STORED / "autoattack-uninterrupted.safetensors")
    with suppress(KeyboardInterrupt):
        user.adversary(net.load(lambda calls: calls > 60)).run_standard_evaluation(
            *user.data(), state_path=STORED / "autoattack.state"
        )


def write_stored():
    STORED.mkdir()
    write_models_and_data()
    write_runs()
    write_state()
    (STORED / "transfer.json").write_text(user.output(user.TRANSFER))
    user.output(user.STUDY, "--out", STORED / "study")
    for pattern in ("report.html", ".lock", "*.png", "*.pdf", "*.tex", "*.md"):  # never read back
        for path in STORED.rglob(pattern):
            path.unlink()


def write_search_3():
    """Run with the release whose search had version 3."""
    for name, limit in (("finished", {}), ("limited", {"max_passes": 200})):
        out = STORED / f"search3-{name}"
        jostle.evaluate(net.load(), user.data(), eps=0.1, effort="quick", out=out, **limit)
        for file in ("report.html", ".lock", "samples.csv"):
            (out / file).unlink(missing_ok=True)


def write_search_4():
    """Run with the release whose search had version 4."""
    for name, (model, arguments) in user.SEARCH_4.items():
        out = STORED / f"search4-{name}"
        limit = {"max_passes": 400} if name == "limited" else {}
        if name == "grown":
            jostle.evaluate(model(), [part[10:30] for part in user.data()], **arguments, out=out)
        with suppress(KeyboardInterrupt):
            given = net.load(lambda calls: calls > 40) if name == "interrupted" else model()
            jostle.evaluate(given, user.data(), **arguments, **limit, out=out)
        for file in ("report.html", ".lock", "samples.csv"):
            (out / file).unlink(missing_ok=True)


def write_search_5():
    """Run with the release whose search had version 5, and whose folders had format 2."""
    for name, (model, arguments) in user.SEARCH_5.items():
        out = STORED / f"search5-{name}"
        limit = {"max_passes": 600} if name == "limited" else {}
        jostle.evaluate(model(), user.data(), **arguments, **limit, out=out)
        for file in ("report.html", ".lock", "samples.csv"):
            (out / file).unlink(missing_ok=True)
