"""The main job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from jostle.criteria import Criterion
from jostle.data.by_name import aligned
from jostle.data.question import read_threat
from jostle.devices import host_by_default
from jostle.errors import InputError
from jostle.evaluation.own_attacks import read_attacks, read_examples
from jostle.evaluation.request import Request
from jostle.evaluation.result import Result
from jostle.evaluation.session import run_evaluation
from jostle.models.black_box import Estimator
from jostle.models.classifier import Model
from jostle.models.fitting import read_inputs
from jostle.types import Array, Bounds, Classes, Data, Features, Groups, Radius


@host_by_default()
def evaluate(
    model: Model | Estimator,
    data: Data,
    *,
    eps: Radius | None = None,
    norm: str = "Linf",
    patch: int | tuple[int, int] | None = None,
    targets: Classes | None = None,
    reject: Classes | None = None,
    criterion: Criterion | None = None,
    smallest: bool = False,
    bounds: Bounds = (0.0, 1.0),
    mask: Features | None = None,
    integer: Features | None = None,
    one_hot: Groups | None = None,
    eight_bit: bool = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    effort: Literal["quick", "default", "thorough", "none"] = "default",
    attacks: Sequence[Any] | Mapping[str, Any] = (),
    examples: Array | None = None,
    radii: Sequence[float] = (),
    audit: int = 0,
    surrogate: Model | None = None,
    draws: int = 8,
    seed: int = 0,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    compile: bool = False,
    half: bool = False,
    out: str | Path | None = None,
    time_limit: float | None = None,
    max_passes: int | None = None,
    distributed: bool = False,
    progress: bool = False,
) -> Result:
    """Find a classifier's robust accuracy, with a checked example for every broken input.

    The figure is an upper bound: a stronger attack may break more samples. The model and the
    caller's random state are left as they were found.

    Args:
        model: An `nn.Module` or a function, from a batch of inputs to logits. A scikit-learn
            estimator, or a `BlackBox`, is attacked by queries alone.
        data: A pair (inputs, labels) of tensors, arrays or data frames, a `Dataset` or a
            `DataLoader`. Inputs may be a dict or a tuple that also holds further model inputs.
        eps: The radius, in the inputs' units. A tensor gives one per sample or, under L∞, per
            feature. A dict gives one by column name, and other columns stay fixed. Under L0 it
            counts pixels or features.
        norm: "Linf", "L2", "L1" or "L0".
        patch: In place of `eps` and `norm`: the side, or the height and width, of a patch that
            the attacker places anywhere.
        targets: The class that the attacker must reach: one for all samples, or one for each.
        reject: The class or classes by which the model abstains. They are no success.
        criterion: What counts as success, in place of a wrong class: a function
            `(outputs, labels) -> margins`, or one from `jostle.criteria`. Outputs and labels may
            then have any shape, and the attacker succeeds where any margin is below zero.
        smallest: Find each sample's smallest perturbation, and from it the whole curve. `eps` may
            be left out, or else is the largest radius that is searched.
        bounds: The pair (lower, upper) of valid input values. Each is a number, which may be
            infinite, or has a value per channel or feature. A dict gives a pair by column name,
            and leaves other columns unbounded.
        mask: 1 where an input may change, for all samples or for each, or those columns' names
            or positions.
        integer: The features that stay whole numbers: their names, positions or flags.
        one_hot: Groups of columns that each hold one category. Each may change as one feature.
        eight_bit: Accept only examples that lose nothing when saved as 8-bit images.
        mean: Subtracted from the raw inputs before the model sees them, per channel.
        std: What the inputs are then divided by.
        effort: "quick" for a training loop, "default", or "thorough", which adds all of AutoAttack.
            "none" runs only `attacks` and `examples`.
        attacks: Further attacks for the samples that the search leaves: jostle's, or functions
            `(model, x, y) -> x_adv`. A dict gives them names for `Result.broken_by`.
        examples: A candidate for each input, from anywhere. Those that pass the checks count.
        radii: Smaller radii to report in `Result.curve`. Examples are then shrunk as well.
        audit: Run a much stronger ensemble on the nearest survivors and on this many random others.
        surrogate: A differentiable stand-in for the whole model, which supplies the gradients.
        draws: For a random model, over how many passes each gradient and margin is averaged.
        seed: Decides every random choice of the search.
        batch_size: By default 128 for CIFAR and 8 for ImageNet on a CPU, and on a GPU up to 1024,
            as the memory that a sample takes allows. It is halved when memory runs out.
        device: Where inputs are sent. By default where the model's weights are.
        compile: Try `torch.compile` for the search's gradients. It can take minutes to start.
        half: Try float16 for the search's first stages. Either is used unless it fails or
            disagrees with the model, and every example is still checked on the model as it is.
        out: A folder for the run. A later call goes on from whatever it holds, also with more
            effort, an audit, more radii, further attacks or more samples.
        time_limit: Seconds after which to stop with a partial result.
        max_passes: Passes after which to stop with a partial result.
        distributed: Share the work among the default process group. All ranks call, with `out`.
        progress: Show progress on standard error.

    Returns:
        The figure, its warnings, and a verdict and perhaps an example for each sample.

    Raises:
        InputError: The arguments cannot be used. The message names the cause and the cure.
    """
    if distributed and out is None:
        raise InputError(
            "distributed=True needs out: a run folder that all of torchrun's ranks see."
        )
    with torch.inference_mode(False):
        model, samples = read_inputs(model, data, criterion)
        threat = read_threat(
            samples,
            eps=eps,
            norm=norm,
            patch=patch,
            targets=targets,
            reject=reject,
            criterion=criterion,
            bounds=bounds,
            mask=mask,
            integer=integer,
            one_hot=one_hot,
            eight_bit=eight_bit,
            may_be_unlimited=smallest,
        )
        request = Request(
            threat=threat,
            mean=mean,
            std=std,
            effort=effort,
            attacks=read_attacks(attacks),
            examples=None
            if examples is None
            else read_examples(aligned("examples", examples, samples), samples),
            radii=radii,
            smallest=bool(smallest),
            audit=audit,
            surrogate=surrogate,
            draws=draws,
            seed=seed,
            batch_size=batch_size,
            device=device,
            compile=compile,
            half=half,
            out=None if out is None else Path(out),
            time_limit=time_limit,
            max_passes=max_passes,
            distributed=distributed,
            progress=progress,
        )
        return run_evaluation(model, samples, request)
