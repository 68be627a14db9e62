"""The collectives of `xm`, on Gloo.

They have groups of their own, made on first use, so that a script is free to start
`torch.distributed` before, later or never.
"""

import collections
import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import torch_bellows
from torch_xla import runtime

Groups = Sequence[Sequence[int]] | None
_Step = Callable[[Tensor], Tensor]

_OPERATIONS = {
    "sum": dist.ReduceOp.SUM,
    "mul": dist.ReduceOp.PRODUCT,
    "and": dist.ReduceOp.BAND,
    "or": dist.ReduceOp.BOR,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
}


@functools.cache
def store() -> dist.Store:
    if dist.is_initialized():
        return dist.distributed_c10d._get_default_store()
    if runtime.world_size() == 1:
        return dist.HashStore()
    shared: dist.Store = next(dist.rendezvous("env://"))[0]
    return shared


def _members(groups: Groups) -> tuple[int, ...]:
    own = runtime.global_ordinal()
    for group in groups or [range(runtime.world_size())]:
        if own in group:
            return tuple(group)
    raise ValueError(f"ordinal {own} is in none of the groups {groups}")


@functools.cache
def _group(members: tuple[int, ...]) -> Any:
    own_store = dist.PrefixStore(f"torch_xla{members}", store())
    rank = members.index(runtime.global_ordinal())
    group = dist.ProcessGroup(own_store, rank, len(members))
    gloo = dist.ProcessGroupGloo(own_store, rank, len(members), dist.constants.default_pg_timeout)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    for device in (torch.device("cpu"), torch_bellows.device()):
        group._register_backend(device, dist.ProcessGroup.BackendType.GLOO, gloo)
    return group


def forget_connections() -> None:
    """For a forked process, which is no longer the world that its parent was."""
    store.cache_clear()
    _group.cache_clear()


def _flat_copies(tensors: Sequence[Tensor]) -> list[tuple[Tensor, list[Tensor]]]:
    """One buffer for each dtype, since each collective cuts the graph."""
    by_kind = collections.defaultdict(list)
    for tensor in tensors:
        by_kind[tensor.dtype, tensor.device].append(tensor)
    return [(torch.cat([x.reshape(-1) for x in own]), own) for own in by_kind.values()]


