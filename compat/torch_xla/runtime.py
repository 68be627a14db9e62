"""Which process this is, and what it runs on. Tensors name one device, even under SPMD."""

import os
import warnings

import torch.distributed as dist

from torch_bellows import _pjrt, _startup
from torch_xla import _spmd_mode

_hardware = _pjrt.hardware_of(_startup.plugin())


def device_type() -> str:
    return _hardware


def set_device_type(pjrt_device: str) -> None:
    if pjrt_device != device_type():
        raise RuntimeError(
            f"The device is already a {device_type()}. Set PJRT_DEVICE before importing torch_xla."
        )


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE", 1))


def global_ordinal() -> int:
    return dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", 0))


def local_ordinal() -> int:
    return int(os.environ.get("LOCAL_RANK", global_ordinal()))


def local_process_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", world_size()))


def host_index() -> int:
    return int(os.environ.get("GROUP_RANK", 0))


def addressable_device_count() -> int:
    return 1


global_device_count = process_count = world_size
local_device_count = local_process_count
process_index = global_ordinal


def is_bf16_supported() -> bool:
    return True


def addressable_runtime_device_count() -> int:
    """The devices that SPMD has, or would have. One of several processes has one."""
    return _spmd_mode.device_count() if is_spmd() or world_size() == 1 else 1


def global_runtime_device_count() -> int:
    return world_size() * addressable_runtime_device_count()


def global_runtime_device_attributes() -> list[dict[str, object]]:
    return [{"name": f"{device_type()}:{index}"} for index in range(global_runtime_device_count())]


def runtime_device_attributes(device: str) -> dict[str, object]:
    return {"name": device}


def use_spmd(auto: bool | None = False) -> None:
    """Puts all devices of the machine behind the one that tensors name. It cannot be undone."""
    if auto:
        raise NotImplementedError(
            "Shardings are not chosen automatically. Call use_spmd(), and then mark_sharding."
        )
    if world_size() > 1:
        raise NotImplementedError(
            f"SPMD drives all devices from one process, but there are {world_size()}. Start one, "
            "or shard across processes with XlaFullyShardedDataParallel."
        )
    _spmd_mode.turn_on()


def is_spmd() -> bool:
    return _spmd_mode.is_on()


def get_master_ip() -> str:
    if "MASTER_ADDR" not in os.environ:
        raise RuntimeError("The first process's address is not discovered. Set MASTER_ADDR.")
    return os.environ["MASTER_ADDR"]


def initialize_cache(path: str, readonly: bool = False) -> None:
    warnings.warn(
        "initialize_cache() has no effect: Bellows keeps compiled code in BELLOWS_CACHE_DIR",
        stacklevel=2,
    )
