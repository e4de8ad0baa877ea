"""Set jostle beside Square and HopSkipJump on a network that runs in ONNX Runtime.

    python -m benchmarks.black_box --model ... --data ... --eps 8/255

It needs onnx, onnxruntime and foolbox. Each peer gets at least as many queries for a sample as
jostle spent on a survivor.
"""

import argparse
import io
import warnings

import torch
from torch import Tensor, nn

import jostle
from benchmarks.case import Case, add_case_arguments

ACCESS = ["scores", "labels"]
_FIRST_GRADIENT, _SEARCHES = 100, 20  # HopSkipJump's queries in a step


class Hidden(nn.Module):
    """The model in ONNX Runtime, where no tool can see it. It counts its queries."""

    def __init__(self, case: Case) -> None:
        import onnxruntime

        super().__init__()
        file, options = io.BytesIO(), onnxruntime.SessionOptions()
        names = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(case.model, (case.x[:2],), file, dynamo=False, **names)
        options.intra_op_num_threads = torch.get_num_threads()
        self.session, self.queries = onnxruntime.InferenceSession(file.getvalue(), options), 0
        self.eval()

    def scores(self, x):
        self.queries += len(x)
        return self.session.run(None, {"x": x})[0]

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.scores(x.detach().numpy()))


def square(case: Case, model: Hidden, queries: int) -> Tensor:
    from pyautoattack.square import SquareAttack

    attack = SquareAttack(
        model, norm=case.norm, eps=case.eps, n_queries=queries, resc_schedule=False, device="cpu"
    )
    return attack.perturb(case.x, case.y)


def hop_skip_jump(case: Case, model: Hidden, queries: int) -> Tensor:
    import foolbox

    steps = 0
    while queries > 0:
        steps += 1
        queries -= _FIRST_GRADIENT * steps**0.5 + _SEARCHES
    attack = foolbox.attacks.HopSkipJumpAttack(steps=steps, constraint=case.norm.lower())
    correct, points = case.correct(case.x), case.x.clone()
    # It starts from an image of another class, so that it never fails to start.
    predictions = model(case.x).argmax(1)
    starts = case.x[(predictions != case.y[correct, None]).int().argmax(1)]
    wrapped = foolbox.PyTorchModel(model, (0, 1), "cpu")
    points[correct] = attack.run(wrapped, case.x[correct], case.y[correct], starting_points=starts)
    return points


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_case_arguments(parser, count=100)
    parser.add_argument("--access", nargs="+", default=ACCESS, choices=ACCESS)
    args = parser.parse_args()
    case = Case.load(args)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, data = Hidden(case), (case.x, case.y)

    def row(access: str, tool: str, examples: Tensor) -> int:
        survivors, queries, model.queries = int(case.survivors(examples).sum()), model.queries, 0
        print(f"| {access} | {tool} | {survivors} | {queries:,} |", flush=True)
        return queries // max(survivors, 1)

    print("| access | tool | survivors | queries |\n|---|---|--:|--:|")
    seen = jostle.evaluate(case.model, data, **case.threat)
    model.queries = seen.forward_passes + seen.backward_passes
    row("gradients", "jostle", seen.adversarial)
    labels = jostle.BlackBox(lambda x: model.scores(x).argmax(1), seen.settings["classes"])
    for access, box, name, peer in (
        ("scores", jostle.BlackBox(model.scores), "Square", square),
        ("labels", labels, "HopSkipJump", hop_skip_jump),
    ):
        if access in args.access:
            each = row(access, "jostle", jostle.evaluate(box, data, **case.threat).adversarial)
            row(access, name, peer(case, model, each))


if __name__ == "__main__":
    main()
