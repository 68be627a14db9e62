"""Loads the extension and makes PyTorch's spare device ours."""

import atexit
import contextlib
import functools
import os
import sys
import sysconfig
import warnings

import torch

from torch_bellows import _hardware, _naming, _pjrt
from torch_bellows._report import places
from torch_bellows._report.printable import printable

# A package that gives the device another interface sets these variables while it imports this one.
# No call could come early enough, since the import starts the device.
_DEVICE_NAME = "_BELLOWS_DEVICE_NAME"
_HARDWARE = "_BELLOWS_HARDWARE"
_INTERFACE_FILE = "_BELLOWS_INTERFACE_FILE"


@functools.cache
def plugin() -> str:
    """The library behind the PJRT back end, or nothing if that is not in use."""
    from torch_bellows import _C

    if not _C.uses_pjrt():
        return ""
    if named := _C.pjrt_plugin():
        return _pjrt.named_plugin(named)
    return _pjrt.best_plugin(os.environ.get(_HARDWARE, ""))


def register() -> None:
    _check_build()
    from torch_bellows import _C, _device_module
    from torch_bellows._patches import patch, table
    from torch_bellows._report.explain import report_at_exit_if_asked

    _C.check_options()
    library = plugin()
    _naming.claim(os.environ.get(_DEVICE_NAME, "bellows"))
    _C.initialize(_framework_folders(), places.LIBRARY_FOLDERS, library, _pjrt.hardware_of(library))
    torch._register_device_module(_naming.device_name(), _device_module)
    _naming.add_methods()
    patch.apply(table.PATCHES)
    # A plugin must not be at work while the process unloads it.
    atexit.register(_C.wait)
    atexit.register(_report_unread_errors, os.getpid())
    report_at_exit_if_asked()
    _warn_of_displaced_cuda()


def _warn_of_displaced_cuda() -> None:
    """PyTorch has one accelerator, and any custom device that is registered becomes it."""
    if torch.version.cuda and _hardware.has_nvidia_gpu():
        warnings.warn(
            "Bellows is now PyTorch's accelerator in this process. Here, backward() on CUDA "
            "tensors fails, and pin_memory() no longer pins for CUDA. Tensors on the Bellows "
            "device are not affected. Train CUDA models in another process.",
            stacklevel=2,
        )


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


def _framework_folders() -> list[str]:
    """Frames from these folders are passed over in search of the user's line."""
    files = (torch.__file__, __file__, os.environ.get(_INTERFACE_FILE))
    packages = (os.path.dirname(path) + os.sep for path in files if path)
    context_managers = os.path.join(sysconfig.get_path("stdlib"), "contextlib.py")
    # The last is the code that `torch.fx` generates for a graph.
    return [*packages, context_managers, "<frozen ", "<eval_with_key>"]


def _report_unread_errors(process: int) -> None:
    from torch_bellows import _C

    if os.getpid() != process:
        return
    with contextlib.suppress(KeyboardInterrupt):
        try:
            _C.settle_all_checks()
        except Exception as error:
            message = f"Bellows: an error that nothing read: {type(error).__name__}: {error}"
            print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
