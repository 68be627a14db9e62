"""`xm`."""

import copy
import hashlib
import os
from collections.abc import Callable, MutableMapping, Sequence
from typing import IO, Any

import torch
from torch import Tensor

import torch_bellows
import torch_xla
from torch_bellows import _C
from torch_xla import _collectives, _missing, runtime
from torch_xla._collectives import Groups
from torch_xla._collectives import all_gather as all_gather
from torch_xla._collectives import all_reduce as all_reduce
from torch_xla._collectives import collective_broadcast as collective_broadcast
from torch_xla._collectives import reduce_scatter as reduce_scatter
from torch_xla._rates import RateTracker as RateTracker
from torch_xla._steps import add_step_closure as add_step_closure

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
    if devkind:
        runtime.set_device_type(devkind)
    return torch_xla.device(n)


def get_xla_supported_devices(max_devices: int | None = None) -> list[str]:
    return [str(torch_xla.device())]


def xla_device_hw(device: torch.device | str) -> str:
    if torch.device(device).type != torch_xla.device().type:
        raise ValueError(f"{device} is not an XLA device")
    return runtime.device_type()


def is_xla_tensor(tensor: Tensor) -> bool:
    return tensor.device.type == torch_xla.device().type


def set_replication(device: torch.device, devices: Sequence[str] | None) -> None:
    """There is nothing to set: every process is a replica, with one device."""


def wait_device_ops(devices: Sequence[str] = ()) -> None:
    """Waits for what has been started. What is merely recorded stays pending."""
    _C.wait()


def unlazy(tensors: Sequence[Tensor]) -> None:
    torch_bellows.sync(wait=True)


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
    all_reduce(REDUCE_SUM, _fetch_gradients(optimizer), 1 / runtime.world_size(), groups)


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


def _with_tensors(data: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of nested containers, in which what was one tensor is still one."""
    changed: dict[int, Tensor] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) not in changed:
                changed[id(value)] = change(value)
            return changed[id(value)]
        if isinstance(value, MutableMapping):
            # A copy keeps the class and its attributes, such as a state dict's `_metadata`.
            result = copy.copy(value)
            for key, item in value.items():
                result[key] = visit(item)
            return result
        if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):
            return getattr(value, "_make", type(value))([*map(visit, value)])
        return value

    return visit(data)


def _maybe_convert_to_cpu(data: Any, convert: bool = True) -> Any:
    torch_bellows.sync()
    return _with_tensors(data, lambda x: x.detach().cpu()) if convert else data


def send_cpu_data_to_device(
    datas: Any, device: torch.device | str, input_sharding: Any = None
) -> Any:
    if input_sharding is not None:
        _missing.stub("core.xla_model's input_sharding", _missing.SPMD)()
    return _with_tensors(datas, lambda x: x.to(device))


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


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    return reduce_fn(_collectives.gather_objects(_maybe_convert_to_cpu(data)))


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


def get_stablehlo(tensors: Sequence[Tensor] | None = None) -> str:
    if not tensors:
        raise ValueError("get_stablehlo() needs the tensors whose computation it is to show")
    return torch_bellows.stablehlo(*tensors)
