"""Tables of results, and the page docs/operators.md."""

import collections
import csv
import pathlib

import torch

from tests.compare import TOLERANCES

from . import exceptions
from .comparison import ERROR_RATIO, MOST_ROUNDINGS
from .entries import all_entries
from .jobs import COMPLEX_DTYPES, DTYPES, MODES, TORCH_VERSION

INTRODUCTION = """\
# Operators

An operator is either compiled or falls back. A *compiled* one becomes part of the step's graph.
For one that *falls back*, the inputs are evaluated, PyTorch's CPU kernel runs on them, and
`counters()` and `explain()` say so. [differences.md](differences.md) lists what the device does not
support, such as quantized tensors, and [what is compiled](differences.md#slow-or-missing) for
complex and sparse tensors. Complex dtypes are checked here only if `--dtypes` names them.

`make conformance ARGS=--docs` generates this page from saved results, here with PyTorch {version}.

## What is checked

The samples are PyTorch's own, from its OpInfo and ModuleInfo databases. Each runs on Bellows and on
the CPU, and the two must agree in results, gradients, writes to arguments, dtypes, shapes, strides,
aliasing and the types of exceptions.

- **Static:** each sample runs as given, with gaps between its elements, channels last, in place
  and with `out=`. The entry's invalid inputs run too.
- **Masked:** the first dimension is the count of a mask that keeps some, all, one and none of the
  rows. The sample also runs in place and with `out=`. Samples without a dimension are left out.
- **Jagged:** PyTorch's samples for jagged tensors (`njt_op_db`), in place of the dense ones. A
  sample, or its backward, is left out where PyTorch raises on the CPU.

Integers and booleans must be equal. Floats have the default tolerances of
`torch.testing.assert_close`, except float64, whose default would accept a float32 computation:

{tolerances}

An element beyond its tolerance passes only if rounding explains it. Both sides are then measured
against eager in float64, in units of each element's own tolerance. Bellows may exceed the tolerance
by {ratio} times eager's greatest error in those units, and never by more than {ratio} times eager's
greatest absolute error. An error of eager's counts only up to {roundings:,} roundings. Where a call
draws random numbers or leaves memory uninitialised, its values are not compared. A gradient that is
absent counts as zeros.

A run fails on any fault that is not among the [differences](#differences), and on a difference that
no longer shows although all samples of its entry ran. `python -m tests.conformance --help` shows
how to choose entries, dtypes and modes, and to resume.
"""

LOOSER_RUN = """\
These dtypes were not run in full for the table above. Their figures here are of Bellows 0.1.0 with
PyTorch 2.14.1, under a looser comparison that can miss faults. It gave every element 4 times
eager's greatest absolute error in the tensor, gave float64 a tolerance of 1e-7, and stopped at a
check's first fault. Its masked rows also count samples without a dimension.
"""
LOOSER_TOTALS = pathlib.Path(__file__).with_name("looser_totals.csv")
TOTALS_HEADER = ("Suite", "dtype", "Mode", "Entries", "Samples", "Right", "No fallback")


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _share(records, holds):
    count = sum(map(holds, records))
    return f"{count} ({count / len(records):.1%})"


def _kind(record):
    return all_entries()[record.name].kind


def totals(records):
    groups = collections.defaultdict(list)
    for record in records:
        if record.checks or record.faults:
            groups[_kind(record), record.dtype, record.mode].append(record)
    rows = [
        (
            *(f"{kind}s", dtype, mode, len(group)),
            f"{sum(r.samples for r in group)} of {sum(r.samples_available for r in group)}",
            _share(group, lambda r: not r.faults),
            _share(group, lambda r: not r.faults and not r.fallbacks),
        )
        for kind in ("operator", "module")
        for dtype in DTYPES + COMPLEX_DTYPES
        for mode in MODES
        if (group := groups[kind, dtype, mode])
    ]
    return _table(TOTALS_HEADER, rows)


