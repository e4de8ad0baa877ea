"""Keep the user's folders out of the reports that people pass on."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jostle.results.measurement import Measurement
from jostle.results.notice import Notice

# A path that starts at a root, a drive, a home or a dot, up to its last name. It may follow a
# prefix, as in --data=/a/b or hf:/a/b. A name such as org/model or 8/255 is no such path.
_FOLDERS = re.compile(r"(?:^|(?<=[=:,]))(?:~\w*|\.\.?|[A-Za-z]:)?[/\\](?:.*[/\\])?(?=[^/\\])", re.S)
_WORD = re.compile(r"""[^\s'"`(]+""")


def short_path(path: str) -> str:
    """`/home/me/net.py:build` becomes `net.py:build`. A path below the working folder stays."""
    return _FOLDERS.sub("", path)


def without_folders(result: Measurement) -> Measurement:
    """A copy whose sources, command and warnings name files without their folders."""
    with_spaces: set[str] = set()  # in a sentence, only the sources tell where these end

    def in_source(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: in_source(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [in_source(part) for part in value]
        if isinstance(value, str):
            with_spaces.update(f for f in _FOLDERS.findall(value) if not _WORD.fullmatch(f))
            return short_path(value)
        return value

    def in_sentence(text: str) -> str:
        for folder in sorted(with_spaces, key=len, reverse=True):
            text = text.replace(folder, "")
        return _WORD.sub(lambda word: short_path(word[0]), text)

    settings = {**result.settings, "sources": in_source(result.settings["sources"])}
    warnings = (Notice(in_sentence(one), one.code, one.unreliable) for one in result.warnings)
    return replace(result, settings=settings, warnings=tuple(warnings))
