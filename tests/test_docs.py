"""The manual's code runs, its claims hold, and it leaves out no warning, flag or public name."""

import ast
import json
import re
import runpy
from contextlib import chdir
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch
from typer.main import get_command

import jostle
from jostle.cli import app
from jostle.cli.exits import Exit
from tests.manual import DOCS, commands, read, run_commands, run_page

COMMANDS = get_command(app).commands
PAGES = {path.name: path.read_text(encoding="utf-8") for path in DOCS.glob("*.md")}
PAGES["README.md"] = read("../README.md")

pytestmark = pytest.mark.filterwarnings("ignore:jostle .zero-gradients", "ignore:AutoAttack")


@pytest.fixture(scope="module", autouse=True)
def _in_a_folder_of_its_own(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("reader")), torch.random.fork_rng():
        yield


@pytest.fixture(scope="module")
def tutorial():
    return run_page("tutorial.md")


@pytest.fixture
def quick(monkeypatch, short_square):
    """For pages whose claims do not need the default effort."""
    monkeypatch.setattr(jostle, "evaluate", partial(jostle.evaluate, effort="quick"))


def codes(result):
    return [warning.code for warning in result.warnings]


def stored(folder):
    return json.loads(Path(folder, "result.json").read_text(encoding="utf-8"))


def test_the_tutorial_gives_the_figures_that_it_quotes(tutorial):
    page, figure = tutorial, tutorial.result.robust_accuracy
    found = [page.result.clean_accuracy, figure, page.under_pgd, page.rounded.robust_accuracy]
    assert found == pytest.approx([0.95, 0.35, 0.95, 0.17], abs=0.04)
    assert page.recounted == figure == page.cured.robust_accuracy
    assert (page.x_adv - page.x).abs().max() <= 0.1
    assert [point.eps for point in page.swept.curve] == [0.025, 0.05, 0.1]
    assert Path("runs/digits/report.html").is_file()
    assert (codes(page.result), codes(page.rounded)) == ([], ["zero-gradients"])
    assert (page.rounded.reliable, page.doubtful.reliable) == (True, False)
    assert codes(page.doubtful) == ["still-finding", "black-box"]
    assert page.doubtful.robust_accuracy > figure + 0.02
    assert [run.exit_code for run in run_commands("tutorial.md")] == [0, 0]
    assert stored("runs/command")["robust_accuracy"] == figure


def test_a_figure_for_a_paper(tutorial, quick):
    page = run_page("evaluate.md", **vars(tutorial))
    both = (page.linf.survivors & page.l2.survivors).double().mean()
    assert page.table.to_dict()["worst_case"]["robust_accuracy"] == both
    assert "MLP" in Path("table.tex").read_text(encoding="utf-8")


def test_a_new_defence(tutorial, quick):
    page = run_page("checks.md", **vars(tutorial))
    torch.testing.assert_close(page.filtered_in_torch(page.x), page.filtered(page.x))
    assert "missing-gradients" in codes(page.automatic)
    assert page.adaptive.robust_accuracy <= page.automatic.robust_accuracy
    assert page.automatic.robust_accuracy < page.automatic.clean_accuracy - 0.3
    assert "inner-network" in codes(page.hidden)
    assert page.hidden.survivors.equal(tutorial.result.survivors[:30])
    assert "random-outputs" in codes(page.voted)
    assert page.voted.expected_accuracy == pytest.approx(page.voted.robust_accuracy, abs=0.15)
    assert (page.audited.audit.audited, page.audited.audit.broken) == (15, 0)


def test_the_gate_passes_the_model_and_fails_one_that_is_wrong(tutorial):
    run_page("ci.md", **vars(tutorial)).test_the_model_is_robust()
    wrong = run_page("ci.md", **vars(tutorial) | {"y": tutorial.y.roll(1)})
    with pytest.raises(AssertionError):
        wrong.test_the_model_is_robust()
    assert [run.exit_code for run in run_commands("ci.md")] == [0]
    assert Path("robustness.html").is_file()


def test_the_loans_agree_with_trying_every_corner():
    page = run_page("tabular.md")
    x, result, approve = page.x[900:], page.result, 2
    moves = torch.tensor([0, 5_000, 3_000, 1]) * torch.cartesian_prod(*[torch.arange(-1, 2)] * 4)
    tried = (x[:, None] + moves).clamp(torch.zeros(4), torch.tensor([99, 1e9, 1e9, 5]))
    approved = (page.model(tried.flatten(0, 1)).argmax(1) == approve).view(len(x), -1).any(1)
    asked = page.y[900:] != approve
    assert result.survivors.equal(asked & ~approved)
    assert 5 < result.survivors.sum() < result.judged - 5
    assert not page.changes.age.any()
    assert set(page.changes.loans) <= {-1, 0, 1}
    assert result.adversarial.min() >= 0
    assert (page.one_lie.adversarial != x).sum(1).max() == 1
    assert page.one_lie.adversarial[:, :2].equal(x[:, :2])
    assert [run.exit_code for run in run_commands("tabular.md")] == [0]
    assert stored("runs/loans")["verdict_counts"] == result.to_dict()["verdict_counts"]


