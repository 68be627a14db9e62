"""The devices of the process, arranged along named axes."""

import ast
import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from torch_xla import runtime
from torch_xla._tiling import Tiling

Axis = int | str
PartitionSpec = Sequence[Axis | Sequence[Axis] | None]
"""For each dimension of a tensor, the axes of the mesh that it is cut along."""


class ShardingError(ValueError, AssertionError):
    """PyTorch/XLA raises either, so scripts catch either."""


class Mesh:
    """All devices, as an array of `mesh_shape` that `device_ids` fill in row-major order."""

    def __init__(
        self,
        device_ids: npt.ArrayLike,
        mesh_shape: Sequence[int],
        axis_names: Sequence[str] | None = None,
    ) -> None:
        self.device_ids = np.asarray(device_ids).reshape(-1)
        self.mesh_shape = tuple(mesh_shape)
        self.axis_names = None if axis_names is None else tuple(axis_names)
        self._check_devices()
        names = self.axis_names
        if names is not None and not len(set(names)) == len(names) == len(self.mesh_shape):
            raise ShardingError(
                f"A mesh of shape {self.mesh_shape} needs one name for each axis, and no two "
                f"alike, but it was given {names}."
            )

    def _check_devices(self) -> None:
        ids, count = self.device_ids.tolist(), runtime.global_runtime_device_count()
        if len(ids) != count:
            raise ShardingError(
                f"A mesh must have all devices of the process. It was given {len(ids)}, and there "
                f"{'is' if count == 1 else 'are'} {count}. On a CPU, CPU_NUM_DEVICES sets how many."
            )
        if self.device_ids.dtype.kind not in "iu" or sorted(ids) != list(range(count)):
            raise ShardingError(
                f"A mesh must have each device from 0 to {count - 1} once, but it was given {ids}."
            )
        if self.size() != count or min(self.mesh_shape, default=0) < 1:
            raise ShardingError(f"A mesh of shape {self.mesh_shape} does not fit {count} devices.")

    def size(self) -> int:
        return int(math.prod(self.mesh_shape))

    def shape(self) -> OrderedDict[Axis, int]:
        axes: Sequence[Axis] = self.axis_names or range(len(self.mesh_shape))
        return OrderedDict(zip(axes, self.mesh_shape, strict=True))

    def get_logical_mesh(self) -> npt.NDArray[Any]:
        return self.device_ids.reshape(self.mesh_shape)

    def get_axis_name_idx(self, name: str) -> int | None:
        return self.axis_names.index(name) if self.axis_names and name in self.axis_names else None

    def __str__(self) -> str:
        shape = tuple(map(int, self.mesh_shape))
        ids, names = self.device_ids.tolist(), self.axis_names
        return str({"device_ids": ids, "mesh_shape": shape, "axis_names": names})

    @classmethod
    def from_str(cls, mesh_str: str) -> "Mesh | None":
        """The inverse of `str`. Nothing if the text is no mesh."""
        try:
            return cls(**ast.literal_eval(mesh_str))
        except (ValueError, SyntaxError, TypeError):
            return None


class HybridMesh(Mesh):
    """One process has one slice, so its devices keep their order."""

    def __init__(
        self,
        *,
        ici_mesh_shape: Sequence[int],
        dcn_mesh_shape: Sequence[int] | None = None,
        axis_names: Sequence[str] | None = None,
    ) -> None:
        self.ici_mesh_shape = tuple(ici_mesh_shape)
        self.dcn_mesh_shape = tuple(dcn_mesh_shape or [1] * len(ici_mesh_shape))
        if math.prod(self.dcn_mesh_shape) != 1:
            raise ShardingError(
                f"dcn_mesh_shape={self.dcn_mesh_shape} spans several slices, but a mesh lies "
                "within one process."
            )
        super().__init__(range(runtime.global_runtime_device_count()), ici_mesh_shape, axis_names)


def tiling_for(mesh: Mesh, partition_spec: PartitionSpec) -> Tiling:
    groups = [[_axis_index(mesh, axis) for axis in _axes_in(entry)] for entry in partition_spec]
    used = [axis for group in groups for axis in group]
    if len(set(used)) != len(used):
        raise ShardingError(f"The partition spec {partition_spec} names an axis of the mesh twice.")
    # Devices that differ only along the other axes hold copies of one tile.
    others = [axis for axis in range(len(mesh.mesh_shape)) if axis not in used]
    return Tiling(
        [int(math.prod(mesh.mesh_shape[axis] for axis in group)) for group in groups],
        mesh.get_logical_mesh().transpose(used + others).reshape(-1).tolist(),
    )


def _axes_in(entry: Any) -> Sequence[Any]:
    return () if entry is None else entry if isinstance(entry, tuple | list) else (entry,)


def _axis_index(mesh: Mesh, axis: Any) -> int:
    index = mesh.get_axis_name_idx(axis) if isinstance(axis, str) else axis
    if not isinstance(index, int | np.integer) or not 0 <= index < len(mesh.mesh_shape):
        raise ShardingError(f"The mesh has no axis {axis!r}. It has {list(mesh.shape())}.")
    return int(index)


_global_mesh: Mesh | None = None


def set_global_mesh(mesh: Mesh | None) -> None:
    global _global_mesh
    _global_mesh = mesh


def get_global_mesh() -> Mesh | None:
    return _global_mesh


def get_1d_mesh(axis_name: str | None = None) -> Mesh:
    count = runtime.global_runtime_device_count()
    return Mesh(range(count), (count,), None if axis_name is None else (axis_name,))
