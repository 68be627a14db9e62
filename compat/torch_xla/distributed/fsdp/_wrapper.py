"""What the wrappers of both kinds of FSDP have in common."""

from typing import Any

from torch import nn


class Wrapper(nn.Module):
    """Passes attributes and indexing on to its one child."""

    @property
    def module(self) -> Any:
        return next(self.children())

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or not vars(self).get("_modules"):
                raise
        return getattr(self.module, name)

    def __getitem__(self, key: Any) -> Any:
        return self.module[key]
