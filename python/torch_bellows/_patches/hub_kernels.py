"""Lets pretrained Transformers models change mode on the device.

On `train()` and `eval()` they ask the `kernels` package for faster layers, and it raises for a
device that is not on its list. Once the device is accepted, it finds none and keeps each layer.
"""

import importlib.abc
import importlib.machinery
import sys
from typing import Any

_CHECK = "_validate_device_type"


def _is_target(module_name: str) -> bool:
    return module_name.startswith("kernels.") and module_name.endswith(".kernelize")


def _accept(module: Any, device: str) -> None:
    if stock := getattr(module, _CHECK, None):
        setattr(module, _CHECK, lambda kind: None if kind == device else stock(kind))


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, device: str) -> None:
        self._device = device

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if _is_target(name) else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_accept(module: Any) -> None:
                execute(module)
                _accept(module, self._device)

            loader.exec_module = execute_and_accept
        return spec


def install(device: str) -> None:
    for name in filter(_is_target, list(sys.modules)):
        _accept(sys.modules[name], device)
    sys.meta_path.insert(0, _AfterImport(device))