def _copy_back(flat: Tensor, tensors: list[Tensor]) -> None:
    for tensor, part in zip(tensors, flat.split([x.numel() for x in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))


@torch.no_grad()
def _reduce_in_place(kind: str, tensors: Sequence[Tensor], scale: float, groups: Groups) -> None:
    if kind not in _OPERATIONS:
        raise ValueError(f"the reduction must be one of {', '.join(_OPERATIONS)}, not {kind!r}")
    members = _members(groups)
    if len(members) == 1 and scale == 1:
        return
    for flat, own in _flat_copies(tensors):
        if len(members) > 1:
            _group(members).allreduce(flat, _OPERATIONS[kind]).wait()
        _copy_back(flat if scale == 1 else flat * scale, own)


class _Linear(torch.autograd.Function):
    """A collective whose gradient is another, its transpose. All processes must run backward."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, collective: _Step, transpose: _Step) -> Tensor:
        ctx.reversed = transpose, collective
        return collective(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Linear.apply(gradient, *ctx.reversed), None, None


def _only_for_sums(kind: str, transpose: _Step) -> _Step:
    def refuse(gradient: Tensor) -> Tensor:
        raise NotImplementedError(f"a reduction has a gradient only for a sum, not for {kind!r}")

    return transpose if kind == "sum" else refuse


def _reduced(value: Tensor, kind: str, scale: float, groups: Groups) -> Tensor:
    result = value.clone()
    _reduce_in_place(kind, [result], scale, groups)
    return result


def all_reduce(
    reduce_type: str,
    inputs: Any,
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """A tensor gives a new tensor. A list is reduced in place, and returned."""
    if isinstance(inputs, Tensor):
        reduce = functools.partial(_reduced, kind=reduce_type, scale=scale, groups=groups)
        return _Linear.apply(inputs, reduce, _only_for_sums(reduce_type, reduce))
    _reduce_in_place(reduce_type, inputs, scale, groups)
    return inputs


def _gathered(value: Tensor, members: tuple[int, ...]) -> list[Tensor]:
    if len(members) == 1:
        return [value]
    value = value.contiguous()
    parts = [torch.empty_like(value) for _ in members]
    _group(members).allgather([parts], [value]).wait()
    return parts


def _joined(value: Tensor, dim: int, groups: Groups) -> Tensor:
    return torch.cat(_gathered(value, _members(groups)), dim)


def _own_shard(value: Tensor, dim: int, groups: Groups) -> Tensor:
    members = _members(groups)
    return value.tensor_split(len(members), dim)[members.index(runtime.global_ordinal())].clone()


def _delivered(results: Any, output: Any) -> Any:
    if output is None:
        return results
    if isinstance(results, Tensor):
        return _delivered([results], [output])[0]
    if len(output) != len(results):
        raise ValueError(f"output has {len(output)} tensors, and the input has {len(results)}")
    with torch.no_grad():
        for target, result in zip(output, results, strict=True):
            target.copy_(result)
    return output


def all_gather(
    value: Any,
    dim: int = 0,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    """The gradient of this process's part is the sum of all processes' gradients for it."""
    if not isinstance(value, Tensor):
        return _delivered([all_gather(part, dim, groups) for part in value], output)
    result = _Linear.apply(
        torch.atleast_1d(value),
        lambda x: _joined(x, dim, groups),
        lambda x: _own_shard(_reduced(x, "sum", 1, groups), dim, groups),
    )
    return _delivered(result, output)


def _check_split(value: Tensor, dim: int, name: str, count: int, groups: Groups) -> None:
    size = len(_members(groups))
    if count != size or value.shape[dim] % count:
        raise ValueError(
            f"{name} must be the group's size, {size}, and divide the size of dimension {dim}, "
            f"{value.shape[dim]}; it is {count}"
        )


def reduce_scatter(
    reduce_type: str,
    input: Any,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    """A list is reduced in one piece, and has no gradient."""
    for part in [input] if isinstance(input, Tensor) else input:
        _check_split(part, scatter_dim, "shard_count", shard_count, groups)
    if isinstance(input, Tensor):
        result = _Linear.apply(
            input,
            lambda x: _own_shard(_reduced(x, reduce_type, scale, groups), scatter_dim, groups),
            _only_for_sums(reduce_type, lambda x: _joined(x, scatter_dim, groups) * scale),
        )
        return _delivered(result, output)
    totals = [x.detach().clone() for x in input]
    _reduce_in_place(reduce_type, totals, scale, groups)
    return _delivered([_own_shard(x, scatter_dim, groups) for x in totals], output)


def _exchanged(
    rows: Tensor, members: tuple[int, ...], sent: list[int], received: list[int]
) -> Tensor:
    """The lists say how many of the rows go to each member, and how many come from each."""
    if len(members) == 1:
        return rows.clone()
    result = rows.new_empty(sum(received), *rows.shape[1:])
    _group(members).alltoall_base(result, rows.contiguous(), received, sent).wait()
    return result


def all_to_all(
    value: Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """Sends one block to each process of the group, and joins the blocks that come from them."""
    _check_split(value, split_dimension, "split_count", split_count, groups)
    one_each = [1] * split_count

    def exchange(x: Tensor, split: int, concat: int) -> Tensor:
        blocks = torch.stack(x.tensor_split(split_count, split))
        return torch.cat(_exchanged(blocks, _members(groups), one_each, one_each).unbind(), concat)

    return _Linear.apply(
        value,
        lambda x: exchange(x, split_dimension, concat_dimension),
        lambda x: exchange(x, concat_dimension, split_dimension),
    )


def _permuted(value: Tensor, pairs: set[tuple[int, int]]) -> Tensor:
    members, own = _members(None), runtime.global_ordinal()
    sent = [int((own, other) in pairs) for other in members]
    received = [int((other, own) in pairs) for other in members]
    rows = _exchanged(value[None][: sum(sent)], members, sent, received)
    return rows[0].clone() if any(received) else torch.zeros_like(value)


def collective_permute(value: Tensor, pairs: Sequence[Sequence[int]]) -> Any:
    """Each pair is a sender and a receiver. A process that receives nothing gets zeros."""
    forth = {(source, target) for source, target in pairs}
    for ordinals in zip(*pairs, strict=True):
        if len(set(ordinals) & set(_members(None))) != len(pairs):
            raise ValueError(
                f"each ordinal must be below {runtime.world_size()}, and may send once and receive "
                f"once; the pairs are {pairs}"
            )
    back = {(target, source) for source, target in forth}
    return _Linear.apply(value, lambda x: _permuted(x, forth), lambda x: _permuted(x, back))


@torch.no_grad()
def collective_broadcast(
    tensors: Sequence[Tensor], root_ordinal: int = 0, groups: Groups = None, pin_layout: bool = True
) -> None:
    """A group that lacks the root gets zeros, as in PyTorch/XLA."""
    if root_ordinal not in _members(None):
        raise ValueError(f"root_ordinal must be below {runtime.world_size()}, not {root_ordinal}")
    members = _members(groups)
    if root_ordinal not in members:
        for tensor in tensors:
            tensor.zero_()
    elif len(members) > 1:
        for flat, own in _flat_copies(tensors):
            _group(members).broadcast(flat, members.index(root_ordinal)).wait()
            _copy_back(flat, own)


def all_gather_bucketized(
    input_list: Sequence[Tensor],
    dim: int = 0,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = False,
    bucket_cap_mb: int = 160,
) -> Any:
    """Buckets help XLA's scheduler. Gloo needs none, here or in the next two."""
    return all_gather(input_list, dim, groups, output)


def reduce_scatter_bucketized(
    reduce_type: str,
    input_list: Sequence[Tensor],
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Any = None,
    pin_layout: bool = False,
    bucket_cap_mb: int = 160,
) -> Any:
    return reduce_scatter(reduce_type, input_list, scale, scatter_dim, shard_count, groups, output)


def all_reduce_bucketized_gradients(
    gradients: Sequence[Tensor],
    scale: float,
    groups: Groups,
    pin_layout: bool,
    bucket_cap_mb: int = 0,
) -> None:
    all_reduce("sum", gradients, scale, groups)


def gather_objects(value: Any, ordinals: Sequence[int] = ()) -> list[Any]:
    members = _members([ordinals] if ordinals else None)
    if len(members) == 1:
        return [value]
    data = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
    lengths = [int(length) for length in _gathered(torch.tensor([len(data)]), members)]
    parts = _gathered(torch.nn.functional.pad(data, (0, max(lengths) - len(data))), members)
    # Unpickling stops where the padding starts.
    return [pickle.loads(bytes(part.tolist())) for part in parts]
