"""A mesh over one of `xm`'s groups, so that sharding needs no `torch.distributed` group."""

from typing import Any

import torch
from torch._C._distributed_c10d import _register_process_group, _unregister_process_group
from torch.distributed.device_mesh import DeviceMesh

import torch_bellows
from torch_xla import _collectives, runtime


class GroupMesh(DeviceMesh):
    """PyTorch's own asks the default group for the rank, and gives a device named `xla` none."""

    def __init__(self, groups: _collectives.Groups) -> None:
        members = _collectives._members(groups)
        super().__init__("cpu", members, _init_backend=False, _rank=runtime.global_ordinal())
        self._device_type = torch_bellows.device().type
        self._dim_group_names = [_registered_name(members)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Checkpoints are joined where no group exists, and PyTorch would warn for each tensor."""
        vars(self).update(state, _pg_registry={})

    def get_rank(self) -> int:
        return runtime.global_ordinal()

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        return self.get_group().rank()


def _registered_name(members: tuple[int, ...]) -> Any:
    """Distributed tensors find their group by name."""
    name: Any = f"torch_xla{members}"
    group = _collectives._group(members)
    group._set_group_name(name)
    _unregister_process_group(name)
    _register_process_group(name, group)
    return name


# An optimizer's state names the mesh, and must load with `weights_only`.
torch.serialization.add_safe_globals([GroupMesh])
