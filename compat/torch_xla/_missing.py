"""Makes what is left out say what to use instead.

Asking a module for such a name fails at once, so `hasattr` is truthful. But libraries import names
that they may never use, so `from module import name` gives a stand-in that fails when it is called.
"""

import dis
import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import FrameType, ModuleType
from typing import Any

from torch_xla._left_out import HINTS, MODULES, NAMES, PARTS

_ROOT = "torch_xla"


class NotProvidedError(NotImplementedError, AttributeError):
    pass


def _below_root(name: str) -> str:
    return name.partition(".")[2]


def _refusal(path: str, advice: str) -> str:
    return f"torch_xla.{path} is not provided by Bellows. {advice}"


def stub(path: str, advice: str) -> Any:
    """A class, so that it may also be subclassed or named in an annotation."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(_refusal(path, advice))

    return type(path.rpartition(".")[2], (), {"__new__": refuse})


def _is_importing(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM"


def _hint(path: str) -> str:
    if path in HINTS:
        return HINTS[path]
    return _hint(path.rpartition(".")[0]) if path else "docs/pytorch-xla.md lists what there is."


def _look_up(module: ModuleType, name: str) -> Any:
    """The `__getattr__` of every module in the package."""
    full_name = f"{module.__name__}.{name}"
    if name.startswith("__"):
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    owner, path = _below_root(module.__name__), _below_root(full_name)
    if isinstance(module.__loader__, _TableLoader) and owner in PARTS:
        whole = vars(sys.modules[module.__name__.rpartition(".")[0]])
        if name in whole:
            return whole[name]
    # PyTorch/XLA imports most of itself at the start, and scripts rely on that.
    folders = vars(module).get("__path__")
    if folders and importlib.machinery.PathFinder.find_spec(full_name, folders):
        return importlib.import_module(full_name)

    is_importing = _is_importing(sys._getframe(1))
    advice = MODULES.get(path) or MODULES.get(owner) or NAMES.get(path) or NAMES.get(f"{owner}.*")
    if advice and is_importing:
        return stub(path, advice)
    message = _refusal(path, advice or _hint(owner))
    # An import would replace an AttributeError, and its message.
    raise ImportError(message) if is_importing else NotProvidedError(message)


def _prepare(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", functools.partial(_look_up, module))
    prefix = f"{_below_root(module.__name__)}."
    if any(path.startswith(prefix) for path in (*MODULES, *PARTS)):
        vars(module).setdefault("__path__", [])


class _TableLoader(importlib.abc.Loader):
    def exec_module(self, module: ModuleType) -> None:
        _prepare(module)


class _FileLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _prepare(module)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith(f"{_ROOT}."):
            return None
        spec = importlib.machinery.PathFinder.find_spec(fullname, path)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _FileLoader(fullname, spec.loader.path)
        elif not spec and (_below_root(fullname) in MODULES or _below_root(fullname) in PARTS):
            spec = importlib.machinery.ModuleSpec(fullname, _TableLoader())
        return spec


def install() -> None:
    """Covers the modules that have been imported, and those to come."""
    sys.meta_path.insert(0, _Finder())
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == _ROOT:
            _prepare(module)
