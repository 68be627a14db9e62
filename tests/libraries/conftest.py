"""Turns off telemetry, and gives each test a fresh Accelerate."""

import os
import sys

import pytest

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


@pytest.fixture(autouse=True)
def _fresh_libraries():
    """Accelerate keeps its first choice of device, and Lightning's seed is in the environment."""
    before = dict(os.environ)
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
