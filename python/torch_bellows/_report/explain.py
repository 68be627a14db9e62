"""`explain()`: why each execution, compile, forced size and fallback happened."""

import atexit
import contextlib
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from torch_bellows._report import findings, page
from torch_bellows._report.events import Event, Graph, Log
from torch_bellows._report.printable import printable

# `python -m torch_bellows run` leaves the page's path in this variable, or nothing for no page.
REPORT_AT_EXIT = "_BELLOWS_REPORT_AT_EXIT"


class Report:
    """What happened within an `explain()` block. Print it, or end a notebook's cell with it."""

    def __init__(self) -> None:
        self._log: Log | None = Log(detailed=True)
        self._events: list[Event] = []
        self._graphs: list[Graph] = []

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page, which also shows each graph's kernels and times."""
        self._update()
        html = page.document(self._events, self._graphs)
        Path(path).write_text(html, encoding="utf-8", errors="replace")

    def __str__(self) -> str:
        self._update()
        lines = findings.by_line(self._events, self._graphs)
        if not lines:
            return "Nothing was executed."
        text = [row for part in findings.summary(self._events, lines) for row in _wrap(part, "")]
        for line in lines:
            text += ["", "    ".join(line.source).rstrip()]
            for part in line.parts:
                text += _rows(part)
        return "\n".join(text)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        self._update()
        return page.fragment(self._events, self._graphs, open_graphs=0)

    def _update(self) -> None:
        if self._log:
            self._events += self._log.take_events()
            self._graphs = self._log.graphs()

    def _close(self) -> None:
        self._update()
        self._log = None


def _rows(part: findings.Part) -> Iterator[str]:
    indent = "    " if part.library else "  "
    if part.library:
        yield f"  in {'    '.join(part.library)}".rstrip()
    for finding in part.findings:
        lost = f", {findings.duration(finding.lost)} lost" if finding.lost else ""
        yield f"{indent}{finding.title}{lost}"
        for detail in finding.details:
            yield from _wrap(detail, indent + "  ")
        if finding.advice:
            yield from _wrap(f"Fix: {finding.advice}", indent + "  ")


def _wrap(text: str, indent: str) -> list[str]:
    width = min(max(shutil.get_terminal_size((100, 0)).columns, 40), 100)
    return textwrap.wrap(
        text, width, initial_indent=indent, subsequent_indent=indent + "  ", break_long_words=False
    )


@contextlib.contextmanager
def explain() -> Iterator[Report]:
    """Collects a report of what all threads do within the block. It runs nothing itself."""
    report = Report()
    try:
        yield report
    finally:
        report._close()


def report_at_exit_if_asked() -> None:
    page_path = os.environ.pop(REPORT_AT_EXIT, None)
    if page_path is not None:
        atexit.register(_print_report, Report(), page_path, os.getpid())


def _print_report(report: Report, page_path: str, process: int) -> None:
    if os.getpid() != process:
        return
    print(f"\n{report}")
    if page_path:
        try:
            report.save_html(page_path)
        except OSError as error:
            print(f"Cannot write {printable(page_path)}: {error.strerror}.", file=sys.stderr)
