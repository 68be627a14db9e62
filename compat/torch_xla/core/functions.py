"""`xf`: collectives for a loss that every process computes alike.

Each process then has the whole gradient of the result, so backward needs no collective.
"""

from typing import Any

import torch
from torch import Tensor

import torch_xla.core.xla_model as xm
from torch_xla import runtime


class AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, reduce_type: str, scale: float, groups: Any) -> Tensor:
        reduced: Tensor = xm.all_reduce(reduce_type, value, groups=groups)
        ctx.reduce_type, ctx.scale = reduce_type, scale
        if reduce_type != xm.REDUCE_SUM:
            ctx.save_for_backward(value, reduced)
        return reduced if scale == 1 else reduced * scale

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient * ctx.scale
        if ctx.reduce_type == xm.REDUCE_MUL:
            value, reduced = ctx.saved_tensors
            gradient = torch.where(value == 0, 0, gradient * reduced / value)
        elif ctx.reduce_type != xm.REDUCE_SUM:
            value, reduced = ctx.saved_tensors
            gradient = torch.where(value == reduced, gradient, 0)
        return gradient, None, None, None


class AllGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, dim: int) -> Tensor:
        ctx.dim, ctx.shape = dim, value.shape
        gathered: Tensor = xm.all_gather(value, dim)
        return gathered

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        parts = gradient.tensor_split(runtime.world_size(), ctx.dim)
        return parts[runtime.global_ordinal()].reshape(ctx.shape), None


def all_reduce(reduce_type: str, value: Tensor, scale: float = 1.0, groups: Any = None) -> Any:
    return AllReduce.apply(value, reduce_type, scale, groups)


def all_gather(value: Tensor, dim: int = 0) -> Any:
    return AllGather.apply(value, dim)


def distributed_mm(w: Tensor, x: Tensor, split: int = 1) -> Tensor:
    """The product of a weight whose columns are dealt out to the processes with one's own `x`.

    The columns of `x` are gathered in `split` parts, which bounds the memory.
    """
    rank, count = runtime.global_ordinal(), runtime.world_size()
    if x.shape[0] != w.shape[1] * count or x.shape[1] % split:
        raise ValueError(
            f"x must have {w.shape[1] * count} rows and a multiple of {split} columns, "
            f"and is {list(x.shape)}"
        )
    products = []
    for columns in x.chunk(split, 1):
        own_rows = all_gather(columns, 1).chunk(count)[rank]
        products.append(all_reduce(xm.REDUCE_SUM, w @ own_rows).chunk(count, 1)[rank])
    return torch.cat(products, 1)


class SyncBatchNorm(torch.nn.Module):
    """Batch norm over the equal batches of all processes. The running variance is biased."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.weight = torch.nn.Parameter(torch.ones(num_features))
        self.bias = torch.nn.Parameter(torch.zeros(num_features))
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features))

    def forward(self, batch: Tensor) -> Tensor:
        if batch.dim() < 2 or batch.shape[1] != self.num_features:
            raise ValueError(f"expected [batch, {self.num_features}, ...], got {list(batch.shape)}")
        channels_last = batch.movedim(1, -1)
        mean, variance = self.running_mean, self.running_var
        if self.training:
            rows = channels_last.flatten(end_dim=-2)
            mean = _mean_of_all_rows(rows)
            variance = _mean_of_all_rows((rows - mean).square())
            with torch.no_grad():
                self.running_mean.lerp_(mean.to(self.running_mean.dtype), self.momentum)
                self.running_var.lerp_(variance.to(self.running_var.dtype), self.momentum)
        normalized = (channels_last - mean) * torch.rsqrt(variance + self.eps)
        return (normalized * self.weight + self.bias).movedim(-1, 1).to(batch.dtype)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}"


def _mean_of_all_rows(rows: Tensor) -> Tensor:
    # Here each process has a loss of its own, so the gradient is summed too, as xm's is.
    total: Tensor = xm.all_reduce(xm.REDUCE_SUM, rows.mean(0))
    return total / runtime.world_size()
