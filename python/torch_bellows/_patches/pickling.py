"""Picklers that write counts and the device's sparse tensors as plain PyTorch reads them."""

import copyreg
import io
import pickle
import pickletools
from typing import Any

import torch

from torch_bellows._naming import device_name
from torch_bellows._numbers import Condition, Count, LazyNumber, Ratio, plain

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4"),
    *("BINFLOAT", "NEWTRUE", "NEWFALSE"),
}


class CountFoundError(Exception):
    pass


def _refuse_count(_: LazyNumber) -> Any:
    raise CountFoundError


def _reduce_sparse(tensor: torch.Tensor) -> Any:
    """PyTorch would write a sparse tensor as a copy on the host and the device's name."""
    parts: tuple[Any, ...]
    if tensor.is_sparse:
        parts = (tensor._indices(), tensor._values(), tensor.size(), tensor.is_coalesced())
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = (tensor.crow_indices(), tensor.col_indices(), tensor.values(), tensor.size())
    else:
        parts = (tensor.ccol_indices(), tensor.row_indices(), tensor.values(), tensor.size())
    return torch._utils._rebuild_sparse_tensor, (tensor.layout, parts)


class Pickler(pickle.Pickler):
    """Raises `CountFoundError` at a count. Objects of other types run no code of ours."""

    def __init__(self, file: Any, protocol: int) -> None:
        used = pickle.DEFAULT_PROTOCOL if protocol is None else protocol
        used = pickle.HIGHEST_PROTOCOL if used < 0 else used

        def reduce_tensor(tensor: torch.Tensor) -> Any:
            if tensor.layout != torch.strided and tensor.device.type == device_name():
                return _reduce_sparse(tensor)
            return tensor.__reduce_ex__(used)

        self.dispatch_table = {
            torch.Tensor: reduce_tensor,
            **dict.fromkeys((Count, Ratio, Condition), _refuse_count),
            **copyreg.dispatch_table,
        }
        super().__init__(file, protocol)


class CountPickler(Pickler):
    """Writes a count as a literal. By itself it is a call, which `weights_only` refuses.

    The one way to put a literal in an object's place is to give it as the object's persistent id,
    and to drop the opcode that says so.
    """

    def __init_subclass__(cls) -> None:
        of_storage = cls.persistent_id

        def persistent_id(self: Any, obj: Any) -> Any:
            return plain(obj) if isinstance(obj, LazyNumber) else of_storage(self, obj)

        cls.persistent_id = persistent_id  # type: ignore[method-assign]

    def __init__(self, file: Any, protocol: int) -> None:
        self._file, self._draft = file, io.BytesIO()
        # Protocol 0 has only text for ids.
        super().__init__(self._draft, 1 if protocol == 0 else protocol)

    def dump(self, obj: Any) -> None:
        super().dump(obj)
        self._file.write(_with_literals(self._draft.getvalue()))


def _with_literals(draft: bytes) -> bytes:
    kept, start, previous = [], 0, ""
    for opcode, _, position in pickletools.genops(draft):
        # Frames are optional, and their lengths would be wrong.
        is_frame = opcode.name == "FRAME"
        if is_frame or (opcode.name == "BINPERSID" and previous in _LITERALS):
            assert position is not None
            kept.append(draft[start:position])
            start = position + 1 + (opcode.arg.n if opcode.arg else 0)
        if not is_frame:
            previous = opcode.name
    return b"".join([*kept, draft[start:]])
