"""Tensors cross between processes, and nobody waits for ever. senders.py has the checks."""

import pytest

from tests.pjrt.test_pjrt import CPU_PLUGIN, needs_plugin
from tests.support import run_python


@pytest.mark.parametrize("backend", ["cpu", pytest.param("pjrt", marks=needs_plugin)])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_queues_pools_and_data_loaders(method, backend):
    settings = {"BELLOWS_BACKEND": backend, "BELLOWS_PJRT_PLUGIN": str(CPU_PLUGIN or "")}
    run_python("-m", "tests.device.senders", method, backend, **settings)
