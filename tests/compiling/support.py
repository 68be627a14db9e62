import contextlib

import torch
from torch._dynamo.utils import counters as dynamo_counters

import torch_bellows


def traced_graphs():
    return dynamo_counters["stats"]["unique_graphs"]


def compile_on_device(device, function, **options):
    """The reference is eager, so on the CPU the function stays as it is."""
    return function if device == "cpu" else torch.compile(function, **options)


def through_dynamo(name):
    """A back end of the user's own, which hands each graph to a stock one."""
    return lambda graph, inputs: torch._dynamo.lookup_backend(name)(graph, inputs)


@contextlib.contextmanager
def adding_none(*names):
    before = torch_bellows.counters()
    yield
    after = torch_bellows.counters()
    assert {name: after[name] - before[name] for name in names} == dict.fromkeys(names, 0)
