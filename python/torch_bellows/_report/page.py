"""A report as HTML. It has no script and loads nothing, and all text in it is escaped."""

import collections
import re
from html import escape

from torch_bellows._report.events import Event, Graph, Stage
from torch_bellows._report.findings import Finding, Line, by_line, counted, duration, summary
from torch_bellows._report.places import SourceLine, place_of

_SHOWN_GRAPHS = 20
_SHOWN_ROWS = 1500
# The picture's columns, in pixels: arcs, kernels, then times.
_ARCS_END, _KERNELS_END, _WIDTH = 130, 730, 940
_CHARACTER, _ROW = 7.3, 24

# Every rule is scoped, and colours are translucent or inherited, to suit any notebook's theme.
_STYLE = """
.bellows { font: 15px/1.45 system-ui, sans-serif; max-width: 980px; margin: auto; }
.bellows code, .bellows pre, .bellows svg { font: 12px ui-monospace, monospace; }
.bellows section, .bellows > details {
  border: 1px solid #8885; border-radius: 6px; margin: 10px 0; padding: 8px 14px; }
.bellows header { overflow-wrap: anywhere; }
.bellows header code { background: #8882; border-radius: 4px; margin-left: 10px; padding: 2px 6px; }
.bellows .finding { display: grid; grid-template-columns: 9em 8em 1fr; gap: 8px; margin-top: 6px; }
.bellows .library { border-left: 3px solid #8885; margin-top: 10px; padding-left: 10px; }
.bellows .lost { color: #d2571e; }
.bellows .fix { border-left: 3px solid #2e9e5b; margin-top: 3px; padding-left: 8px; }
.bellows .note { opacity: .7; }
.bellows summary { cursor: pointer; }
.bellows pre { max-height: 30em; overflow: auto; }
.bellows svg { width: 100%; height: auto; fill: currentColor; }
.bellows svg path { fill: none; stroke: #8888; }
.bellows svg .row { fill: transparent; }
.bellows svg .fused { fill: #3b82f633; }
.bellows svg .routine { fill: #a855f733; }
.bellows svg .bar { fill: #d2571e; }
.bellows svg g:hover .row { fill: #8882; }
.bellows svg g:hover path { stroke: #d2571e; stroke-width: 2.5; }
@media (max-width: 600px) { .bellows .finding { grid-template-columns: 1fr; gap: 0; } }
"""


def document(events: list[Event], graphs: list[Graph]) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta name="color-scheme" content="light dark"><title>Bellows report</title></head>\n'
        f"<body>{fragment(events, graphs, open_graphs=1)}</body></html>\n"
    )


def fragment(events: list[Event], graphs: list[Graph], open_graphs: int) -> str:
    lines = by_line(events, graphs)
    sentences = summary(events, lines) if lines else ["Nothing was executed."]
    parts = [
        f"<style>{_STYLE}</style><h2>Bellows report</h2>",
        f"<p>{'<br>'.join(map(escape, sentences))}</p>",
        *map(_line, lines),
        *_graphs(events, graphs, open_graphs),
    ]
    return '<div class="bellows">' + "\n".join(parts) + "</div>"


def _line(line: Line) -> str:
    rows = [_header(line.source)]
    for part in line.parts:
        own = "".join(map(_finding, part.findings))
        rows.append(
            f'<div class="library">{_header(part.library)}{own}</div>' if part.library else own
        )
    return f"<section>{''.join(rows)}</section>"


def _header(source: SourceLine) -> str:
    code = f"<code>{escape(source.text)}</code>" if source.text else ""
    return f"<header><b>{escape(source.place)}</b>{code}</header>"


def _finding(finding: Finding) -> str:
    lost = f"{duration(finding.lost)} lost" if finding.lost else ""
    advice = f'<div class="fix">{escape(finding.advice)}</div>' if finding.advice else ""
    return (
        f'<div class="finding"><div>{finding.title}</div><div class="lost">{lost}</div>'
        f"<div>{'<br>'.join(map(escape, finding.details))}{advice}</div></div>"
    )


