"""Calls each operator that may run PyTorch's CPU kernel on device tensors. Prints what it does.

A kernel that touches the data ends this process, and the last line then names it.
"""

import contextlib
import re
import warnings

import torch

from tests.internals.operators import CPP, has_kernel, operators, recipes
from tests.support import ROOT


def names_in_the_lists():
    """Any string outside the lowerings may be an entry of a list."""
    sources = (file for file in (ROOT / CPP).rglob("*.cpp") if "ops" not in file.parts[-2:])
    return {name for file in sources for name in re.findall(r'"(\w+)[".]', file.read_text())}


def is_view(operator):
    aliases = (result.alias_info for result in operator._schema.returns)
    return torch.Tag.inplace_view in operator.tags or any(
        alias and not alias.is_write for alias in aliases
    )


def is_trusted_by_rule(name, operator):
    """These are on no list, so a new PyTorch can add to them unseen."""
    if is_view(operator):
        return True
    return not has_kernel(operator, "CPU") and (
        torch.Tag.view_copy in operator.tags
        or name.endswith("_like")
        or name.startswith(("new_", "sym_", "_nested_"))
    )


def try_on_device(name, operator, layout):
    """With the first arguments that the CPU accepts. False if it accepts none."""
    for recipe in recipes():
        print("on the CPU:", name, flush=True)
        try:
            args, kwargs = recipe(operator, layout)
            operator(*args, **kwargs)
        except Exception:
            continue
        print("on the device:", name, flush=True)
        args, kwargs = recipe(operator, lambda tensor: layout(tensor).to("bellows"))
        with contextlib.suppress(Exception):
            operator(*args, **kwargs)
        return True
    return False


def main():
    import torch_bellows  # noqa: F401

    warnings.simplefilter("ignore")
    listed = names_in_the_lists()
    for name, operator in operators().items():
        base = name.partition(".")[0]
        by_rule = is_trusted_by_rule(base, operator)
        is_candidate = by_rule or (base in listed and not has_kernel(operator, "CPU"))
        is_composite = has_kernel(operator, "CompositeImplicitAutograd")
        if is_candidate and not is_composite and has_kernel(operator, "PrivateUse1"):
            was_tried = try_on_device(name, operator, lambda tensor: tensor)
            # A generated `out=` form only calls the plain one.
            if by_rule and not was_tried and torch.Tag.generated not in operator.tags:
                print("untried:", base)
        if base in listed and has_kernel(operator, "SparseCPU"):
            try_on_device(name, operator, torch.Tensor.to_sparse)
        if base in listed and has_kernel(operator, "SparseCsrCPU"):
            try_on_device(name, operator, torch.Tensor.to_sparse_csr)


if __name__ == "__main__":
    main()
