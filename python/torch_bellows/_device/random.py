"""The default generator. The forms that end in `_all` cover a list of one device."""

from collections.abc import Iterable
from typing import Any

import torch

from torch_bellows import _C


def manual_seed(seed: int) -> None:
    _C.default_generator().manual_seed(int(seed))


def seed() -> None:
    _C.default_generator().seed()


manual_seed_all = manual_seed
seed_all = seed


def initial_seed() -> int:
    return int(_C.default_generator().initial_seed())


def get_rng_state(device: Any = None) -> torch.Tensor:
    state: torch.Tensor = _C.default_generator().get_state()
    return state


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    _C.default_generator().set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    states = list(new_states)
    if len(states) > 1:
        raise ValueError(f"there is one Bellows device, but {len(states)} states were given")
    for state in states:
        set_rng_state(state)
