"""Functions whose Python runs once, by way of `torch.compile`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import torch_bellows
import torch_xla


def assume_pure(
    fn: Callable[..., Any], *, add_rng_seed_argument: bool = False
) -> Callable[..., Any]:
    """With `add_rng_seed_argument`, a keyword `rng_seed` decides the numbers that `fn` draws."""
    compiled = torch.compile(fn, backend="bellows")
    if not add_rng_seed_argument:
        return compiled

    @functools.wraps(fn)
    def seeded(*args: Any, rng_seed: int | torch.Tensor, **kwargs: Any) -> Any:
        with torch.random.fork_rng([0], device_type=torch_bellows.device().type):
            torch_xla.manual_seed(int(rng_seed))
            return compiled(*args, **kwargs)

    return seeded


class PureModule(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self._module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._module, *args, **kwargs)


@assume_pure
def _call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)
