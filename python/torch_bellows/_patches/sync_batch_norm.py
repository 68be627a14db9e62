"""`nn.SyncBatchNorm` as one graph for any number of rows, none included."""

import math
import types
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from torch_bellows._naming import device_name


class _SyncBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        eps: float,
        momentum: float,
        group: Any,
        world_size: int,
    ) -> Tensor:
        rows, channels, *spatial = input.shape
        for vector in (weight, bias, running_mean, running_var):
            if vector is not None and vector.shape != (channels,):
                raise RuntimeError(
                    f"SyncBatchNorm has {vector.numel()} features, but its input has {channels}"
                )
        mean, inverse_deviation = torch.batch_norm_stats(input, eps)
        own = torch.cat([mean, inverse_deviation, mean.new_full((1,), rows * math.prod(spatial))])
        gathered = own.new_empty(world_size, len(own))
        dist.all_gather(list(gathered), own, group)
        means, inverse_deviations, counts = gathered.split_with_sizes([channels, channels, 1], 1)
        mean, inverse_deviation = torch.batch_norm_gather_stats_with_counts(
            input, means, inverse_deviations, running_mean, running_var, momentum, eps, counts[:, 0]
        )
        ctx.save_for_backward(input, mean, inverse_deviation, weight, counts[:, 0])
        ctx.group = group
        return torch.batch_norm_elemt(input, weight, bias, mean, inverse_deviation, eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        input, mean, inverse_deviation, weight, counts = ctx.saved_tensors
        total, overlap, grad_weight, grad_bias = torch.batch_norm_backward_reduce(
            grad, input, mean, inverse_deviation, weight, *ctx.needs_input_grad[:3]
        )
        grad_input = None
        if ctx.needs_input_grad[0]:
            sums = torch.stack([total, overlap])
            dist.all_reduce(sums, group=ctx.group)
            grad_input = torch.batch_norm_backward_elemt(
                grad, input, mean, inverse_deviation, weight, sums[0], sums[1], counts
            )
        return grad_input, grad_weight, grad_bias, *[None] * 6


def for_any_count(stock: Any) -> Any:
    def apply(input: Tensor, *args: Any) -> Any:
        return (_SyncBatchNorm if input.device.type == device_name() else stock).apply(input, *args)

    return types.SimpleNamespace(apply=apply)
