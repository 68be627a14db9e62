"""Calls at the limits of what a tensor can be, and those that must raise at once."""

import pytest
import torch

import torch_bellows
from tests.device.support import assert_as_eager


@pytest.mark.parametrize("function", [torch.neg, torch.linalg.inv], ids=["compiled", "fallback"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("shape", [(), (2, 2)], ids=str)
def test_a_result_is_not_written_to_the_cpu(function, dtype, shape, device):
    with pytest.raises(RuntimeError, match="same device"):
        function(torch.eye(2, dtype=dtype).to(device), out=torch.empty(shape, dtype=dtype))


@pytest.mark.parametrize("factory", [torch.empty, torch.ones, torch.randperm, torch.hann_window])
def test_there_is_no_second_device(factory):
    with pytest.raises(RuntimeError, match="no device bellows:1"):
        factory(3, device="bellows:1")


@pytest.mark.parametrize("device", ["cpu", "bellows"])
def test_the_first_element_of_nothing(device):
    first = torch.ops.aten._local_scalar_dense
    assert first(torch.arange(3, 6, device=device)) == 3
    with pytest.raises(RuntimeError, match="Empty tensor"):
        first(torch.empty(0, device=device))


def test_a_float_just_beyond_int64(device):
    x = torch.zeros(2, dtype=torch.int64, device=device)
    assert x.fill_(2**63 - 1).tolist() == [2**63 - 1] * 2
    assert x.fill_(-(2.0**63)).tolist() == [-(2**63)] * 2

    def outcome(x):
        try:
            return x.fill_(2.0**63).tolist()
        except RuntimeError as error:
            return str(error)

    assert outcome(x) == outcome(x.cpu())


def test_over_64_dimensions_fall_back(device):
    shape = [2] + [1] * 63 + [3]

    def program(device):
        x = torch.arange(6.0, device=device).view(shape)
        uploaded = torch.ones(shape).to(device)
        results = x + uploaded, torch.ones(shape, device=device), torch.cat([x, x]), uploaded
        return [result.flatten() * 2 for result in results]

    assert_as_eager(program)
    assert torch_bellows.counters()["fallbacks"] == 3
    with pytest.raises(RuntimeError, match="up to 64 dims"):
        torch.ones(shape, device=device).sum(0)
