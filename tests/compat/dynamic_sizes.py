"""With XLA_EXPERIMENTAL=nonzero:masked_select."""

import pytest
import torch

import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from tests.compat.programs import training_steps


def column(count):
    return (torch.arange(10) < count).to(xm.xla_device()).nonzero()


def test_a_size_prints_as_its_bound():
    met.clear_all()
    places = column(4)
    assert str(places.shape[0]) == f"{places.shape[0]}" == "<=10"
    assert str(places.t().shape) == "torch.Size([1, <=10])"
    assert met.metric_data("ExecuteTime") is None
    assert int(places.shape[0]) == len(places) == 4


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("squeeze", [torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_])
def test_squeeze_keeps_a_dynamic_dimension(mode, squeeze):
    met.clear_all()
    with mode():
        squeezed = squeeze(column(1)[None] + 5)
    assert squeezed.dim() == 1 and met.metric_data("ExecuteTime") is None
    assert squeezed.tolist() == [5]


def test_changing_counts_stop_compiling_after_the_first_step():
    steps = training_steps(xm.xla_device(), (3, 10, 1, 7, 2, 9))
    next(steps)
    compiles = met.metric_data("CompileTime")
    met.clear_counters()
    assert all(met.metric_data("CompileTime") == compiles for _ in steps)
    assert met.counter_value("MarkStep") == 5
    assert met.executed_fallback_ops() == []
