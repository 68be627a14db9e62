"""Saving with a file for each tensor, so that the host holds one of them at a time."""

import copy
import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

import torch

import torch_bellows
import torch_xla.core.xla_model as xm
from torch_xla._nested import with_tensors


class TensorReference:
    """Stands for a tensor in the main file."""

    def __init__(self, tid: int) -> None:
        self.tid = tid

    def file_in(self, folder: Path) -> Path:
        return folder / f"tensor_{self.tid}.pt"

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        """In the copy that `load` makes, it becomes its tensor."""
        if TensorReference not in memo:
            return TensorReference(self.tid)
        return torch.load(self.file_in(memo[TensorReference]))


def _tensor_folder(path: str | os.PathLike[str]) -> Path:
    return Path(f"{os.fspath(path)}.tensors")


def save(
    data: Any, path: str | os.PathLike[str], master_only: bool = True, global_master: bool = False
) -> None:
    """Writes `path`, and the device's tensors into the folder `path.tensors`."""
    # A late error comes here, before the last save is touched.
    torch_bellows.sync()
    if master_only and not xm.is_master_ordinal(local=not global_master):
        return
    folder, numbers = _tensor_folder(path), itertools.count()

    def write(tensor: torch.Tensor) -> TensorReference:
        reference = TensorReference(next(numbers))
        torch.save(xm._maybe_convert_to_cpu(tensor), reference.file_in(draft))
        return reference

    with tempfile.TemporaryDirectory(dir=folder.parent) as drafts:
        draft, main_file = Path(drafts, "tensors"), Path(drafts, "main")
        draft.mkdir()
        torch.save(with_tensors(data, xm.is_xla_tensor, write), main_file)
        if folder.exists():
            folder.rename(Path(drafts, "old"))
        draft.rename(folder)
        main_file.replace(path)


def load(path: str | os.PathLike[str]) -> Any:
    """Gives the tensors on the CPU. It unpickles any object, so the file must be trusted."""
    memo: dict[Any, Any] = {TensorReference: _tensor_folder(path)}
    return copy.deepcopy(torch.load(path, weights_only=False), memo)
