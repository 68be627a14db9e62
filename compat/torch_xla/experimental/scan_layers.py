"""A loop over layers that are alike."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from torch_xla.experimental import _turns


def scan_layers(
    layers: Iterable[torch.nn.Module],
    input_data: Any,
    partition_fn: Callable[..., Any] | None = None,
    is_layer_pure: bool = False,
) -> Any:
    """Gives each layer the result of the one before. A tuple stands for several arguments.

    The layers share their kernels, so their weights need not be stacked. `partition_fn` is as for
    `scan`.
    """
    layers = list(layers)
    _require_alike(layers)
    for layer in layers:
        arguments = input_data if isinstance(input_data, tuple) else (input_data,)
        input_data = _turns.as_turn(layer, partition_fn)(*arguments)
    return input_data


def _require_alike(layers: list[torch.nn.Module]) -> None:
    shapes = [
        {name: tensor.shape for name, tensor in (*layer.named_parameters(), *layer.named_buffers())}
        for layer in layers
    ]
    for index, own in enumerate(shapes):
        if names := sorted(own.keys() ^ shapes[0].keys()):
            raise ValueError(f"Layers 0 and {index} have mismatched keys: only one has {names}")
        for name, shape in own.items():
            if shape != shapes[0][name]:
                raise ValueError(
                    f"Shape mismatch: {name} is {list(shapes[0][name])} in layer 0, "
                    f"and {list(shape)} in layer {index}"
                )
