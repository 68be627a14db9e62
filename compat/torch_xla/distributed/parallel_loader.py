"""Loaders that put each batch on the device, and end a step between batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

import torch_xla
from torch_xla.core.xla_model import send_cpu_data_to_device

_END = object()


def _check_batches_per_execution(count: int) -> None:
    if count < 1:
        raise ValueError(f"batches_per_execution must be positive, not {count}")


class ParallelLoader:
    """No thread loads ahead, so the sizes of queues are unused."""

    def __init__(
        self,
        cpu_loader: Any,
        devices: Sequence[torch.device | str],
        batchdim: int = 0,
        batches_per_execution: int = 1,
        loader_prefetch_size: int = 16,
        device_prefetch_size: int = 8,
        host_to_device_transfer_threads: int = 1,
        input_sharding: Any = None,
    ) -> None:
        _check_batches_per_execution(batches_per_execution)
        self.batches_per_execution = batches_per_execution
        self._loader, self._input_sharding = cpu_loader, input_sharding
        self._batches: Iterator[Any] | None = iter(cpu_loader)
        self._is_closed = False

    def per_device_loader(self, device: torch.device | str) -> "PerDeviceLoader":
        return _RepeatableLoader(self, device)

    def per_device_samples(self) -> int:
        return len(self._loader)

    def next_item(self, device: torch.device | str) -> Any:
        """The next batch, or None after the last."""
        batch = _END if self._batches is None else next(self._batches, _END)
        if batch is _END:
            self._batches = None
            return None
        return self._send(batch, device)

    def _start_again_if_used_up(self) -> None:
        if self._batches is None and not self._is_closed:
            self._batches = iter(self._loader)

    def close(self) -> None:
        """Lets go of the iterator, which ends a `DataLoader`'s workers."""
        self._batches, self._is_closed = None, True

    def _send(self, batch: Any, device: torch.device | str) -> Any:
        specs = self._input_sharding
        if not isinstance(specs, Mapping):
            (sent,) = send_cpu_data_to_device([batch], device, specs)
            return list(sent) if type(sent) is tuple else sent
        if not isinstance(batch, Mapping):
            raise ValueError(
                f"input_sharding is a dict, so each batch must be one, not a {type(batch).__name__}"
            )
        if missing := [key for key in batch if specs and key not in specs]:
            raise KeyError(f"input_sharding has nothing for the batch's keys {missing}")
        return {
            key: send_cpu_data_to_device([value], device, specs.get(key))[0]
            for key, value in batch.items()
        }


class PerDeviceLoader:
    def __init__(self, loader: ParallelLoader, device: torch.device | str) -> None:
        self._loader, self._device = loader, device
        self._requests = 0

    def __iter__(self) -> "PerDeviceLoader":
        return self

    def __len__(self) -> int:
        return self._loader.per_device_samples()

    def __next__(self) -> Any:
        return self.next()

    def next(self) -> Any:
        self._requests += 1
        if self._requests % self._loader.batches_per_execution == 0:
            torch_xla.sync()
        batch = self._loader.next_item(self._device)
        if batch is None:
            torch_xla.sync()
            raise StopIteration
        return batch


class _RepeatableLoader(PerDeviceLoader):
    """Scripts loop over one of these in each epoch, so a loop after the end starts a new pass."""

    def __iter__(self) -> PerDeviceLoader:
        self._loader._start_again_if_used_up()
        return PerDeviceLoader(self._loader, self._device)


class MpDeviceLoader:
    """Makes a `ParallelLoader`, with these options, for each pass."""

    def __init__(
        self,
        loader: Any,
        device: torch.device | str,
        batches_per_execution: int = 1,
        input_sharding: Any = None,
        **options: Any,
    ) -> None:
        _check_batches_per_execution(batches_per_execution)
        self._loader, self._device = loader, device
        # Transformers sets the sharding here, after the loader is made.
        self._parallel_loader_kwargs = {
            "batches_per_execution": batches_per_execution,
            "input_sharding": input_sharding,
            **options,
        }

    def __iter__(self) -> PerDeviceLoader:
        one_pass = ParallelLoader(self._loader, [self._device], **self._parallel_loader_kwargs)
        return PerDeviceLoader(one_pass, self._device)

    def __len__(self) -> int:
        return len(self._loader)
