"""Checks that includes point one way, and that no folder of the source has become a pile."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src" / "bellows"

# A folder may include itself and those before it.
LAYERS = """
    support support/memory
    ir ir/program ir/size ir/graph
    passes
    schedule
    loops
    runtime/reports runtime runtime/execution runtime/recording runtime/replay
    backends/cpu/target backends/cpu/native backends/cpu/native/simd backends/cpu/native/portable
    backends/cpu/native/convolution
    backends/cpu/plan backends/cpu/codegen backends/cpu/jit backends/cpu/run backends/cpu
    backends/pjrt/padding backends/pjrt/emit backends/pjrt/loops backends/pjrt/device backends/pjrt
    torch/tensor torch/device torch/host torch/lowering torch/ops torch/composites
    torch/distributed torch/dispatch torch/replay torch/python
""".split()  # noqa: SIM905

# Pairs of prefixes that the order would allow, and the design does not.
KEPT_APART = {
    ("backends/", "runtime/runtime.h"): "a back end is given all that it needs",
    ("backends/", "runtime/execution/"): "a back end sees programs, not the graph",
    ("backends/", "runtime/recording/"): "a back end sees programs, not the graph",
    ("backends/pjrt/", "backends/cpu/"): "back ends do not know of one another",
}

MAX_FILES = 25
# One file for each family of operators is rightly flat.
FLAT = {"torch/ops"}


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def faults_of(name: str, text: str) -> Iterator[str]:
    if folder_of(name) not in LAYERS:
        yield f"{name}: its folder has no place in LAYERS"
        return
    below = LAYERS[: LAYERS.index(folder_of(name)) + 1]
    for included in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
        header = included.removeprefix("bellows/")
        if folder_of(header) not in below:
            yield f"{name}: includes {included}, which is in no layer below it"
        for (user, used), reason in KEPT_APART.items():
            if name.startswith(user) and header.startswith(used):
                yield f"{name}: includes {included}, but {reason}"
    if not name.startswith("torch/") and re.search(r"#include <(ATen|c10|torch)/", text):
        yield f"{name}: only torch/ may see PyTorch"


def find_faults(sources: Path) -> Iterator[str]:
    files = {str(file.relative_to(sources)): file for file in sources.rglob("*") if file.is_file()}
    for name, file in sorted(files.items()):
        yield from faults_of(name, file.read_text())
    for folder, count in Counter(map(folder_of, files)).items():
        if count > MAX_FILES and folder not in FLAT:
            yield f"{folder}: {count} files are more than {MAX_FILES}; give its stages folders"


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(SOURCES)) or 0)
