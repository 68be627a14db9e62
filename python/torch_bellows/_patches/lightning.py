"""Adds the accelerator "bellows" to Lightning's registries, and makes its connectors use it.

A connector takes any accelerator but its own for the CPU when it places the model, and for CUDA
when it sets up mixed precision. `Trainer` and `Fabric` each have one, in two packages each.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_bellows import _device_module
from torch_bellows._naming import device_name

Function = Callable[..., Any]

NAME = "bellows"


class _Accelerator:
    """Each package has a base class of its own, which `_accelerator_class` adds."""

    package: str

    def setup_device(self, device: torch.device) -> None:
        if device.type != device_name():
            raise ValueError(f"the accelerator {NAME!r} cannot run a strategy on {device}")

    def teardown(self) -> None:
        _device_module.empty_cache()

    def get_device_stats(self, device: torch.device | str | int) -> dict[str, Any]:
        return _device_module.memory_stats(device)

    @staticmethod
    def parse_devices(devices: Any) -> int:
        """A number of processes, as for the CPU. Each has the one device."""
        if devices in (-1, "-1", "0,", [0], (0,)):
            return 1
        if isinstance(devices, (int, str)) and str(devices).strip().isdigit() and int(devices) > 0:
            return int(devices)
        raise ValueError(
            f"with the accelerator {NAME!r}, `devices` is a number of processes, not {devices!r}"
        )

    @staticmethod
    def get_parallel_devices(devices: Any) -> list[torch.device]:
        return [torch.device(device_name(), 0)] * _Accelerator.parse_devices(devices)

    @staticmethod
    def auto_device_count() -> int:
        return 1

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def name() -> str:
        return NAME

    def __reduce__(self) -> tuple[Any, ...]:
        """Spawned processes get the accelerator by pickle, which cannot name its class."""
        return _new_accelerator, (self.package,)


@functools.cache
def _accelerator_class(package: str) -> type:
    base = importlib.import_module(f"{package}.accelerators").Accelerator
    return type("BellowsAccelerator", (_Accelerator, base), {"package": package})


def _new_accelerator(package: str) -> Any:
    return _accelerator_class(package)()


def register_in(package: str) -> Callable[[Any], None]:
    def register(registry: Any) -> None:
        if hasattr(sys.modules[f"{package}.accelerators"], "Accelerator") and NAME not in registry:
            registry.register(NAME, _accelerator_class(package), description="Bellows")

    return register


def _has_our_accelerator(connector: Any) -> bool:
    return isinstance(getattr(connector, "accelerator", None), _Accelerator)


def _beside(method: Function, name: str) -> Any:
    """A class that this method's module has imported, and so one of the right package."""
    return getattr(sys.modules[method.__module__], name)


def prefer_to_cpu(stock: Function) -> Function:
    def choose(connector: Any = None) -> Any:
        chosen = stock()
        # A strategy for one device names it, and the default is the CPU.
        strategy: Any = getattr(connector, "_strategy_flag", None)
        if strategy == "single_device":
            return chosen
        if isinstance(strategy, _beside(stock, "SingleDeviceStrategy")):
            return NAME if strategy.root_device.type == device_name() else chosen
        return NAME if chosen == "cpu" else chosen

    return choose


def place_on_device(stock: Function) -> Function:
    @functools.wraps(stock)
    def choose(connector: Any) -> Any:
        strategy = stock(connector)
        if _has_our_accelerator(connector) and not isinstance(strategy, str):
            return type(strategy)(device=torch.device(device_name(), 0))
        return strategy

    return choose


def autocast_on_device(stock: Function) -> Function:
    @functools.wraps(stock)
    def choose(connector: Any) -> Any:
        if not _has_our_accelerator(connector):
            return stock(connector)
        # The names of `Trainer`'s connector, and those of `Fabric`'s.
        fields = vars(connector)
        precision = fields.get("_precision_flag") or fields.get("_precision_input")
        plugin = fields.get("_precision_plugin_flag") or fields.get("_precision_instance")
        if plugin is None and precision in ("16-mixed", "bf16-mixed"):
            return _beside(stock, "MixedPrecision")(precision, device_name())
        return stock(connector)

    return choose


def without_device_ids(stock: Function) -> Function:
    @functools.wraps(stock)
    def device_ids(strategy: Any) -> Any:
        return None if strategy.root_device.type == device_name() else stock(strategy)

    return device_ids
