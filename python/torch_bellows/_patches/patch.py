"""A row of the table of patches, and how it is applied."""

import copy
import dataclasses
import fnmatch
import functools
import importlib
import importlib.abc
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from torch_bellows._patches.expectations import MISSING, Expectation, IfDefined

PASSES_THROUGH = "Passes through."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Patch:
    """One change to another library. It has either `replace` or `use`."""

    # "module:attribute", as in "torch:Tensor.numpy".
    target: str
    expects: Expectation
    why: str
    # What it does to code that does not use the device. None if such code never runs it.
    off_device: str | None
    # Takes the target, and returns what stands in its place.
    replace: Callable[[Any], Any] | None = None
    # Takes the target, which stays in place: a registry to add to, or a function that adds to one.
    use: Callable[[Any], object] | None = None
    # Functions that must go on looking the target up by name, or a replacement has no effect.
    callers: tuple[str, ...] = ()
    # Waits until something else imports the module, whose name may then have a `*` in it.
    when_imported: bool = False

    def __post_init__(self) -> None:
        if (self.replace is None) == (self.use is None):
            raise TypeError(f"the patch of {self.target} needs either `replace` or `use`")

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def attribute(self) -> str:
        return self.target.partition(":")[2]


@dataclasses.dataclass(frozen=True)
class Application:
    """What a patch found in a module, and what it left there."""

    patch: Patch
    module: ModuleType
    stock: Any
    replacement: Any


applications: list[Application] = []


def apply(patches: Iterable[Patch]) -> None:
    for patch in patches:
        if patch.when_imported:
            _import_watcher().add(patch)
        else:
            _apply_to(importlib.import_module(patch.module), patch)


def find(root: Any, attribute: str) -> Any:
    """Follows a dotted path, which may be empty. Returns MISSING where it breaks off."""
    for name in filter(None, attribute.split(".")):
        if (root := getattr(root, name, MISSING)) is MISSING:
            break
    return root


def _apply_to(module: ModuleType, patch: Patch) -> None:
    stock, replacement = find(module, patch.attribute), MISSING
    if stock is MISSING and isinstance(patch.expects, IfDefined):
        pass
    elif stock is MISSING and not patch.expects.holds_for(stock):
        # An optional library may be of any version, and must still import.
        if not patch.when_imported:
            raise ImportError(
                f"Bellows patches {patch.module}.{patch.attribute}, which is missing. "
                "Install a version of PyTorch that this torch-bellows supports."
            )
    elif patch.replace:
        owner, _, name = patch.attribute.rpartition(".")
        replacement = patch.replace(stock)
        setattr(find(module, owner), name, replacement)
    elif patch.use:
        patch.use(stock)
    applications.append(Application(patch, module, stock, replacement))


class _ImportWatcher(importlib.abc.MetaPathFinder):
    """Applies patches to each module of theirs as soon as its code has run."""

    def __init__(self) -> None:
        self._patches: list[Patch] = []

    def add(self, patch: Patch) -> None:
        self._patches.append(patch)
        for name in fnmatch.filter(list(sys.modules), patch.module):
            if module := sys.modules[name]:
                _apply_to(module, patch)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        patches = [patch for patch in self._patches if fnmatch.fnmatchcase(name, patch.module)]
        if not patches:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        # Before Python 3.12, a finder need not have this method.
        searches = (finder.find_spec for finder in later_finders if hasattr(finder, "find_spec"))
        specs = (search(name, path, target) for search in searches)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                for patch in patches:
                    _apply_to(module, patch)

            # A loader may serve other modules too.
            loader: Any = copy.copy(spec.loader)
            loader.exec_module = execute_and_patch
            spec.loader = loader
        return spec


@functools.cache
def _import_watcher() -> _ImportWatcher:
    watcher = _ImportWatcher()
    sys.meta_path.insert(0, watcher)
    return watcher
