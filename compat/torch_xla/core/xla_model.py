"""`xm`."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import IO, Any, TypedDict

import torch
from torch import Tensor

import torch_bellows
import torch_xla
from torch_bellows import _C
from torch_xla import _collectives, runtime
from torch_xla._closures import add_step_closure as add_step_closure
from torch_xla._collectives import Groups
from torch_xla._collectives import all_gather as all_gather
from torch_xla._collectives import all_gather_bucketized as all_gather_bucketized
from torch_xla._collectives import all_reduce as all_reduce
from torch_xla._collectives import (
    all_reduce_bucketized_gradients as all_reduce_bucketized_gradients,
)
from torch_xla._collectives import all_to_all as all_to_all
from torch_xla._collectives import collective_broadcast as collective_broadcast
from torch_xla._collectives import collective_permute as collective_permute
from torch_xla._collectives import reduce_scatter as reduce_scatter
from torch_xla._collectives import reduce_scatter_bucketized as reduce_scatter_bucketized
from torch_xla._nested import with_tensors
from torch_xla._rates import RateTracker as RateTracker

REDUCE_SUM, REDUCE_MUL, REDUCE_AND = "sum", "mul", "and"
REDUCE_OR, REDUCE_MIN, REDUCE_MAX = "or", "min", "max"

# The generator has a seed and a count of draws, and scripts expect one int64. With this bit set,
# that holds the count above a seed of 32 bits.
_HAS_DRAWS = 1 << 62

mark_step = torch_xla.sync
get_local_ordinal = runtime.local_ordinal
get_ordinal = runtime.global_ordinal
xrt_world_size = runtime.world_size


def xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    """`devkind` is ignored, as in PyTorch/XLA: `PJRT_DEVICE` chooses the hardware."""
    return torch_xla.device(n)


def get_xla_supported_devices(max_devices: int | None = None) -> list[str]:
    return [str(torch_xla.device())]


def xla_device_hw(device: torch.device | str) -> str:
    if torch.device(device).type != torch_xla.device().type:
        raise ValueError(f"{device} is not an XLA device")
    return runtime.device_type()


def xla_device_kind(device: torch.device | str | None = None) -> str:
    return str(torch.get_device_module(torch_xla.device()).get_device_name(device))


def xla_real_devices(devices: Sequence[torch.device | str] | None = None) -> list[str]:
    return [
        f"{xla_device_hw(x)}:{runtime.global_ordinal()}" for x in devices or torch_xla.devices()
    ]


def xla_replication_devices(local_devices: Sequence[torch.device] | None = None) -> list[str]:
    return [f"{runtime.device_type()}:{ordinal}" for ordinal in range(runtime.world_size())]


class MemoryInfo(TypedDict):
    bytes_used: int
    bytes_limit: int
    peak_bytes_used: int


def get_memory_info(device: torch.device | str | None = None) -> MemoryInfo:
    """Counts what has been computed or uploaded, and runs nothing."""
    module = torch.get_device_module(torch_xla.device())
    return {
        "bytes_used": module.memory_allocated(device),
        "bytes_limit": module.mem_get_info(device)[1],
        "peak_bytes_used": module.max_memory_allocated(device),
    }


def is_xla_tensor(tensor: Tensor) -> bool:
    return tensor.device.type == torch_xla.device().type


def set_replication(device: torch.device, devices: Sequence[str] | None) -> None:
    """There is nothing to set: every process is a replica, with one device."""


def wait_device_ops(devices: Sequence[str] = ()) -> None:
    """Waits for what has been started. What is merely recorded stays pending."""
    _C.wait()


def unlazy(tensors: Sequence[Tensor]) -> None:
    torch_bellows.sync(wait=True)


def optimization_barrier_(tensors: Sequence[Tensor]) -> None:
    """Changes no value. Checkpointing, which is what it is for, saves memory here without it."""


def is_master_ordinal(local: bool = True) -> bool:
    return (runtime.local_ordinal() if local else runtime.global_ordinal()) == 0


def master_print(
    *args: Any, fd: IO[str] | None = None, local: bool = False, flush: bool = False
) -> None:
    if is_master_ordinal(local):
        print(*args, file=fd, flush=flush)


def _fetch_gradients(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    return [p.grad for p in parameters if p.grad is not None]


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True
) -> None:
    # FSDP has reduced its gradients, which are DTensors, during backward.
    whole = [each for each in _fetch_gradients(optimizer) if not hasattr(each, "placements")]
    all_reduce(REDUCE_SUM, whole, 1 / runtime.world_size(), groups)


def optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: dict[str, Any] | None = None,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    reduce_gradients(optimizer, groups)
    loss = optimizer.step(**(optimizer_args or {}))
    if barrier:
        mark_step()
    return loss


def broadcast_master_param(model: torch.nn.Module) -> None:
    collective_broadcast([*model.parameters(), *model.buffers()])
    mark_step()


def _moved(tensor: Tensor, device: torch.device | str) -> Tensor:
    """A new leaf of autograd's graph. A parameter stays one."""
    result = tensor.detach().to(device)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(result, tensor.requires_grad)
    return result.requires_grad_(tensor.requires_grad)


