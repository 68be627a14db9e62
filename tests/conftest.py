"""Gives the suite a compile cache of its own, and each test a device with nothing pending."""

import atexit
import gc
import os
import shutil
import tempfile

import pytest

# Set before Bellows is imported. Processes that the tests start share it, and so compile less.
if "BELLOWS_CACHE_DIR" not in os.environ:
    os.environ["BELLOWS_CACHE_DIR"] = tempfile.mkdtemp(prefix="bellows-tests-")
    atexit.register(shutil.rmtree, os.environ["BELLOWS_CACHE_DIR"], ignore_errors=True)

pytest.register_assert_rewrite("tests.against_eager", "tests.support")


def pytest_collection_modifyitems(items):
    """The tests on XLA are the longest. Started last, they would leave the other workers idle."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/pjrt/"))


def pytest_collection_finish():
    """The imported libraries would add a second to each `gc.collect()` of a test."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _fresh_device():
    """An error that a test leaves unread is then that test's, whatever the order."""
    import torch

    import torch_bellows

    torch.manual_seed(0)
    torch_bellows.reset_counters()
    yield
    torch_bellows.sync(wait=True)


@pytest.fixture
def device():
    import torch_bellows

    return torch_bellows.device()
