"""What the runtime logs, as Python values."""

from typing import NamedTuple

from torch_bellows import _C


class Event(NamedTuple):
    kind: str  # The name of its counter.
    cause: str
    location: str
    seconds: float
    topic: str  # Of a plan or compile: in what the graph differed.
    graph: int  # Of an execution: its place among the log's graphs.


class Stage(NamedTuple):
    """Kernels that run interleaved, and are timed together."""

    kernels: list[str]
    sources: list[int]
    seconds: float


class Graph(NamedTuple):
    text: str
    stages: list[Stage]


class Log:
    """Collects the events of all threads for as long as it lives."""

    def __init__(self, detailed: bool) -> None:
        self._log = _C.EventLog(detailed)

    def take_events(self) -> list[Event]:
        """The events since the last call. A plan that needed a compile is given as that alone."""
        events: list[Event] = []
        for event in map(Event._make, self._log.take_events()):
            if event.kind == "compiles" and events and events[-1].kind == "plans":
                events.pop()
            events.append(event)
        return events

    def graphs(self) -> list[Graph]:
        return [Graph(text, [*map(Stage._make, stages)]) for text, stages in self._log.graphs()]
