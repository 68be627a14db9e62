"""Fresh copies of a call's arguments on a device, in some layout or behind a mask."""

import copy
import dataclasses

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils import _pytree as pytree

SPARE_ROWS = 3


def _is_opaque(value):
    return isinstance(value, torch.Size | PackedSequence)


def map_leaves(function, tree):
    return pytree.tree_map(function, tree, is_leaf=_is_opaque)


def _is_strided(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _copy_with_storage(tensor, device):
    """Keeps the strides, the offset and the elements around the tensor."""
    if not _is_strided(tensor) or tensor.is_conj() or tensor.is_neg():
        return tensor.to(device, copy=True)
    if tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes:
        return tensor.to(device, copy=True)
    whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(device, copy=True)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _permuted_like(tensor):
    """Channels last: the second dimension is the innermost, or for a matrix the first."""
    if tensor.dim() < 2:
        return tensor
    dim = min(1, tensor.dim() - 2)
    return tensor.movedim(dim, -1).contiguous().movedim(-1, dim)


LAYOUTS = {"gaps": noncontiguous_like, "permuted": _permuted_like}


@dataclasses.dataclass(frozen=True)
class Arrangement:
    """How the tensors of a call are presented to the operator."""

    layout: str | None = None
    # Makes the first dimension a count: "some" rows of a longer tensor, "all", "one" or "none".
    rows: str | None = None
    differentiable: bool = True


def masked_length(call):
    """The first dimension of the call's first tensor that has one. Tensors like it share a mask."""
    leaves = pytree.tree_leaves((call.args, call.kwargs), is_leaf=_is_opaque)
    return next((len(leaf) for leaf in leaves if _is_strided(leaf) and leaf.dim() > 0), None)


def _row_mask(length, rows):
    if rows == "some":
        mask = torch.ones(length + SPARE_ROWS, dtype=torch.bool)
        mask[[0, 1 + length // 2, -1]] = False
        return mask
    return torch.arange(length) < {"all": length, "one": 1, "none": 0}[rows]


def _with_spare_rows(tensor, mask):
    poison = torch.nan if tensor.is_floating_point() else 99
    longer = tensor.new_full((len(mask), *tensor.shape[1:]), poison)
    longer[mask] = tensor
    return longer


class Placed:
    """`args` and `kwargs` for one run, the `tensors` in them, and the `leaves` of its gradient."""

    def __init__(self, call, arrangement, device, widen=False):
        self.tensors = []
        self.leaves = []
        self._arrangement = arrangement
        self._device = device
        self._widen = widen
        self._copies = {}
        self._length = masked_length(call) if arrangement.rows else None
        if self._length is not None:
            self._host_mask = _row_mask(self._length, arrangement.rows)
            self._mask = self._host_mask.to(device)
        self.args, self.kwargs = map_leaves(self._place, (call.args, call.kwargs))
        if "device" in self.kwargs:
            self.kwargs["device"] = device

    def _place(self, value):
        if isinstance(value, torch.nn.Module):
            return self._place_module(value)
        if isinstance(value, PackedSequence):
            moved = value.to(self._device)
            return moved._replace(data=self._place_tensor(value.data))
        if isinstance(value, torch.Tensor):
            if id(value) not in self._copies:
                self._copies[id(value)] = self._place_tensor(value)
            return self._copies[id(value)]
        if isinstance(value, torch.dtype) and self._widen and value.is_floating_point:
            return torch.float64
        if isinstance(value, str) and value == "cpu":
            return self._device
        return value

    def _place_module(self, original):
        module = copy.deepcopy(original).to(self._device)
        if self._widen:
            module.double()
        self.tensors += [*module.parameters(), *module.buffers()]
        self.leaves += [parameter for parameter in module.parameters() if parameter.requires_grad]
        return module

    def _place_tensor(self, original):
        tensor = original.detach()
        if self._widen and tensor.is_floating_point():
            tensor = tensor.double()
        if self._widen and tensor.is_complex():
            tensor = tensor.cdouble()
        is_masked = _is_strided(tensor) and tensor.dim() > 0 and len(tensor) == self._length
        if is_masked and self._arrangement.rows == "some":
            tensor = _with_spare_rows(tensor, self._host_mask)
        if self._arrangement.layout and _is_strided(tensor):
            tensor = LAYOUTS[self._arrangement.layout](tensor)
        tensor = _copy_with_storage(tensor, self._device).detach()
        if original.requires_grad and self._arrangement.differentiable:
            self.leaves.append(tensor.requires_grad_())
        if is_masked:
            tensor = tensor[self._mask]
        self.tensors.append(tensor)
        return tensor