def test_goals_and_threats(tutorial, quick):
    page = run_page("questions.md", **vars(tutorial))
    x, y = page.x, page.y
    assert page.to_three.judged == (y != 3).sum()
    assert page.to_three.robust_accuracy > tutorial.result.robust_accuracy

    answers = page.guarded(page.aware.adversarial).argmax(1)
    assert ((answers == y) | (answers == 10)).equal(page.aware.survivors)
    found = [page.safe_from_unaware, page.aware.robust_accuracy, page.aware.clean_rejected]
    assert found == pytest.approx([0.56, 0.35, 0.1], abs=0.06)

    moved = (page.nearest.adversarial - x[:10]).flatten(1).norm(dim=1)
    torch.testing.assert_close(page.nearest.distances.float(), moved)
    assert page.nearest.robust_accuracy == 0
    for result, pixels in ((page.sparse, 1), (page.patched, 2)):
        assert (result.adversarial != x[:10]).flatten(1).sum(1).max() == pixels
    change = page.darker.adversarial - x
    assert change.min() < 0 == change.max() == change[:, :, 4:].abs().max()
    right = page.masked(page.with_extras.adversarial, page.visible).argmax(1) == y
    assert right.equal(page.with_extras.survivors)


def test_other_outputs_and_models(tutorial):
    page = run_page("other-models.md", **vars(tutorial))
    for name in ("retrieval", "verified", "text", "audio", "turned", "trees"):
        result = getattr(page, name)
        assert result.robust_accuracy < result.clean_accuracy > 0.9, name
    cosines = (page.embed(page.verified.adversarial) * page.gallery).sum(1)
    assert (cosines >= 0.7).equal(page.verified.survivors)
    saved = torch.tensor(page.wavfile.read("example.wav")[1]).float()
    assert page.louder_tone(saved).argmax() == 1
    assert 20 * (page.clips[0].norm() / (saved - page.clips[0]).norm()).log10() >= 29.999
    assert (page.turned.adversarial.abs() <= torch.tensor(page.limits)).all()
    assert page.mean_iou(page.attacked) < page.mean_iou(page.x) - 0.05
    assert page.trees.reliable


def test_the_pages_on_topics(tutorial, quick):
    attacks = run_page("attacks.md", **vars(tutorial))
    assert (attacks.model(attacks.x_adv).argmax(1) == attacks.y).double().mean() < 0.5
    assert (attacks.model(attacks.x_targeted).argmax(1) == 3).sum() > (attacks.y == 3).sum()
    transfer = run_page("transfer.md", **vars(tutorial))
    assert 0 < transfer.rate.value < transfer.matrix.success_on_correct("mlp", "mlp").value
    runs = run_page("runs.md", **vars(tutorial))
    assert (runs.outcome.checked, runs.outcome.failed) == (runs.result.verdicts.count("broken"), ())
    assert "baseline" in run_page("reports.md", **vars(tutorial)).comparison.to_markdown()
    assert float(run_page("autoattack.md").entry["autoattack_acc"]) == 0


def codes_in(tree):
    """Those of `Notice(message, code)`, `log.warn(code, message)` and the data's `left_out`."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        place, form = {
            "Notice": (1, "{}"),
            "warn": (0, "{}"),
            "doubt": (0, "{}"),
            "left_out": (0, "unread-{}s"),
        }.get(name, (len(call.args), ""))
        for given in call.args[place : place + 1]:
            if isinstance(given, ast.Constant) and " " not in given.value:
                yield form.format(given.value)


def test_the_tables_of_warnings_list_the_codes_of_the_source():
    from jostle.evaluation.notices import TEXTS
    from jostle.training.history import COLLAPSE

    raised = {COLLAPSE, *TEXTS}
    for path in Path(jostle.__file__).parent.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if re.search(r"(Notice|warn|left_out)\(", source):
            raised |= set(codes_in(ast.parse(source)))
        if path.parent.name == "data":  # its warnings are pairs (code, message)
            raised |= set(re.findall(r'\(\s*"(\w+-[\w-]+)",\s+(?:message|f")', source))
    tables = PAGES["warnings.md"] + PAGES["autoattack.md"].split("## Warnings")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE))
    assert set(re.findall(r"`(.*?)`", first_cells)) == raised


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_explained_in_the_reference(name):
    hook = runpy.run_path(str(DOCS / "site" / "flags.py"))["on_page_markdown"]
    section = hook(read("reference/commands.md")).split(f"## jostle {name}\n")[1].split("\n## ")[0]
    for flag in COMMANDS[name].params:
        assert re.search(rf"`{flag.opts[0]}`\S* \| \S.{{10}}", section), flag.name
    assert sum(not flag.rich_help_panel for flag in COMMANDS[name].params) < 10


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_commands_of_a_page_use_real_flags(page):
    for name, *words in commands(PAGES[page]):
        known = {spelling for flag in COMMANDS[name].params for spelling in flag.opts}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known


def test_every_exit_code_is_in_the_reference():
    listed = re.findall(r"^\| (\d+) \|", read("reference/commands.md"), re.MULTILINE)
    assert list(map(int, listed)) == [0, *Exit]


@pytest.mark.parametrize("package", ["jostle", *(f"jostle.{name}" for name in jostle._PACKAGES)])
def test_every_public_name_is_in_the_reference(package):
    reference = "".join(path.read_text(encoding="utf-8") for path in DOCS.glob("reference/*.md"))
    module = import_module(package)
    for name in module.__all__:
        assert re.search(rf"^::: jostle[\w.]*\.{name}$", reference, re.MULTILINE)
        assert not getattr(module, name).__doc__.startswith(f"{name}(")  # a dataclass's stand-in