def _maybe_convert_to_cpu(data: Any, convert: bool = True) -> Any:
    torch_bellows.sync()
    return with_tensors(data, is_xla_tensor, lambda x: _moved(x, "cpu")) if convert else data


def send_cpu_data_to_device(
    datas: Any, device: torch.device | str, input_sharding: Any = None
) -> Any:
    """Moves the tensors inside any object. One tensor, or a plain tuple, comes back in a list."""

    def send(tensor: Tensor) -> Tensor:
        result = _moved(tensor, device)
        if input_sharding is not None and input_sharding.can_apply(result):
            with torch.no_grad():
                input_sharding.apply(result)
        return result

    if isinstance(datas, Tensor):
        datas = [datas]
    return with_tensors(list(datas) if type(datas) is tuple else datas, lambda x: x.is_cpu, send)


def save(
    data: Any,
    file_or_path: str | os.PathLike[str] | IO[bytes],
    master_only: bool = True,
    global_master: bool = False,
) -> None:
    """Saves tensors as the CPU's, so that the file loads anywhere."""
    writes = not master_only or is_master_ordinal(local=not global_master)
    on_host = _maybe_convert_to_cpu(data, convert=writes)
    if writes:
        torch.save(on_host, file_or_path)


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Waits for every process, and returns their payloads."""
    mark_step()
    return _collectives.gather_objects(payload, replicas)


def xla_rendezvous(
    payload: bytes = b"", ordinals: Sequence[int] | None = None, tag: str | None = None
) -> list[bytes]:
    return rendezvous(tag or "", payload, ordinals or ())


def do_on_ordinals(
    target: Callable[..., Any], data: Any = (), ordinals: Collection[int] = (0,)
) -> Any:
    """These processes call `target(*data)` with its tensors on the CPU, and the others wait."""
    runs = runtime.global_ordinal() in ordinals
    on_host = _maybe_convert_to_cpu(data, convert=runs)
    result = target(*on_host) if runs else None
    rendezvous("do_on_ordinals")
    return result


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    mark_step()
    on_host = with_tensors(data, lambda _: True, lambda x: x.detach().cpu())
    return reduce_fn(_collectives.gather_objects(on_host))


def get_rng_state(device: torch.device | str | None = None) -> int:
    generator = _C.default_generator()
    seed, draws = int(generator.initial_seed()), int(generator.get_offset())
    if draws == 0 and seed < _HAS_DRAWS:
        return seed
    if seed < 1 << 32 and draws < 1 << 30:
        return _HAS_DRAWS | draws << 32 | seed
    # The state does not fit, so the stream goes on from one that does.
    digest = hashlib.sha256(f"{seed} {draws}".encode()).digest()
    generator.manual_seed(int.from_bytes(digest[:4], "little"))
    return int(generator.initial_seed())


def set_rng_state(seed: int, device: torch.device | str | None = None) -> None:
    generator = _C.default_generator()
    if seed >> 62 == 1:
        draws, seed = divmod(seed - _HAS_DRAWS, 1 << 32)
        generator.manual_seed(seed).set_offset(draws)
    else:
        generator.manual_seed(seed)


@contextlib.contextmanager
def fork_rng(device: torch.device | str | None = None, enabled: bool = True) -> Iterator[None]:
    """After the block, the device's random stream is where it was before."""
    generator = _C.default_generator()
    state = generator.get_state()
    try:
        yield
    finally:
        if enabled:
            generator.set_state(state)


def get_stablehlo(tensors: Sequence[Tensor] | None = None) -> str:
    if not tensors:
        raise ValueError("get_stablehlo() needs the tensors whose computation it is to show")
    return torch_bellows.stablehlo(*tensors)
