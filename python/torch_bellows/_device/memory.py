"""Memory statistics. They count what has been computed or uploaded, and run nothing."""

from typing import Any

import torch

from torch_bellows._device.arguments import Device, require_ours


def empty_cache() -> None:
    torch.accelerator.empty_cache()


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that are free, and all that there are."""
    require_ours(device)
    return torch.accelerator.get_memory_info()


def memory_stats(device: Device = None) -> dict[str, Any]:
    require_ours(device)
    return torch.accelerator.memory_stats()


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for path, value in memory_stats(device).items():
        *parents, name = path.split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = value
    return nested


def memory_allocated(device: Device = None) -> int:
    return int(memory_stats(device)["allocated_bytes.all.current"])


def max_memory_allocated(device: Device = None) -> int:
    return int(memory_stats(device)["allocated_bytes.all.peak"])


def memory_reserved(device: Device = None) -> int:
    return int(memory_stats(device)["reserved_bytes.all.current"])


def max_memory_reserved(device: Device = None) -> int:
    return int(memory_stats(device)["reserved_bytes.all.peak"])


def reset_peak_memory_stats(device: Device = None) -> None:
    require_ours(device)
    torch.accelerator.reset_peak_memory_stats()


def reset_accumulated_memory_stats(device: Device = None) -> None:
    require_ours(device)
    torch.accelerator.reset_accumulated_memory_stats()


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    """A table of the statistics. It is short already, so `abbreviated` changes nothing."""
    stats = memory_stats(device)
    columns = ("current", "peak", "allocated", "freed")
    rows = {
        "Allocated bytes": "allocated_bytes",
        "Reserved bytes": "reserved_bytes",
        "Allocations": "allocation",
    }
    lines = [" " * 16 + "".join(f"{column:>20}" for column in columns)]
    for title, key in rows.items():
        cells = (f"{stats[f'{key}.all.{column}']:20,}" for column in columns)
        lines.append(f"{title:16}{''.join(cells)}")
    return "\n".join(lines)
