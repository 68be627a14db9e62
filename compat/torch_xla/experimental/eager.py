"""Running each operator at once, so that its errors and its time show at its own line."""

import contextlib
from collections.abc import Iterator

from torch_bellows import _C


def eager_mode(enable: bool) -> None:
    """Applies to all threads. Within `torch_xla.compile`, operators are still recorded."""
    _C.set_eager_mode(bool(enable))


def is_eager_mode() -> bool:
    return bool(_C.is_eager_mode())


@contextlib.contextmanager
def eager_mode_context(enable: bool) -> Iterator[bool]:
    """Gives the earlier setting, and goes back to it after the block."""
    before = is_eager_mode()
    eager_mode(enable)
    try:
        yield before
    finally:
        eager_mode(before)
