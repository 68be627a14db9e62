"""With XLA_EXPERIMENTAL=nonzero:masked_select."""

import pytest
import torch

import torch_xla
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


def test_a_size_reaches_a_tensor_and_the_graphs_text_without_running():
    met.clear_all()
    size = torch_xla._XLAC._get_xla_tensor_dimension_size(column(4), 0)
    assert "[<=10,1]" in torch_xla._XLAC._get_xla_tensors_text([column(4)])
    assert met.metric_data("ExecuteTime") is None and size.item() == 4


def test_arithmetic_on_sizes_is_counted():
    count = column(4).shape[0]
    met.clear_all()
    results = count - 1, 9 - count, count >= 5, torch.sym_max(count, 6)
    counters = {name: met.counter_value(name) for name in met.counter_names()}
    assert counters == {"xla::size_sub": 2, "xla::size_ge": 1, "xla::size_sym_max": 1}
    assert [*map(int, results)] == [3, 5, 0, 6]


def test_a_view_raises_at_its_line_and_computes_a_count_only_if_it_must():
    places = column(4)
    met.clear_all()
    assert places.view(1, places.shape[0]).view(-1).dim() == 1
    assert met.metric_data("ExecuteTime") is None
    with torch_xla.compile(full_graph=True):
        column(4).view(column(4).shape)
    assert met.counter_value("ForcedSize") is None
    assert column(4).view(2, 2).tolist() == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match=r"shape '\[5, 1\]' is invalid for input of size 4"):
        places.view(column(5).shape)


def test_changing_counts_stop_compiling_after_the_first_step():
    steps = training_steps(xm.xla_device(), (3, 10, 1, 7, 2, 9))
    next(steps)
    compiles = met.metric_data("CompileTime")
    met.clear_counters()
    assert all(met.metric_data("CompileTime") == compiles for _ in steps)
    assert met.counter_value("MarkStep") == 5
    assert met.executed_fallback_ops() == []
