"""Operators that sharded training calls between its collectives."""

import pytest
import torch

import torch_bellows
from tests.compare import assert_same
from tests.support import seeded_randn


def test_statistics_of_equal_parts_are_those_of_the_whole(device):
    x = seeded_randn(0, 6, 3, 4) * 3 + 5
    parts = [torch.batch_norm_stats(part, 1e-5) for part in x.to(device).chunk(3)]
    means, inverse_deviations = map(torch.stack, zip(*parts, strict=True))
    running, expected_running = ([torch.ones(3, device=d) for _ in "mv"] for d in (device, "cpu"))
    actual = torch.batch_norm_gather_stats(
        x.to(device), means, inverse_deviations, *running, 0.1, 1e-5, 8
    )
    expected = torch.native_batch_norm(x, None, None, *expected_running, True, 0.1, 1e-5)[1:]
    assert_same((actual, running), (expected, expected_running))
    assert torch_bellows.counters()["fallbacks"] == 0


def test_cat_casts_to_its_out_tensor(device):
    def joined(device, dtype):
        parts = seeded_randn(0, 5, 3).bfloat16().to(device).split(2)
        return torch.cat(parts, out=torch.empty(5, 3, dtype=dtype, device=device))

    for dtype in (torch.float32, torch.float16):
        assert_same(joined(device, dtype), joined("cpu", dtype))
    assert torch_bellows.counters()["fallbacks"] == 0
    assert_same(joined(device, torch.complex64), joined("cpu", torch.complex64))
    with pytest.raises(TypeError, match="can't be cast"):
        joined(device, torch.int64)


def test_weights_that_are_freed_after_their_use_leave_memory(device):
    weights = [torch.full((1024, 1024), 2**-10).to(device) + 0 for _ in range(8)]
    x = torch.ones(1024).to(device)
    torch_bellows.sync()
    before = torch.accelerator.memory_allocated()
    for weight in weights:
        x = weight @ x
        weight.untyped_storage().resize_(0)
    assert before - torch.accelerator.memory_allocated() > 4 * weights[0].nbytes
    assert_same(x, torch.ones(1024))
