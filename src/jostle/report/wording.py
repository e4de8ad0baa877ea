"""The words and number formats that all reports share."""

import math
import re
from collections.abc import Mapping
from typing import Any

from jostle.results.measurement import Check, Measurement

# Control characters, line breaks, changes of text direction, and undecodable bytes of file names.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with escapes such as \\x1b for the characters that would act instead of show."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def percent(share: float) -> str:
    return f"{share:.2%}"


def span(interval: tuple[float, float]) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{seconds / 60:.1f} min"


def radius(eps: float) -> str:
    """Write a radius as people do: 8/255 in that form, but 0.2 rather than 51/255."""
    if not _is_short(eps, decimals=4) and _is_short(eps * 255, decimals=2):
        return f"{eps * 255:g}/255"
    return f"{eps:g}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def denominator(settings: Mapping[str, Any]) -> int | None:
    """What radii read best over: 255 for grey levels, 1 for counts, and otherwise None."""
    eps = settings["eps"]
    if settings["norm"] in ("L0", "patch"):
        return 1
    if eps is None:
        images = len(settings["input_shape"]) == 3 and bounds(settings) == (0, 1)
        return 255 if images and settings["norm"] == "Linf" else None
    return 255 if not isinstance(eps, str) and radius(eps).endswith("/255") else None


def size(eps: float, settings: Mapping[str, Any]) -> str:
    """Write a radius in the same form as this run's own."""
    if denominator(settings) == 255 and eps and _is_short(eps * 255, decimals=2):
        return f"{eps * 255:g}/255"
    return f"{eps:g}" if denominator(settings) == 1 else radius(eps)


def distance(found: float, settings: Mapping[str, Any]) -> str:
    """Write a distance to three digits, in 255ths if the radius is. Inf means none was found."""
    if math.isinf(found):
        eps = settings["eps"]
        return f"over {size(eps, settings)}" if isinstance(eps, float) else "not found"
    if denominator(settings) == 255 and found:
        return f"{found * 255:.3g}/255"
    return f"{found:g}" if denominator(settings) == 1 else f"{float(f'{found:.3g}'):g}"


def median(result: Measurement) -> tuple[str, str]:
    """The median of the smallest perturbations, and what qualifies it."""
    middle, settings = result.median_distance, result.settings
    assert middle is not None
    if math.isinf(middle):
        return distance(middle, settings), "as most samples were not broken"
    if middle > 0:
        counts = f"{unit(settings)}{'s' * (middle > 1)} " if denominator(settings) == 1 else ""
        return distance(middle, settings), f"{counts}at most"
    reason, others = "as half or more are misclassified", result.distances[result.distances > 0]
    if len(others):
        reason += f"; {distance(float(others.median()), settings)} among the others"
    return "0", reason


def unit(settings: Mapping[str, Any]) -> str:
    """What L0 and a patch count."""
    return "pixel" if len(settings["input_shape"]) >= 3 or "patch" in settings else "feature"


def success(settings: Mapping[str, Any]) -> str:
    """The attacker's goal, in words that complete "to make the model"."""
    if "criterion" in settings:
        return settings["criterion"]["success"]
    if isinstance(targets := settings.get("targets"), int):
        return f"predict class {named(settings, targets)}"
    if targets is not None:
        return "predict each sample's own target"
    rejecting = named(settings, *settings.get("reject", ()))
    return "predict a wrong class" + (rejecting and f" other than reject class {rejecting}")


def plain_goal(result: Measurement) -> bool:
    """Whether the figure is the usual robust accuracy, which needs no explanation."""
    return result.question == "robust accuracy"


def named(settings: Mapping[str, Any], *classes: int) -> str:
    """Target or reject classes by their names, or by number if the data has no names."""
    names = settings.get("named_classes", {})
    return " or ".join(str(names.get(str(number), number)) for number in classes)


def access(settings: Mapping[str, Any]) -> str:
    """What a black box answers with."""
    return "labels" if settings["black_box"] == "labels" else "scores"


def threat(settings: Mapping[str, Any]) -> str:
    return ", ".join([region(settings), *qualifiers(settings)])


def region(settings: Mapping[str, Any]) -> str:
    """The norm and the radius, or the patch."""
    norm, eps = settings["norm"], settings["eps"]
    if "patch" in settings:
        return "{} x {} patch".format(*settings["patch"])
    if eps is None:
        return f"{norm}, any radius"
    if norm == "L0" and not isinstance(eps, str):
        return f"L0, {counted(int(eps), unit(settings))}"
    return f"{norm}, eps {eps if isinstance(eps, str) else radius(eps)}"


def qualifiers(settings: Mapping[str, Any], usual_box: bool = False) -> list[str]:
    """What confines the attacker beside the norm and the radius."""
    radii, box = settings.get("column_radii", {}), bounds(settings)
    parts = [f"{name} within {eps:g}" for name, eps in radii.items()]
    if settings.get("feature_bounds"):
        parts.append("bounds per feature")
        for name, ends in settings.get("column_bounds", {}).items():
            parts.append("{} in [{:g}, {:g}]".format(name, *bounds({"bounds": ends})))
    elif usual_box or box != (0, 1):
        parts.append(f"inputs in [{box[0]:g}, {box[1]:g}]")
    if settings.get("mask"):
        parts += [f"{name} fixed" for name in settings.get("fixed_columns", ())] or ["masked"]
    if settings.get("integer"):
        whole = settings.get("integer_columns", ())
        parts += [f"integer {name}" for name in whole] or ["integer features"]
    if groups := settings.get("one_hot"):
        parts.append(f"any category in {counted(groups, 'one-hot group')}")
    if settings.get("eight_bit"):
        parts.append("8-bit examples")
    return list(map(printable, parts))


def only_distances(settings: Mapping[str, Any]) -> bool:
    """Whether a run has no radius, so that its figure is a distance and not a share."""
    return settings["eps"] is None


def bounds(settings: Mapping[str, Any]) -> tuple[float, float]:
    low, high = settings["bounds"]
    return -math.inf if low is None else low, math.inf if high is None else high


def work(result: Measurement) -> str:
    calls = f" in {result.model_calls:,} model calls," if result.model_calls else ""
    return (
        f"{result.forward_passes:,} forward and {result.backward_passes:,} backward passes{calls} "
        f"in {duration(result.seconds)}"
    )


def check(found: Check) -> str:
    """What a check on random survivors bounds, as a clause."""
    met = f"{counted(found.checked, 'survivor')} met {found.attack}"
    return (
        f"{met}, which broke {found.broken or 'none'}; with 95 % confidence, the same attack on "
        f"all survivors would lower the figure by at most {100 * found.bound:.2f} points"
    )


def alarms(result: Measurement) -> dict[str, str]:
    """Why the figure should not be quoted as it stands, under a one-word heading each."""
    found = {}
    if not result.complete:
        found["PARTIAL"] = "A limit ended the search early, so the figures may be too high."
        if unfinished := result.verdicts.count("unfinished"):
            found["PARTIAL"] += f" They count {counted(unfinished, 'unfinished sample')} as robust."
    if codes := unreliable_codes(result):
        found["UNRELIABLE"] = f"The figure may be far too high ({codes})."
    return found


def unreliable_codes(result: Measurement) -> str:
    """The warnings that put the figure in doubt, apart from "partial", which has its own alarm."""
    codes = (warning.code for warning in result.warnings if warning.unreliable)
    return ", ".join(dict.fromkeys(code for code in codes if code != "partial"))


def _is_short(value: float, decimals: int) -> bool:
    return math.isclose(value, round(value, decimals), rel_tol=2e-7)  # it may have been float32
