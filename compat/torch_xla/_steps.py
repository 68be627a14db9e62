"""Ending steps."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch_bellows
from torch_bellows import _C
from torch_xla._closures import run_closures
from torch_xla._statistics import statistics
from torch_xla.experimental.eager import eager_mode_context

# A function's graphs count together, however often it is given to `compile`.
_graphs_of: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    torch_bellows.sync(wait)
    statistics.end_step()
    run_closures()


class _Step(contextlib.ContextDecorator):
    def __init__(
        self, full_graph: bool, name: str | None, max_graphs: int | None, graphs: set[int]
    ) -> None:
        self._full_graph, self._name = full_graph, name
        self._max_graphs, self._graphs = max_graphs, graphs
        self._open: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        block = self._block()
        block.__enter__()
        self._open.append(block)

    def __exit__(self, *error: Any) -> bool | None:
        return self._open.pop().__exit__(*error)

    @contextlib.contextmanager
    def _block(self) -> Iterator[None]:
        sync()
        with eager_mode_context(False):
            try:
                with (
                    self._counting_graphs(),
                    torch_bellows.strict() if self._full_graph else contextlib.nullcontext(),
                ):
                    yield
            finally:
                sync()

    @contextlib.contextmanager
    def _counting_graphs(self) -> Iterator[None]:
        if self._max_graphs is None:
            yield
            return
        before = _C.digest_of_graphs()
        yield
        # The step's work runs here, so that what its closures read is not counted with it.
        torch_bellows.sync()
        graph = (_C.digest_of_graphs() - before) % 2**64
        if graph == 0 or graph in self._graphs:
            return
        if len(self._graphs) >= self._max_graphs:
            raise RuntimeError(
                f"{self._name or 'This step'} has needed {len(self._graphs) + 1} different graphs, "
                f"and max_different_graphs is {self._max_graphs}. torch_bellows.explain() says why."
            )
        self._graphs.add(graph)


def compile(
    f: Callable[..., Any] | None = None,
    full_graph: bool = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
) -> Any:
    """Makes a function, or a `with` block, one step. `full_graph` is `torch_bellows.strict()`."""
    graphs: set[int] = set()
    with contextlib.suppress(TypeError):  # Not every callable can be a key, and None cannot.
        graphs = _graphs_of.setdefault(f, graphs)
    scope = _Step(full_graph, name or getattr(f, "__name__", None), max_different_graphs, graphs)
    return scope if f is None else scope(f)


def step() -> Any:
    return compile()
