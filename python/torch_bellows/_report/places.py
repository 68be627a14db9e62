"""Where an event happened: the user's line, and the line of a library that it called."""

import linecache
import os
import re
import sysconfig
from typing import NamedTuple

from torch_bellows._report.printable import printable

# A file whose path contains one of these is not the user's to edit. The first that fits is cut from
# the path, so the standard library, which may hold the others, comes last.
LIBRARY_FOLDERS = [
    "/site-packages/",
    "/dist-packages/",
    "/transformers_modules/",
    "/torch/hub/",
    sysconfig.get_path("stdlib") + "/",
]
_JOINED_LINES = 6


class SourceLine(NamedTuple):
    place: str  # `file:line`, with a short path.
    text: str


NO_LINE = SourceLine("(no line of yours)", "")


class Place(NamedTuple):
    """The user's own operator has no library's line, and a library's thread has no user's."""

    user: SourceLine | None
    library: SourceLine | None

    @property
    def name(self) -> str:
        return ", in ".join(line.place for line in self if line) or NO_LINE.place


def place_of(location: str) -> Place:
    """Reads `file:line`, or `file:line, called from file:line`."""
    user = library = None
    for path, number in re.findall(r"(?s)(.+?):(-?\d+)(?:, called from |\Z)", location):
        text = printable(_text_at(path, int(number)).expandtabs(1))
        if folder := next((folder for folder in LIBRARY_FOLDERS if folder in path), None):
            library = SourceLine(printable(f"{path.rpartition(folder)[2]}:{number}"), text)
        else:
            user = SourceLine(printable(f"{path.removeprefix(os.getcwd() + '/')}:{number}"), text)
    return Place(user, library)


def _text_at(path: str, number: int) -> str:
    """A line such as `if (` says nothing alone, so what its bracket holds is joined to it."""
    first, *rest = (linecache.getline(path, number + i).strip() for i in range(_JOINED_LINES))
    if not first.endswith("("):
        return first
    for line in rest:
        first += line if first.endswith("(") or line.startswith(")") else f" {line}"
        if first.count("(") <= first.count(")"):
            return first
    return f"{first} ..."
