"""The words and number formats that all reports share. ASCII, which any terminal can print."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jostle.results.result import Audit, Result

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
    """8/255 in that form, but 0.2 rather than 51/255."""
    if not _is_short(eps, decimals=4) and _is_short(eps * 255, decimals=2):
        return f"{eps * 255:g}/255"
    return f"{eps:g}"


def distance(size: float, settings: Mapping[str, Any]) -> str:
    """To three digits, and in 255ths if the radius is."""
    eps = settings["eps"]
    in_levels = not isinstance(eps, str) and radius(eps).endswith("/255")
    return f"{size * 255:.3g}/255" if in_levels else f"{size:.3g}"


def threat(settings: Mapping[str, Any]) -> str:
    eps = settings["eps"]
    parts = [settings["norm"], f"eps {eps if isinstance(eps, str) else radius(eps)}"]
    if (box := bounds(settings)) != (0, 1):
        parts.append(f"inputs in [{box[0]:g}, {box[1]:g}]")
    if settings["mask"]:
        parts.append("masked")
    if settings["eight_bit"]:
        parts.append("8-bit examples")
    return printable(", ".join(parts))


def bounds(settings: Mapping[str, Any]) -> tuple[float, float]:
    low, high = settings["bounds"]
    return -math.inf if low is None else low, math.inf if high is None else high


def work(result: Result) -> str:
    return (
        f"{result.forward_passes:,} forward and {result.backward_passes:,} backward passes "
        f"in {duration(result.seconds)}"
    )


def expectation(accuracy: float) -> str:
    return f"{percent(accuracy)} at most, for a single draw of the random model under attack"


def audit(found: Audit) -> str:
    met = f"{counted(found.audited, 'survivor')} met the strongest ensemble, which broke "
    if found.bound == 0:
        return f"{met}{found.broken or 'none'}."
    return (
        f"{met}{found.broken or 'none'}. With 95 % confidence, running it on the others would "
        f"lower the figure by at most {100 * found.bound:.2f} points."
    )


def alarms(result: Result) -> dict[str, str]:
    """Why the figure should not be quoted as it stands, under a one-word heading each."""
    found = {}
    if not result.complete:
        found["PARTIAL"] = "A limit ended the search early, so the figures may be too high."
        if unfinished := result.verdicts.count("unfinished"):
            found["PARTIAL"] += f" They count {counted(unfinished, 'unfinished sample')} as robust."
    if not result.reliable:
        codes = dict.fromkeys(warning.code for warning in result.warnings if warning.unreliable)
        found["UNRELIABLE"] = f"The figure may be far too high ({', '.join(codes)})."
    return found


def class_name(names: Sequence[str] | None, label: int) -> str | None:
    """A model may predict classes that the data has no name for."""
    return str(names[label]) if names is not None and 0 <= label < len(names) else None


def _is_short(value: float, decimals: int) -> bool:
    return math.isclose(value, round(value, decimals), rel_tol=2e-7)  # it may have been float32
