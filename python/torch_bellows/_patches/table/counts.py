"""Patches that let a count stand for a number."""

import torch

from torch_bellows._numbers import Condition, Count, Ratio
from torch_bellows._patches import (
    distributed_tensors,
    numbers,
    shapes,
)
from torch_bellows._patches.expectations import (
    Absent,
    HasKey,
    IfDefined,
    Native,
    Parameters,
    PlainConstructor,
)
from torch_bellows._patches.patch import PASSES_THROUGH, Patch

ROWS = (
    *(
        Patch(
            target=f"torch:{stock.__name__}.__new__",
            expects=PlainConstructor(),
            replace=numbers.adopt_as(own, stock),
            why=f"Makes the device's a `{own.__name__}`, which can be hashed, formatted and saved.",
            off_device="Runs for each number that a tracer makes, and leaves it as it is.",
        )
        for stock, own in (
            (torch.SymInt, Count),
            (torch.SymFloat, Ratio),
            (torch.SymBool, Condition),
        )
    ),
    Patch(
        target="torch:Tensor._wrapped_number",
        expects=Absent(),
        replace=numbers.watch_placeholders,
        why="In `x * count`, PyTorch's C++ passes a made-up value and leaves the count only here.",
        off_device="Keeps a tracer's number, as a plain attribute would.",
    ),
    Patch(
        target="statistics:_coerce",
        when_imported=True,
        expects=Parameters("T", "S"),
        replace=numbers.coerce_as_plain,
        why="A mean of counts would be made a `Count`, and counts would not mix with floats.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.utils.data._utils.collate:default_collate_fn_map",
        expects=HasKey(int),
        callers=("torch.utils.data._utils.collate:default_collate",),
        use=numbers.collate_as_plain,
        why="A `DataLoader` would refuse a sample that holds a count.",
        off_device=None,
    ),
    Patch(
        target="torch._C:_infer_size",
        expects=Native(),
        replace=shapes.infer_size_of_counts,
        why="Refuses counts, so `kl_divergence` of multivariate normals would raise.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.nn.functional:_infer_size",
        expects=IfDefined(Native()),
        replace=shapes.infer_size_of_counts,
        why="The same, for a weighted `binary_cross_entropy` in PyTorch 2.11.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.nn.functional:_verify_batch_size",
        expects=Parameters("size"),
        callers=("torch.nn.functional:batch_norm",),
        replace=shapes.verify_batch_size_lazily,
        why="Batch normalization would compute a count, to see that it is not 1.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.distributed.tensor._dtensor_spec:TensorMeta.__new__",
        when_imported=True,
        expects=Parameters("_cls", "shape", "stride", "dtype"),
        replace=distributed_tensors.with_plain_sizes,
        why="`DTensor` plans its shards on fake tensors, which refuse a count for a size.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.distributed.tensor._dispatch:OpDispatcher.unwrap_to_op_info",
        when_imported=True,
        expects=Parameters("self", "op_call", "args", "kwargs"),
        replace=distributed_tensors.with_plain_arguments,
        why="The same for a count among an operator's arguments, as in `gradient / count`.",
        off_device=PASSES_THROUGH,
    ),
)
