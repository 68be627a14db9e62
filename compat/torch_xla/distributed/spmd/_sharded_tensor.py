"""A tensor that can show what each device holds of it."""

import copy
import dataclasses
import enum
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import torch

from torch_bellows import _C
from torch_xla import _spmd_mode, _tiling, runtime
from torch_xla._tiling import Tiling


class ShardingType(enum.IntEnum):
    REPLICATED = 0
    MAXIMAL = 1
    TUPLE = 2
    TILED = 3
    MANUAL = 4
    PARTIAL = 5
    UNKNOWN = 6


@dataclasses.dataclass
class XLAShard:
    """A copy, on the CPU, of what one device holds."""

    data: torch.Tensor
    """With the padding that evens out the tiles."""
    indices: list[slice] | EllipsisType
    """Its place in the whole tensor."""
    shard_device: str
    replica_id: int
    """Its place among the devices that hold the same tile."""

    def _without_padding(self) -> Any:
        if isinstance(self.indices, EllipsisType):
            return ...
        return tuple(slice(index.stop - index.start) for index in self.indices)

    @property
    def unpadded_data(self) -> torch.Tensor:
        return self.data[self._without_padding()]

    @unpadded_data.setter
    def unpadded_data(self, values: torch.Tensor) -> None:
        self.data[self._without_padding()] = values


class XLAShardedTensor(torch.Tensor):
    """An alias of `global_tensor`. Operators on it give plain tensors, and pass gradients on."""

    global_tensor: torch.Tensor
    mesh_shape: Sequence[int] | None
    partition_spec: Any
    # A part of a storage keeps no mark, so its wrapper remembers.
    marked_tiling: Tiling | None = None

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, elem: torch.Tensor, mesh_shape: Sequence[int] | None = None, partition_spec: Any = None
    ) -> "XLAShardedTensor":
        wrapper = elem.as_subclass(cls)
        wrapper.global_tensor = unwrap_sharded_tensor(elem)
        wrapper.mesh_shape, wrapper.partition_spec = mesh_shape, partition_spec
        return wrapper

    def __repr__(self) -> str:  # type: ignore[override]
        return f"XLAShardedTensor({self.global_tensor})"

    def detach(self) -> "XLAShardedTensor":
        """`nn.Parameter` takes only a subclass that keeps its type here."""
        return XLAShardedTensor(self.global_tensor.detach(), self.mesh_shape, self.partition_spec)

    def _plain(self) -> torch.Tensor:
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(self.global_tensor.detach(), self.requires_grad)
        return self.global_tensor

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Saved as the plain tensor, so that the file opens without this package."""
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self._plain(), memo)

    def _tiling(self) -> Tiling | None:
        return _tiling.tiling_of(self.global_tensor) or self.marked_tiling

    @property
    def sharding_spec(self) -> str:
        return str(self._tiling() or "")

    @property
    def sharding_type(self) -> ShardingType:
        tiling = self._tiling()
        if tiling is None or tiling.is_replicated:
            return ShardingType.REPLICATED
        return ShardingType.PARTIAL if tiling.copies > 1 else ShardingType.TILED

    @property
    def local_shards(self) -> list[XLAShard]:
        """Computes the tensor, and copies each device's buffer."""
        tensor = self.global_tensor.detach()
        hardware = runtime.device_type()
        if not _spmd_mode.has_several_devices():
            return [XLAShard(tensor.cpu(), ..., f"{hardware}:0", 0)]
        # The core shows the buffers of a whole storage, in the order of its memory.
        tiling = self._tiling()
        whole = tensor.clone(memory_format=torch.contiguous_format)
        if tiling and tiling != _tiling.tiling_of(whole):
            _tiling.apply_tiling(whole, tiling)
        held = _C.read_shards(_tiling.as_real(whole))
        tiling = _tiling.tiling_of(whole) or _tiling.replicated()
        lengths = [int(length) for length in tensor.shape]
        shards = []
        for device, (data, starts) in enumerate(held):
            data = torch.view_as_complex(data) if tensor.is_complex() else data
            indices = [
                slice(min(start, length), min(start + extent, length), 1)
                for start, extent, length in zip(starts, data.shape, lengths, strict=False)
            ]
            name, replica = f"{hardware}:{device}", tiling.devices.index(device) % tiling.copies
            if tiling.is_replicated:
                shards.append(XLAShard(data[tuple(indices)], ..., name, replica))
            else:
                shards.append(XLAShard(data, indices, name, replica))
        return shards

    def load_local_shards_(self, shards: Sequence[XLAShard]) -> None:
        """Overwrites the tensor from shards such as `local_shards` gives."""
        values = torch.empty(tuple(map(int, self.shape)), dtype=self.dtype)
        is_given = torch.zeros_like(values, dtype=torch.bool)
        for shard in shards:
            place = ... if isinstance(shard.indices, EllipsisType) else tuple(shard.indices)
            values[place], is_given[place] = shard.unpadded_data, True
        if not is_given.all():
            raise ValueError(f"These {len(shards)} shards do not cover the whole tensor.")
        self.global_tensor.detach().copy_(values)


def unwrap_sharded_tensor(t: torch.Tensor) -> torch.Tensor:
    return t.global_tensor if isinstance(t, XLAShardedTensor) else t


def wrap_as_sharded_tensor(
    t: torch.Tensor, mesh_shape: Sequence[int] | None = None, partition_spec: Any = None
) -> XLAShardedTensor:
    return XLAShardedTensor(t, mesh_shape, partition_spec)


def wrap_if_sharded(x: Any) -> Any:
    is_plain = isinstance(x, torch.Tensor) and not isinstance(x, XLAShardedTensor)
    is_candidate = is_plain and x.device.type != "cpu" and x.layout == torch.strided
    return XLAShardedTensor(x) if is_candidate and _tiling.tiling_of(x) else x
