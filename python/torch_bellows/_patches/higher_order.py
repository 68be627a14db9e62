"""Lets `torch.cond` and its kin pass over the dispatch keys that Bellows turns on."""

import torch

# These operators are dispatched in Python, which knows nothing of the keys' fallbacks in C++.
_NAMES = ("TESTING_ONLY_GenericWrapper", "TESTING_ONLY_GenericMode", "AutocastPrivateUse1")


def pass_over_keys(default_keys: list[torch.DispatchKey]) -> None:
    for key in map(torch._C._dispatch_key_parse, _NAMES):
        default_keys.append(key)
        for operator in torch._ops._higher_order_ops.values():
            if key not in operator.py_kernels:
                operator.fallthrough(key)
