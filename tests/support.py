"""Collecting cases, and running Python in a process of its own."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent


def seeded_randn(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def selected_rows(device, seed=1):
    table = seeded_randn(seed, 12, 4).to(device)
    return table[table[:, 0] > 0]


def cases_of(module):
    """A module's `case_*(device)` functions, by name."""
    names = (name for name in vars(module) if name.startswith("case_"))
    return {name.removeprefix("case_"): getattr(module, name) for name in names}


def next_line():
    """`file:line` of the line after the caller's."""
    caller = inspect.currentframe().f_back
    return f"{caller.f_code.co_filename}:{caller.f_lineno + 1}"


def environment(paths=(), **settings):
    """This process's environment with more settings, and with `paths` first in PYTHONPATH."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = map(os.path.abspath, [*paths, ROOT, *inherited])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders), **settings}


def run_python(*arguments, status=0, paths=(), **settings):
    """Runs a new interpreter with these environment settings, and requires its exit status."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(paths, **settings),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == status, result.stdout[-6000:] + result.stderr[-6000:]
    return result
