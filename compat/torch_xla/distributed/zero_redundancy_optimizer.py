"""ZeRO-1: each rank keeps the optimizer's state for only some rows of each parameter."""

import collections
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torch_xla import _collectives, runtime

# The stages of a reduction. Each has a "sharding_group", its "group_size" and a "scale_factor".
Scheme = Sequence[dict[str, Any]]
Pair = tuple[Tensor, Tensor]

# Each collective cuts the graph, so tensors share one even if no bucket is asked for.
_DEFAULT_BUCKET_MB = 32


class ZeroRedundancyOptimizer(torch.optim.Optimizer):
    """Runs `optimizer_class(shards, **defaults)` on this rank's rows, in `optimizer_dtype`.

    `step()` averages the ranks' gradients, clips them, updates the shards and gathers them into
    the parameters. So call it directly, and not through `xm.optimizer_step`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        optimizer_class: Callable[..., torch.optim.Optimizer],
        optimizer_dtype: torch.dtype | None = None,
        grad_clipping: bool = True,
        max_norm: float | None = None,
        pin_layout: bool = True,
        sharding_groups: _collectives.Groups = None,
        grad_norm_groups: _collectives.Groups = None,
        lazy_init: bool = False,
        bucket_cap_mb_all_gather: int = 0,
        bucket_cap_mb_reduce_scatter: int = 0,
        use_grad_acc_hook: bool = False,
        save_master_weights: bool = False,
        higher_cc_precision: bool = False,
        **defaults: Any,
    ) -> None:
        self.inited = False
        super().__init__(params, defaults)
        self.global_world_size, self.global_rank = runtime.world_size(), runtime.global_ordinal()
        self.optimizer_class = optimizer_class
        self.optimizer_dtype = optimizer_dtype or torch.float32
        self.grad_clipping = grad_clipping
        self.max_norm = 1.0 if max_norm is None else max_norm
        self.pin_layout = pin_layout
        self.bucket_cap_mb_all_gather = bucket_cap_mb_all_gather
        self.bucket_cap_mb_reduce_scatter = bucket_cap_mb_reduce_scatter
        self.use_grad_acc_hook = use_grad_acc_hook
        self.save_master_weights = save_master_weights
        self.higher_cc_precision = higher_cc_precision
        self.grad_norm: Tensor | None = None
        self._sharding_groups = sharding_groups or [list(range(self.global_world_size))]
        self._grad_norm_groups = grad_norm_groups
        self._options = dict(defaults)
        self._hooks: list[Any] = []
        if not lazy_init:
            self.init_zero()

    @property
    def sharding_groups(self) -> Sequence[Sequence[int]]:
        return self._sharding_groups

    @sharding_groups.setter
    def sharding_groups(self, groups: Sequence[Sequence[int]]) -> None:
        if self.inited:
            raise RuntimeError("Pass lazy_init=True, and set sharding_groups before init_zero().")
        self._sharding_groups = groups

    def init_zero(self) -> None:
        """Takes the shards from the parameters as they are now, and starts their optimizer."""
        members = _collectives._members(self.sharding_groups)
        self.local_world_size, self.local_rank = len(members), members.index(self.global_rank)
        self.remove_hooks()
        groups = [self._sharded_group(group) for group in self.param_groups]
        self.base_optimizer = self.optimizer_class(groups, **self._options)
        _copy_options(self.base_optimizer.param_groups, self.param_groups)
        self.inited = True

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self.inited:
            self.base_optimizer.add_param_group(self._sharded_group(self.param_groups[-1]))
            _copy_options(self.base_optimizer.param_groups[-1:], self.param_groups[-1:])

    def remove_hooks(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        """Other keywords than `sharding_scheme` go to the inner optimizer's step."""
        scheme = self._scheme(kwargs.pop("sharding_scheme", None))
        with torch.enable_grad():
            loss = None if closure is None else closure()
        _copy_options(self.param_groups, self.base_optimizer.param_groups)
        pairs = self._pairs_with_gradients()
        self._scatter_gradients(pairs, scheme)
        if self.grad_clipping:
            self._clip([shard.grad for _, shard in pairs if shard.grad is not None])
        self.base_optimizer.step(**kwargs)
        self.base_optimizer.zero_grad()
        self._gather(pairs, scheme)
        _copy_options(self.base_optimizer.param_groups, self.param_groups)
        return loss

    def allgather_weights_and_update_full_parameter(
        self, sharding_scheme: Scheme | None = None
    ) -> None:
        self._gather(self._pairs_with_gradients(), self._scheme(sharding_scheme))

    def zero_grad(self, set_to_none: bool = False) -> None:
        super().zero_grad(set_to_none)
        for parameter in _parameters_of(self) if self.use_grad_acc_hook else []:
            if (total := self._gradient(parameter)) is not None:
                total.zero_()

    def get_shape_info(self) -> dict[int, torch.Size]:
        return {index: parameter.shape for index, parameter in enumerate(_parameters_of(self))}

    def state_dict(self) -> dict[str, Any]:
        """This rank's part."""
        shards = [shard.detach() for _, shard in self._pairs()]
        state = super().state_dict()
        state["base_state"] = self.base_optimizer.state_dict()["state"]
        state["shape_info"] = self.get_shape_info()
        if self.save_master_weights:
            state["sharded_master_weights"] = dict(enumerate(shards))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the model first, unless the state has master weights. Every rank must call it."""
        if "base_state" not in state_dict:
            raise ValueError("This is not the state_dict() of a ZeroRedundancyOptimizer")
        groups = state_dict["param_groups"]
        super().load_state_dict({"state": state_dict["state"], "param_groups": groups})
        self.init_zero()
        indices = [index for group in groups for index in group["params"]]
        inner = copy.deepcopy(state_dict["base_state"])
        self.base_optimizer.load_state_dict({"state": inner, "param_groups": groups})
        if "sharded_master_weights" in state_dict:
            for index, (_, shard) in zip(indices, self._pairs(), strict=True):
                shard.detach().copy_(state_dict["sharded_master_weights"][index])
            self._gather(self._pairs(), self._scheme(None))

    def _pairs(self) -> list[Pair]:
        """Each parameter with its shard."""
        self._require_init()
        return list(zip(_parameters_of(self), _parameters_of(self.base_optimizer), strict=True))

    def _pairs_with_gradients(self) -> list[Pair]:
        return [pair for pair in self._pairs() if self._gradient(pair[0]) is not None]

    def _require_init(self) -> None:
        if not self.inited:
            raise RuntimeError("With lazy_init=True, call init_zero() first.")

    def _scheme(self, given: Scheme | None) -> Scheme:
        self._require_init()
        groups, size = self.sharding_groups, self.local_world_size
        return given or [{"sharding_group": groups, "group_size": size, "scale_factor": 1.0}]

    def _gradient(self, parameter: Tensor) -> Any:
        return getattr(parameter, "main_grad", None) if self.use_grad_acc_hook else parameter.grad

    def _accumulate(self, parameter: Any) -> None:
        if self._gradient(parameter) is None:
            parameter.main_grad = torch.zeros_like(parameter, dtype=self.optimizer_dtype)
        parameter.main_grad += parameter.grad.detach()
        parameter.grad = None

    def _by_rank(self, whole: Tensor) -> Tensor:
        """Pads the first dimension with zeros, and splits it into one block for each rank."""
        whole, ranks = torch.atleast_1d(whole), self.local_world_size
        if missing := -len(whole) % ranks:
            whole = torch.cat([whole, whole.new_zeros(missing, *whole.shape[1:])])
        return whole.reshape(ranks, len(whole) // ranks, *whole.shape[1:])

    def _sharded_group(self, group: dict[str, Any]) -> dict[str, Any]:
        shards = []
        for parameter in group["params"]:
            block = self._by_rank(parameter.detach())[self.local_rank]
            own = block.to(self.optimizer_dtype, copy=True)
            shards.append(nn.Parameter(own, parameter.requires_grad))
            if self.use_grad_acc_hook and parameter.requires_grad:
                self._hooks.append(parameter.register_post_accumulate_grad_hook(self._accumulate))
        return group | {"params": shards}

    def _buckets(self, pairs: list[Pair], megabytes: int) -> Iterator[list[Pair]]:
        # One rank alone sends nothing, and has no use for the copy into a bucket.
        limit = (megabytes or _DEFAULT_BUCKET_MB) * 2**20 if self.local_world_size > 1 else 0
        by_dtype = collections.defaultdict(list)
        for pair in pairs:
            by_dtype[pair[0].dtype].append(pair)
        for alike in by_dtype.values():
            bucket: list[Pair] = []
            used = 0
            for pair in alike:
                if bucket and used + pair[0].nbytes > limit:
                    yield bucket
                    bucket, used = [], 0
                bucket.append(pair)
                used += pair[0].nbytes
            yield bucket

    def _scatter_gradients(self, pairs: list[Pair], scheme: Scheme) -> None:
        for bucket in self._buckets(pairs, self.bucket_cap_mb_reduce_scatter):
            blocks = [self._by_rank(self._gradient(whole)).flatten(1) for whole, _ in bucket]
            rows = torch.cat(blocks, 1)
            if self.higher_cc_precision:
                rows = rows.to(self.optimizer_dtype)
            for stage in scheme:
                size, groups = stage["group_size"], stage["sharding_group"]
                scale = stage["scale_factor"] / size
                rows = _collectives.reduce_scatter("sum", rows, scale, 0, size, groups)
            for (_, shard), part in zip(bucket, _split(rows, bucket), strict=True):
                shard.grad = part.reshape(shard.shape).to(self.optimizer_dtype)

    def _clip(self, gradients: list[Tensor]) -> None:
        squares = nn.utils.get_total_norm(gradients).square()
        squares = _collectives.all_reduce("sum", squares, groups=self.sharding_groups)
        if self._grad_norm_groups is not None:
            squares = _collectives.all_reduce("sum", squares, groups=self._grad_norm_groups)
        self.grad_norm = norm = squares.sqrt()
        factor = (self.max_norm / (norm + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)

    @torch.no_grad()
    def _gather(self, pairs: list[Pair], scheme: Scheme) -> None:
        for bucket in self._buckets(pairs, self.bucket_cap_mb_all_gather):
            rows = torch.cat([shard.to(whole.dtype).flatten() for whole, shard in bucket])[None]
            for stage in reversed(scheme):
                rows = _collectives.all_gather(rows, 0, stage["sharding_group"])
            for (whole, _), part in zip(bucket, _split(rows, bucket), strict=True):
                whole.copy_(part.flatten()[: whole.numel()].view(whole.shape))


def _split(rows: Tensor, bucket: list[Pair]) -> Sequence[Tensor]:
    return rows.split_with_sizes([shard.numel() for _, shard in bucket], 1)


def _parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _copy_options(sources: list[dict[str, Any]], targets: list[dict[str, Any]]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.update({name: value for name, value in source.items() if name != "params"})
