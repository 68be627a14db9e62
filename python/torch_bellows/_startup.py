"""Loads the extension and makes PyTorch's spare device ours."""

import atexit
import contextlib
import functools
import os
import sys
import sysconfig
import types
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

_UNNAMED = "privateuseone"
# Any other argument of an optimizer's step may have a type or attributes that the optimizer needs.
_PLAIN_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)


def device_name() -> str:
    return torch._C._get_privateuse1_backend_name()


def plugin() -> str:
    """The library behind the PJRT back end, or nothing if that is not in use."""
    from torch_bellows import _C, _pjrt

    if not _C.uses_pjrt():
        return ""
    return str(_C.pjrt_plugin() or _pjrt.best_plugin(getattr(_compat(), "_WANTED_HARDWARE", "")))


def register() -> None:
    _check_build()
    from torch_bellows import _C, _device_module, _jagged, _numbers
    from torch_bellows._patches import checkpoints, hub_kernels, printing
    from torch_bellows._report.explain import report_at_exit_if_asked

    _C.check_options()
    library = plugin()
    name = _choose_name()
    torch.utils.rename_privateuse1_backend(name)
    _C.initialize(_library_folders(), library)
    torch._register_device_module(name, _device_module)
    _add_methods(name)
    _let_gloo_serve(name)
    hub_kernels.install(name)
    _jagged.install(name)
    _numbers.install()
    printing.install()
    checkpoints.install(name)
    _end_steps_at_optimizers()
    # A plugin must not be at work while the process unloads it.
    atexit.register(_C.wait)
    atexit.register(_report_unread_errors, os.getpid())
    report_at_exit_if_asked()


def _check_build() -> None:
    try:
        from torch_bellows._build_info import TORCH_VERSION
    except ImportError:
        raise ImportError("torch_bellows has not been built. Run `make` in its checkout.") from None
    if torch.__version__.split(".")[:2] != TORCH_VERSION.split("."):
        raise ImportError(
            f"This torch-bellows was built for PyTorch {TORCH_VERSION}, but {torch.__version__} is "
            f"installed. Install torch=={TORCH_VERSION}.*, or build torch-bellows again."
        )


def _choose_name() -> str:
    if device_name() != _UNNAMED:
        raise ImportError(
            f"PyTorch has room for one custom device, and {device_name()!r} has taken it."
        )
    return "xla" if _compat() else "bellows"


def _compat() -> ModuleType | None:
    """Our own `torch_xla`, if that is what imports this package."""
    module = sys.modules.get("torch_xla")
    return module if hasattr(module, "_WANTED_HARDWARE") else None


def _add_methods(name: str) -> None:
    """`tensor.bellows()`, `tensor.is_bellows` and the like."""
    is_new = name != "xla"
    if not is_new:
        # PyTorch has this name already, for a device type that cannot be reached any more.
        is_ours = property(lambda tensor: tensor.device.type == name)
        torch.Tensor.is_xla = is_ours  # type: ignore[attr-defined]
    torch.utils.generate_methods_for_privateuse1_backend(
        for_tensor=is_new, for_packed_sequence=is_new, for_module=is_new, for_storage=True
    )


def _let_gloo_serve(name: str) -> None:
    if torch.distributed.is_available():
        torch.distributed.Backend.backend_capability["gloo"].append(name)
        torch.distributed.Backend.default_device_backend_map[name] = "gloo"


def _library_folders() -> list[str]:
    """Frames from these folders are passed over in search of the user's line."""
    files = (torch.__file__, __file__, getattr(_compat(), "__file__", None))
    packages = (os.path.dirname(path) + os.sep for path in files if path)
    return [*packages, os.path.join(sysconfig.get_path("stdlib"), "contextlib.py"), "<frozen "]


def _end_steps_at_optimizers() -> None:
    from torch.optim import optimizer

    from torch_bellows import _C

    # Adam counts its steps on the host, so a bad batch must raise before it starts.
    def before(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling():
            return None
        _C.settle_checks()
        if len(args) > 1 and isinstance(args[1], _PLAIN_FUNCTIONS):
            return (args[0], then_settle(args[1]), *args[2:]), kwargs
        if isinstance(kwargs.get("closure"), _PLAIN_FUNCTIONS):
            return args, {**kwargs, "closure": then_settle(kwargs["closure"])}
        return None

    def then_settle(closure: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(closure)
        def run(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            _C.settle_checks()
            return loss

        return run

    def after(*_: Any) -> None:
        if not torch.compiler.is_compiling():
            _C.sync("optimizer.step() ended the step")

    optimizer.register_optimizer_step_pre_hook(before)
    optimizer.register_optimizer_step_post_hook(after)


def _report_unread_errors(process: int) -> None:
    from torch_bellows import _C

    if os.getpid() != process:
        return
    with contextlib.suppress(KeyboardInterrupt):
        try:
            _C.settle_all_checks()
        except Exception as error:
            message = f"Bellows: an error that nothing read: {type(error).__name__}: {error}"
            print(message, file=sys.stderr)
