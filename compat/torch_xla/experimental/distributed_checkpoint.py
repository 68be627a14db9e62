"""Checkpoints by step, on `torch.distributed.checkpoint`."""

import concurrent.futures
import copy
import os
import posixpath
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from fsspec.core import url_to_fs  # type: ignore[import-untyped]
from torch.utils import _pytree as pytree

import torch_xla

__all__ = ["CheckpointManager", "SPMDLoadPlanner", "SPMDSavePlanner", "prime_optimizer"]

# A process reaches all the shards of its tensors, so they are saved as any others are.
SPMDSavePlanner = dcp.DefaultSavePlanner
SPMDLoadPlanner = dcp.DefaultLoadPlanner

# PyTorch writes this file last, so a folder without it is from a save that did not end.
_INDEX = ".metadata"


def prime_optimizer(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """Steps on gradients of zero, so that there is state to load a checkpoint into."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.requires_grad:
                # Unlike `zeros_like`, this is sharded as the parameter is, and so is the state.
                parameter.grad = parameter.detach() * 0
    optimizer.step()
    torch_xla.sync(wait=True)
    return optimizer


class CheckpointManager:
    """Keeps a folder for each saved step under `path`.

    One thread writes, and nothing watches for a preemption.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        save_interval: int,
        max_to_keep: int | None = 0,
        max_pending_async: int = 1,
        num_of_threads: int = 1,
        process_group: dist.ProcessGroup | None = None,
        chkpt_on_preemption: bool = True,
    ) -> None:
        if save_interval < 1 or max_pending_async < 1 or (max_to_keep or 0) < 0:
            raise ValueError(
                "save_interval and max_pending_async must be positive, and max_to_keep not negative"
            )
        self.base_path, self.save_interval = os.fspath(path), save_interval
        self.max_to_keep = max_to_keep
        self._max_pending = max_pending_async
        # A group of its own keeps the writer's collectives apart from those of the training.
        self._group: Any = process_group or (dist.new_group() if dist.is_initialized() else None)
        self._writer = concurrent.futures.ThreadPoolExecutor(1)
        self._pending: list[concurrent.futures.Future[None]] = []
        self._files, self._root = url_to_fs(self.base_path)
        indices = self._files.glob(posixpath.join(self._root, "*", _INDEX))
        names = (posixpath.basename(posixpath.dirname(index)) for index in indices)
        self._steps = sorted(int(name) for name in names if name.isdecimal())

    def all_steps(self) -> list[int]:
        return sorted(self._steps)

    def should_save(self, step: int) -> bool:
        return step % self.save_interval == 0

    def save(self, step: int, state_dict: dict[str, Any], force: bool = False) -> bool:
        if not (force or self.should_save(step)):
            return False
        self.join()
        torch_xla.sync()
        self._write(step, state_dict)
        return True

    def save_async(self, step: int, state_dict: dict[str, Any], force: bool = False) -> bool:
        """Copies the state to the host, and leaves the writing to a thread."""
        if not (force or self.should_save(step)):
            return False
        while len(self._pending) >= self._max_pending:
            self._pending.pop(0).result()
        torch_xla.sync()
        snapshot = pytree.tree_map(_host_copy, state_dict)
        self._pending.append(self._writer.submit(self._write, step, snapshot))
        return True

    def join(self) -> None:
        """Waits for the saves in progress, and raises the error of one that failed."""
        while self._pending:
            self._pending.pop(0).result()

    def restore(self, step: int, state_dict: dict[str, Any]) -> None:
        """Loads into the tensors of `state_dict`."""
        self.join()
        if step not in self._steps:
            raise ValueError(f"Step {step} has no checkpoint. These do: {self.all_steps()}")
        folder = posixpath.join(self.base_path, str(step))
        dcp.load(state_dict, checkpoint_id=folder, process_group=self._group)

    def _write(self, step: int, state_dict: dict[str, Any]) -> None:
        # An earlier checkpoint of this step stays until the new one is whole.
        is_repeated = step in self._steps
        name = f"{step}.new" if is_repeated else str(step)
        folder = posixpath.join(self.base_path, name)
        dcp.save(state_dict, checkpoint_id=folder, process_group=self._group)
        if is_repeated:
            self._remove(step)
            self._on_first_rank(self._files.mv, name, str(step))
        self._steps.append(step)
        while self.max_to_keep and len(self._steps) > self.max_to_keep:
            self._remove(self._steps[0])

    def _remove(self, step: int) -> None:
        self._steps.remove(step)
        self._on_first_rank(self._files.rm, str(step))

    def _on_first_rank(self, change: Callable[..., None], *folders: str) -> None:
        if self._group is None or dist.get_rank(self._group) == 0:
            change(*(posixpath.join(self._root, name) for name in folders), recursive=True)
        if self._group is not None:
            dist.barrier(self._group)


def _host_copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    return copy.deepcopy(value)
