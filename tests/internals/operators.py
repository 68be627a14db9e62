"""The dispatcher's operators, and arguments for them that are made from their schemas alone."""

import functools
import itertools
import re

import torch

CPP = "src/bellows/torch"


@functools.cache
def operators(namespace="aten"):
    """By name, as in "add.Tensor"."""
    found = {}
    for full_name in sorted(torch._C._dispatch_get_all_op_names()):
        own_namespace, _, name = full_name.partition("::")
        base, _, overload = name.partition(".")
        if own_namespace == namespace:
            packet = getattr(getattr(torch.ops, namespace), base, None)
            if operator := getattr(packet, overload or "default", None):
                found[name] = operator
    return found


def has_kernel(operator, key):
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)


def bare_type(argument):
    """As in "List[int]", whether or not it is optional."""
    return re.sub(r"^Optional\[(.*)\]$", r"\1", str(argument.real_type))


def make_arguments(operator, tensor, integer=1, integers=(2, 2)):
    """Those without a default. `tensor()` makes each tensor."""
    makers = {
        "Tensor": tensor,
        "List[Tensor]": lambda: [tensor(), tensor()],
        "List[Optional[Tensor]]": lambda: [tensor()],
        "List[int]": lambda: list(integers),
        "List[bool]": lambda: [True] * 3,
        "int": lambda: integer,
        "number": lambda: 2,
        "float": lambda: 1.0,
        "bool": lambda: False,
        "str": lambda: "L",
        "ScalarType": lambda: torch.int32,
    }
    args, kwargs = [], {}
    for argument in operator._schema.arguments:
        if argument.has_default_value():
            value = argument.default_value
            if argument.kwarg_only:
                continue
        else:
            kind = str(argument.real_type).replace("SymInt", "int")
            value = makers.get(kind, lambda: None)()
        if argument.kwarg_only:
            kwargs[argument.name] = value
        else:
            args.append(value)
    return args, kwargs


def recipes():
    """Each takes an operator and what places a tensor, and returns arguments that it may accept."""
    tensors = [
        *(((2, 2), dtype) for dtype in (torch.float32, torch.int64, torch.complex64)),
        *((shape, torch.float32) for shape in ((2,), (2, 2, 2), (1,))),
    ]
    for (shape, dtype), integer, integers in itertools.product(
        tensors, (1, 0), ((2, 2), (1, 0), (1, 1), (2,))
    ):
        yield functools.partial(_from_recipe, shape, dtype, integer, integers)


def _from_recipe(shape, dtype, integer, integers, operator, place):
    return make_arguments(
        operator, lambda: place(torch.ones(shape, dtype=dtype)), integer, integers
    )
