"""Draws the results of `race.py --json` and `serve.py --json` as an SVG bar chart.

    python bench/chart.py "Training=training.json" "Inference=serving.json" > docs/performance.svg

Each file is a panel, under the title before its name.
"""

import json
import math
import sys
from html import escape
from pathlib import Path

ENGINES = {
    "bellows": ("Bellows", "#d95f02"),
    "inductor": ("torch.compile", "#7570b3"),
    "onnxruntime": ("ONNX Runtime", "#1b9e77"),
}
LEFT, WIDTH, TOP, HEADING, ROW, BAR = 150, 560, 30, 34, 32, 13


def text(x, y, content, anchor="start", weight="normal"):
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def bars_of(rows):
    """The ratio and colour of each engine that ran."""
    return [
        (rows[engine]["vs_eager"], colour)
        for engine, (_, colour) in ENGINES.items()
        if "vs_eager" in rows.get(engine, {})
    ]


def legend():
    yield text(10, 18, "Speed, times eager PyTorch (logarithmic)")
    for column, (name, colour) in enumerate(ENGINES.values()):
        yield box(420 + 110 * column, 8, 12, 12, colour)
        yield text(436 + 110 * column, 18, name)


def panel(title, results, top, place):
    yield text(10, top + 20, title, weight="bold")
    top += HEADING
    for line, (workload, rows) in enumerate(results.items()):
        yield text(LEFT - 8, top + ROW * line + BAR + 4, workload, "end")
        for position, (ratio, colour) in enumerate(bars_of(rows)):
            y = top + ROW * line + BAR * position
            left, right = sorted((place(1), place(ratio)))
            yield box(left, y, right - left, BAR - 1, colour)
            yield text(right + 4, y + BAR - 3, f"{ratio:.2f}")
    yield box(place(1), top - 4, 1, ROW * len(results) + 2, "black")


def chart(panels):
    ratios = [
        ratio
        for results in panels.values()
        for rows in results.values()
        for ratio, _ in bars_of(rows)
    ]
    low, high = min(0.5, *ratios), max(2, *ratios)

    def place(ratio):
        return LEFT + WIDTH * math.log(ratio / low) / math.log(high / low)

    parts, bottom = list(legend()), TOP
    for title, results in panels.items():
        parts += panel(title, results, bottom, place)
        bottom += HEADING + ROW * len(results)
    parts.append(text(place(1), bottom + 12, "eager", "middle"))
    width, height = LEFT + WIDTH + 60, bottom + 20
    size = f'width="{width}" height="{height}"'
    font = 'font-family="sans-serif" font-size="12"'
    header = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([header, box(0, 0, width, height, "white"), *parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    arguments = (argument.rpartition("=") for argument in sys.argv[1:])
    print(
        chart({title or path: json.loads(Path(path).read_text()) for title, _, path in arguments})
    )