def _dtypes_run_in_full(records):
    complete = {(r.name, r.dtype, r.mode) for r in records if r.is_complete}
    return [
        dtype
        for dtype in DTYPES + COMPLEX_DTYPES
        if all(
            (name, dtype, mode) in complete
            for name, entry in all_entries().items()
            if getattr(torch, dtype) in entry.dtypes
            for mode in MODES
        )
    ]


def _extent(records):
    in_full = _dtypes_run_in_full(records)
    ran = {record.dtype for record in records}
    others = [dtype for dtype in DTYPES + COMPLEX_DTYPES if dtype not in in_full]
    groups = {
        "Run in full": in_full,
        "Run in part": [dtype for dtype in others if dtype in ran],
        "Not run": [dtype for dtype in others if dtype not in ran],
    }
    return "\n".join(
        f"- **{how}:** {', '.join(dtypes)}." for how, dtypes in groups.items() if dtypes
    )


def _looser_totals(records):
    in_full = _dtypes_run_in_full(records)
    rows = [
        row for row in csv.reader(LOOSER_TOTALS.read_text().splitlines()) if row[1] not in in_full
    ]
    if not rows:
        return []
    return ["### Under a looser comparison", LOOSER_RUN.strip(), _table(TOTALS_HEADER, rows)]


def _code(names):
    return ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))


def _differences(records):
    """Every known difference, also one that this run did not reach, and then the unexplained."""
    excused = collections.Counter()
    unexplained = collections.defaultdict(list)
    for record in records:
        for fault in record.faults:
            if known := exceptions.excuse(record.job, fault):
                excused[known] += 1
            else:
                unexplained[record.dtype, fault["kind"]].append(record.name)
    rows = [
        (_code(known.names), _dtypes(known.dtypes), known.reason, excused[known])
        for known in exceptions.DIFFERENCES
    ]
    rows += [
        (_code(set(names)), dtype, f"Unexplained: {kind}.", len(names))
        for (dtype, kind), names in sorted(unexplained.items())
    ]
    return _table(("Entries", "dtypes", "Difference", "Faults in this run"), rows)


def _dtypes(names):
    return "all" if set(names) == set(DTYPES) else ", ".join(names)


def _tolerances():
    rows = [
        (str(dtype).removeprefix("torch."), f"{rtol:g}", f"{atol:g}")
        for dtype, (rtol, atol) in TOLERANCES.items()
    ]
    return _table(("dtype", "Relative", "Absolute"), rows)


def _coverage(records):
    fallbacks = collections.defaultdict(set)
    forcing = set()
    for record in records:
        if record.dtype == "float32" and record.checks and record.mode != "jagged":
            fallbacks[record.name].update(record.fallbacks)
            if record.forces_sizes and record.mode == "masked":
                forcing.add(record.name)
    compiled = {name for name, operators in fallbacks.items() if not operators}
    rows = [(f"`{name}`", _code(ops)) for name, ops in sorted(fallbacks.items()) if ops]
    return [
        "## Compiled",
        "In float32, no sample of these falls back or evaluates a count:",
        _code(compiled - forcing),
        "These do not fall back either, but some sample needs the value of a count:",
        _code(compiled & forcing),
        "## Fallbacks",
        "An entry is listed if any of its float32 samples falls back, forward or backward.",
        _table(("Entry", "Operators that run on the CPU"), rows),
    ]


def page(records):
    parts = [
        INTRODUCTION.format(
            version=TORCH_VERSION,
            ratio=ERROR_RATIO,
            roundings=MOST_ROUNDINGS,
            tolerances=_tolerances(),
        ).strip(),
        "## Results",
        _extent(records),
        "An entry is right if every check of every sample that ran agrees. One with a known\n"
        "difference counts as wrong.",
        totals(records),
        *_looser_totals(records),
        "## Differences",
        _differences(records),
        "These entries are not run with one row or none:",
        _table(("Entry", "Why"), [(f"`{n}`", why) for n, why in exceptions.KEEPS_ITS_ROWS.items()]),
        *_coverage(records),
    ]
    return "\n\n".join(parts) + "\n"
