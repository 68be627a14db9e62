"""The few names of PyTorch/XLA's native module that libraries and scripts reach for."""

from collections.abc import Sequence

import torch

import torch_bellows
from torch_xla._statistics import statistics
from torch_xla._tiling import tiling_of


def _xla_get_tensor_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share a storage, which is how Transformers finds tied weights."""
    return tensor.untyped_storage().data_ptr()


def _get_xla_tensor_dimension_size(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    """A size as a tensor on the device. One that depends on data is not computed."""
    return tensor.new_full((), tensor.size(dim), dtype=torch.int64)


def _get_xla_sharding_spec(tensor: torch.Tensor) -> str:
    """Empty unless the tensor was marked, or XLA has cut it into tiles."""
    return str(tiling_of(tensor) or "")


def _xla_metrics_report() -> str:
    return statistics.report(None, None)


def _get_xla_tensors_text(tensors: Sequence[torch.Tensor]) -> str:
    """The graph names a count by the line that computes it, so its bound is added."""
    dynamic = (x for x in tensors if any(isinstance(size, torch.SymInt) for size in x.shape))
    bounds = "".join(f"// returns {torch_bellows.bounded_shape(x)}\n" for x in dynamic)
    return bounds + torch_bellows.graph_text(*tensors)


def _get_xla_tensors_hlo(tensors: Sequence[torch.Tensor]) -> str:
    return torch_bellows.stablehlo(*tensors)
