"""Keeps backward on the caller's thread."""

from typing import Any

from torch_bellows import _C


def on_callers_thread(stock: Any) -> Any:
    """Python's engine has no state: each instance stands for the one in C++."""
    methods = {"run_backward": staticmethod(_C.on_callers_thread(stock.run_backward))}
    return type("Engine", (type(stock),), methods)()
