"""Makes one call on one device, and keeps all that a program could see of it."""

import dataclasses

import torch
from torch.utils import _pytree as pytree

from .placement import Placed

SEED = 0


@dataclasses.dataclass
class Outcome:
    error: Exception | None = None
    backward_error: Exception | None = None
    # Tensors on the CPU and plain values, by role: "result 0", "argument 1", "gradient 0".
    values: dict = dataclasses.field(default_factory=dict)
    strides: dict = dataclasses.field(default_factory=dict)
    # For each result, the positions of the arguments whose storage it shares.
    aliases: dict = dataclasses.field(default_factory=dict)
    is_random: bool = False


def _has_storage(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _read(value):
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, torch.SymInt):
        return int(value)
    if isinstance(value, torch.SymBool):
        return bool(value)
    return value


def _visible_strides(tensor):
    """The stride of a dimension with fewer than two elements has no effect."""
    sizes = [int(size) for size in tensor.shape]
    if 0 in sizes:
        return ()
    return tuple(int(s) if n > 1 else None for n, s in zip(sizes, tensor.stride(), strict=True))


def _gradients(result, leaves, weights):
    outputs = [
        value
        for value in pytree.tree_leaves(result)
        if isinstance(value, torch.Tensor) and value.requires_grad
    ]
    if not outputs or not leaves:
        return []
    if not weights:
        generator = torch.Generator().manual_seed(SEED)
        for output in outputs:
            dtype = torch.complex64 if output.is_complex() else torch.float32
            weights.append(torch.randn(output.shape, generator=generator, dtype=dtype))
    given = [_like(weight, output) for weight, output in zip(weights, outputs, strict=True)]
    return torch.autograd.grad(outputs, leaves, given, materialize_grads=True)


def _like(weight, output):
    # Rounded coarsely, so that every dtype gets the same numbers.
    if weight.is_complex():
        weight = torch.view_as_complex(torch.view_as_real(weight).bfloat16().float())
    else:
        weight = weight.bfloat16()
    weight = weight.to(output.dtype)
    if output.layout != torch.strided:
        return weight.sparse_mask(output.detach().cpu()).to(output.device)
    return weight.to(output.device)


def observe(call, arrangement, device, weights, finish=lambda: None, widen=False):
    """Runs forward and backward.

    The first run fills `weights` with the results' gradients, and later ones use them. `finish` is
    called when all is recorded and before anything is read.
    """
    outcome = Outcome()
    torch.manual_seed(SEED)
    untouched_generator = torch.get_rng_state()
    gradients = []
    try:
        placed = Placed(call, arrangement, device, widen)
        result = call.function(*placed.args, **placed.kwargs)
        outcome.is_random = not torch.equal(torch.get_rng_state(), untouched_generator)
        try:
            if placed.leaves:
                gradients = _gradients(call.before_backward(result), placed.leaves, weights)
        except Exception as error:
            outcome.backward_error = error
        finish()

        results = pytree.tree_leaves(result)
        roles = {"result": results, "argument": placed.tensors, "gradient": gradients}
        for role, values in roles.items():
            outcome.values |= {f"{role} {i}": _read(value) for i, value in enumerate(values)}
        for i, value in enumerate(results):
            if _has_storage(value):
                outcome.strides[f"result {i}"] = _visible_strides(value)
                outcome.aliases[f"result {i}"] = [
                    position
                    for position, argument in enumerate(placed.tensors)
                    if value.numel() > 0
                    and _has_storage(argument)
                    and torch._C._is_alias_of(value, argument)
                ]
    except Exception as error:
        outcome.error = error
    return outcome
