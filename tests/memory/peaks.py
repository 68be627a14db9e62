"""The peak memory of a program on the device, and in eager PyTorch."""

import gc
import weakref

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import torch_bellows

MIB = 2**20

# The limit that docs/memory.md states.
EAGER_MULTIPLE = 2
SPARE_BYTES = 24 * MIB


class PeakMemory:
    """The most that the device held within the block, beyond what it held before."""

    def __enter__(self):
        gc.collect()
        torch_bellows.sync(wait=True)
        torch.accelerator.reset_peak_memory_stats()
        self._before = torch.accelerator.memory_allocated()
        return self

    def __exit__(self, *error):
        self.bytes = torch.accelerator.max_memory_allocated() - self._before


class EagerPeakMemory(TorchDispatchMode):
    """The same for the storages that operators make on the CPU."""

    def __init__(self):
        super().__init__()
        self.bytes = self._live = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        given = _storages_in((args, kwargs))
        for address, storage in _storages_in(result).items():
            if address not in given:
                self._count(storage.nbytes())
                weakref.finalize(storage, self._count, -storage.nbytes())
        return result

    def _count(self, change):
        self._live += change
        self.bytes = max(self.bytes, self._live)


def _storages_in(tree):
    tensors = (leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor))
    return {each.untyped_storage().data_ptr(): each.untyped_storage() for each in tensors}


def assert_within_eager_memory(make_loop, assert_same):
    """`make_loop(device)` sets a loop up, and returns the function that runs it."""
    eager_loop, loop = make_loop("cpu"), make_loop("bellows")
    with EagerPeakMemory() as eager:
        expected = eager_loop()
    with PeakMemory() as peak:
        actual = loop()
        torch_bellows.sync(wait=True)
    assert_same(actual, expected)
    assert torch_bellows.counters()["fallbacks"] == 0
    assert peak.bytes <= EAGER_MULTIPLE * eager.bytes + SPARE_BYTES, (
        f"{peak.bytes / MIB:.0f} MiB, where eager takes {eager.bytes / MIB:.0f}"
    )
