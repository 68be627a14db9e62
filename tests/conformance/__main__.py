"""Compares Bellows with eager PyTorch on PyTorch's own operator and module samples."""

import argparse
import dataclasses
import fnmatch
import json
import os
import pathlib
import sys

import torch

from . import report
from .entries import all_entries
from .jobs import COMPLEX_DTYPES, DTYPES, MODES, TORCH_VERSION, Job, Record
from .workers import run_jobs

ROOT = pathlib.Path(__file__).resolve().parents[2]
FAULTS_SHOWN = 2


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="entries, such as add, 'linalg.*' or nn.Linear")
    add("--dtypes", nargs="+", choices=DTYPES + COMPLEX_DTYPES, default=DTYPES, metavar="DTYPE")
    add("--modes", nargs="+", choices=MODES, default=MODES)
    add("--samples", type=positive, help="at most this many for each entry, evenly spread")
    add("--workers", type=positive, default=len(os.sched_getaffinity(0)))
    add("--results", type=pathlib.Path, default=ROOT / "build/conformance.jsonl")
    add("--resume", action="store_true", help="run only what has no saved result")
    add("--failed", action="store_true", help="run only what failed last time")
    add("--no-run", action="store_true", help="judge the saved results again")
    add("--docs", action="store_true", help="write docs/operators.md from the saved results")
    return parser


def load(path):
    """The latest record of each job, of those made with this version of PyTorch."""
    lines = path.read_text().splitlines() if path.exists() else []
    # An interrupted run may have left half a line.
    rows = (json.loads(line) for line in lines if line.endswith("}"))
    records = (Record(**row) for row in rows if row.get("torch_version") == TORCH_VERSION)
    return {record.job: record for record in records if record.name in all_entries()}


def chosen_jobs(parser, options):
    entries = all_entries()
    names = {}
    for pattern in options.names:
        matches = fnmatch.filter(entries, pattern)
        if not matches:
            parser.error(f"no entry is called {pattern}")
        names |= dict.fromkeys(matches)
    return [
        Job(name, dtype, mode)
        for dtype in options.dtypes
        for mode in options.modes
        for name in names
        if getattr(torch, dtype) in entries[name].dtypes
    ]


def is_due(record, options):
    if options.no_run:
        return False
    if record is None:
        return options.resume or not options.failed
    return record.has_failed if options.failed else not options.resume


def show_faults(record):
    job = f"{record.name} {record.dtype} {record.mode}"
    for fault in record.unexpected_faults[:FAULTS_SHOWN]:
        print(f"{job}, {fault['check']}: {fault['kind']}: {fault['detail']}", flush=True)
    for known in record.idle_exceptions:
        print(f"{job}: this exception excused nothing, so narrow it: {known.reason}", flush=True)


def main(arguments=None):
    parser = make_parser()
    options = parser.parse_args(arguments)
    jobs = chosen_jobs(parser, options)
    saved = load(options.results)
    due = [job for job in jobs if is_due(saved.get(job), options)]
    for job in jobs:
        if job in saved and not is_due(saved[job], options):
            show_faults(saved[job])

    options.results.parent.mkdir(parents=True, exist_ok=True)
    for done, record in enumerate(run_jobs(due, options.workers, options.samples), start=1):
        saved[record.job] = record
        with options.results.open("a") as file:
            print(json.dumps(dataclasses.asdict(record)), file=file)
        show_faults(record)
        if sys.stderr.isatty():
            print(f"{done} of {len(due)}", end="\r", file=sys.stderr)

    records = [saved[job] for job in jobs if job in saved]
    print(report.totals(records))
    if options.docs:
        (ROOT / "docs/operators.md").write_text(report.page(list(saved.values())))
    if not any(record.checks or record.faults for record in records):
        print("Nothing was checked.")
        return 1
    return 1 if any(record.has_failed for record in records) else 0


if __name__ == "__main__":
    sys.exit(main())
