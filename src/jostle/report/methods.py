"""The sentence that a paper's methods section needs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jostle.report import wording
from jostle.report.folders import short_path
from jostle.results.measurement import Measurement


def sentence(result: Measurement) -> str:
    """Describe the protocol from the stored settings, so that an old run names its own release."""
    settings = result.settings
    protocol = [*_search(result), f"seed {settings['seed']}"]
    limits = ", ".join(wording.qualifiers(settings, usual_box=True))
    text = (
        f"We measured {_quantity(result)} ({limits}) on {_samples(result)}, "
        f"using jostle {settings['versions']['jostle']} ({', '.join(protocol)})"
    )
    if additions := list(_additions(result)):
        text += f" with {_listed(additions)}"
    if result.check:
        text += f"; in the last check, {wording.check(result.check)}"
    if doubts := list(_doubts(result)):
        text += f"; {_listed(doubts)}"
    return wording.printable(f"{text}.")


def _search(result: Measurement) -> list[str]:
    if (effort := result.settings["effort"]) == "none":
        return ["without its own search"]
    # The first release recorded it in the manifest alone.
    version = result.settings.get("search_version", result._origin.manifest["search_version"])
    return [f"search version {version}", f"{effort} effort"]


def _quantity(result: Measurement) -> str:
    settings, success = result.settings, wording.success(result.settings)
    if wording.only_distances(settings):
        return f"the smallest {settings['norm']} perturbations that make the model {success}"
    if wording.plain_goal(result):
        return f"robust accuracy against {_perturbations(settings)}"
    share = f"the share of samples on which no attack made the model {success}"
    return f"{share}, under {_perturbations(settings)}"


def _perturbations(settings: Mapping[str, Any]) -> str:
    norm, eps = settings["norm"], settings["eps"]
    if "patch" in settings:
        return f"a {wording.region(settings)} at a position that the attack chose"
    if isinstance(eps, str):
        return f"{norm} perturbations with a radius for each sample or feature"
    if norm == "L0":
        return f"L0 perturbations of {wording.counted(int(eps), wording.unit(settings))}"
    return f"{norm} perturbations of radius {wording.radius(eps)}"


def _samples(result: Measurement) -> str:
    selection, source = result.settings["selection"], result.settings["sources"].get("data")
    text = wording.counted(result.count, "sample")
    text += f" of {short_path(source)}" if source else ""
    details = [selection] if selection else []
    if left_out := result.count - result.judged:
        details.append(f"{left_out:,} left out for being labelled as their target")
    return f"{text} ({'; '.join(details)})" if details else text


def _additions(result: Measurement) -> Iterator[str]:
    settings = result.settings
    if attacks := settings.get("attacks"):
        yield f"the further attack{'s' * (len(attacks) > 1)} {_listed(attacks)}"
    if settings.get("examples"):
        yield "examples from elsewhere"
    if settings.get("black_box"):
        yield f"black-box access to the model's {wording.access(settings)}"
    if settings["surrogate"]:
        yield "gradients from a surrogate"
    if settings.get("draws", 1) > 1:
        yield f"gradients averaged over {settings['draws']} draws of the random model"
    if settings.get("smallest") and settings["eps"] is not None:
        yield "a search for the smallest perturbations"
    if result.audit:
        yield f"an audit of {wording.counted(result.audit.audited, 'survivor')}"


def _doubts(result: Measurement) -> Iterator[str]:
    if not result.complete:
        yield "a limit ended the search early"
    if codes := wording.unreliable_codes(result):
        yield f"jostle flagged the figure as unreliable ({codes})"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def summary(result: Measurement) -> dict[str, Any]:
    """What `result.json` holds."""
    return result._figures() | {"methods": sentence(result)}