def _graphs(events: list[Event], graphs: list[Graph], open_graphs: int) -> list[str]:
    runs = collections.defaultdict(list)
    for event in events:
        if event.kind == "executions":
            runs[event.graph].append(event)
    if not runs:
        return []
    totals = {number: sum(event.seconds for event in own) for number, own in runs.items()}
    parts = [
        '<h3>Graphs, by total time</h3><p class="note">Rows run from top to bottom, and arcs carry '
        "results. Kernels that share a row run interleaved, a block at a time. Blue ones are "
        "generated, and purple ones are library routines. Times are for one execution.</p>"
    ]
    for rank, number in enumerate(sorted(runs, key=lambda n: -totals[n])[:_SHOWN_GRAPHS]):
        graph, count = graphs[number], len(runs[number])
        kernels = sum(len(stage.kernels) for stage in graph.stages)
        title = (
            f"<b>{escape(place_of(runs[number][0].location).name)}</b>: "
            f"{counted(count, 'execution')} of {duration(totals[number] / count)}"
            f"{', ' + counted(kernels, 'kernel') if kernels else ''}"
        )
        parts.append(
            f"<details{' open' if rank < open_graphs else ''}><summary>{title}</summary>"
            f"{_picture(graph.stages or _primitives(graph.text), count)}<details><summary>"
            f"The graph as text</summary><pre>{escape(graph.text)}</pre></details></details>"
        )
    if len(runs) > _SHOWN_GRAPHS:
        parts.append(f"<p>Not shown: {counted(len(runs) - _SHOWN_GRAPHS, 'cheaper graph')}.</p>")
    return parts


def _primitives(text: str) -> list[Stage]:
    """The graph as it was recorded, for a back end that does not show its kernels."""
    found = re.findall(r"(?m)^%\d+: .*? = (\w+)(?:\((.*?)\))?", text)
    return [Stage([name], [*map(int, re.findall(r"\d+", used))], 0) for name, used in found]


def _picture(stages: list[Stage], runs: int) -> str:
    longest = max((stage.seconds for stage in stages), default=0)
    rows, middles, top = [], [], 4
    for stage in stages[:_SHOWN_ROWS]:
        chips, height = _chips(stage.kernels, top)
        middle = top + _ROW // 2
        middles.append(middle)
        parts = [f'<rect class="row" y="{top}" width="{_WIDTH}" height="{height}"/>', chips]
        parts += [_arc(middles[source], middle) for source in stage.sources]
        parts.append(f'<circle cx="{_ARCS_END - 12}" cy="{middle}" r="3"/>')
        if longest:
            parts.append(
                f'<text x="{_KERNELS_END + 70}" y="{middle + 4}" text-anchor="end">'
                f'{duration(stage.seconds / runs)}</text><rect class="bar" x="{_KERNELS_END + 80}" '
                f'y="{middle - 5}" width="{1 + 125 * stage.seconds / longest:.0f}" height="10"/>'
            )
        rows.append(f"<g>{''.join(parts)}</g>")
        top += height
    rest = len(stages) - _SHOWN_ROWS
    note = f"<p>Not shown: {counted(rest, 'later row')}.</p>" if rest > 0 else ""
    return f'<svg role="img" viewBox="0 0 {_WIDTH} {top + 4}">{"".join(rows)}</svg>{note}'


def _arc(start: int, end: int) -> str:
    """Longer arcs swing wider, so that they pass around the shorter ones."""
    x = _ARCS_END - 12
    bend = x - 150 * (end - start) / (end - start + 250)
    return f'<path d="M{x} {start}C{bend:.0f} {start} {bend:.0f} {end} {x} {end}"/>'


def _chips(kernels: list[str], top: int) -> tuple[str, int]:
    """The names in boxes that wrap like words, and the height that they take."""
    chips, x, y = [], float(_ARCS_END), top
    for name in kernels:
        width = _CHARACTER * len(name) + 12
        if x > _ARCS_END and x + width > _KERNELS_END:
            x, y = _ARCS_END, y + _ROW
        is_generated = name.startswith(("fused", "copy", "reduce", "scan", "scatter"))
        chips.append(
            f'<rect class="{"fused" if is_generated else "routine"}" x="{x:.0f}" y="{y + 2}" '
            f'width="{width:.0f}" height="{_ROW - 4}" rx="4"/>'
            f'<text x="{x + 6:.0f}" y="{y + 16}">{escape(name)}</text>'
        )
        x += width + 4
    return "".join(chips), y + _ROW - top
