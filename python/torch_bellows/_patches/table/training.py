"""Patches of printing, modules, optimizers and process groups."""

from torch_bellows._patches import (
    checkpoint_folders,
    distributed_attention,
    encoders,
    gloo,
    jagged,
    optimizers,
    printing,
    sync_batch_norm,
)
from torch_bellows._patches.expectations import (
    HasKey,
    IsA,
    Parameters,
)
from torch_bellows._patches.patch import PASSES_THROUGH, Patch

ROWS = (
    # Printing
    Patch(
        target="torch._tensor_str:_tensor_str",
        expects=Parameters("self", "indent"),
        callers=("torch._tensor_str:_str_intern",),
        replace=printing.from_host,
        why="Printing would run a dozen operators on the device.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch._tensor_str:_str",
        expects=Parameters("self", "tensor_contents"),
        callers=("torch:Tensor.__repr__",),
        replace=printing.release_on_error,
        why="Printing can raise a late error, which would leave `torch.func` turned off.",
        off_device=PASSES_THROUGH,
    ),
    # Transformer modules
    Patch(
        target="torch.nn:TransformerEncoder.forward",
        expects=Parameters("self", "src", "mask", "src_key_padding_mask", "is_causal"),
        replace=encoders.stay_padded,
        why="In eval mode it would read the padding mask on the host, to make a nested tensor.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.nn:TransformerEncoderLayer.forward",
        expects=Parameters("self", "src", "src_mask", "src_key_padding_mask", "is_causal"),
        replace=encoders.keep_fast_path,
        why="Under autocast it would leave the fast path, and give another dtype than on the CPU.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.nn.modules.transformer:_detect_is_causal_mask",
        expects=Parameters("mask", "is_causal", "size"),
        callers=("torch.nn:TransformerEncoder.forward", "torch.nn:TransformerDecoder.forward"),
        replace=encoders.apply_mask_unread,
        why="Validation would read each attention mask on the host, to see if it is causal.",
        off_device=PASSES_THROUGH,
    ),
    # Jagged tensors
    Patch(
        target="torch.nested._internal.ops:jagged_torch_function",
        expects=Parameters("func", "*args", "**kwargs"),
        callers=("torch.nested._internal.nested_tensor:NestedTensor.__torch_function__",),
        replace=jagged.take_over_functions,
        why="Along the ragged dimension, PyTorch reads lengths on the host or pads to their total.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.nested._internal.ops:JAGGED_OPS_TABLE",
        expects=HasKey(jagged.IS_CONTIGUOUS),
        callers=("torch.nested._internal.ops:lookup_jagged",),
        use=jagged.answer_contiguity,
        why="Under a count, the exact answer is a condition that PyTorch cannot hand to Python.",
        off_device=PASSES_THROUGH,
    ),
    # Optimizers
    Patch(
        target="torch.optim.optimizer:register_optimizer_step_pre_hook",
        expects=Parameters("hook"),
        use=lambda register: register(optimizers.settle_checks),
        why="Adam counts its steps on the host, so a bad batch must raise before it starts.",
        off_device="Every optimizer raises the device's late errors. Its closure is wrapped.",
    ),
    Patch(
        target="torch.optim.optimizer:register_optimizer_step_post_hook",
        expects=Parameters("hook"),
        use=lambda register: register(optimizers.end_step),
        why="Ends the step, so that a training loop needs no `sync()`.",
        off_device="Every optimizer ends the device's step.",
    ),
    Patch(
        target="torch.amp:GradScaler.unscale_",
        expects=Parameters("self", "optimizer"),
        replace=optimizers.settle_before_scaler,
        why="After a late error, the scaler would take the next gradients to be unscaled already.",
        off_device="Raises the device's late errors, as the optimizer would.",
    ),
    Patch(
        target="torch.amp:GradScaler.step",
        expects=Parameters("self", "optimizer", "*args", "**kwargs"),
        replace=optimizers.settle_before_scaler,
        why="The same, and it would leave its scale on a fused optimizer, to be applied twice.",
        off_device="Raises the device's late errors, as the optimizer would.",
    ),
    # torch.distributed, which a build of PyTorch may lack
    Patch(
        target="torch.distributed.distributed_c10d:Backend.backend_capability",
        when_imported=True,
        expects=HasKey("gloo"),
        use=gloo.add_capability,
        why="Lets a Gloo group take the device's tensors.",
        off_device="Every Gloo group lists the device among its own.",
    ),
    Patch(
        target="torch.distributed.distributed_c10d:Backend.default_device_backend_map",
        when_imported=True,
        expects=HasKey("cpu"),
        use=gloo.make_default,
        why="Makes Gloo the device's default back end.",
        off_device=None,
    ),
    Patch(
        target="torch.nn.modules.batchnorm:sync_batch_norm",
        expects=IsA(type),
        callers=("torch.nn:SyncBatchNorm.forward",),
        replace=sync_batch_norm.for_any_count,
        why="It would force the count of rows, and a rank with none would get no gradients.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.distributed.checkpoint.filesystem:_FileSystemWriter.prepare_global_plan",
        when_imported=True,
        expects=Parameters("self", "plans"),
        replace=checkpoint_folders.name_files_anew,
        why="A rank that died during a save would ruin the checkpoint that the folder held.",
        off_device="A save over a checkpoint gives its files new names.",
    ),
    Patch(
        target="torch.distributed.checkpoint.filesystem:_FileSystemWriter.finish",
        when_imported=True,
        expects=Parameters("self", "metadata", "results"),
        replace=checkpoint_folders.remove_older_files,
        why="The files of the checkpoint that was overwritten would stay.",
        off_device="Removes them.",
    ),
    Patch(
        target="torch.distributed.tensor._api:DTensor._op_dispatcher._custom_op_handlers",
        when_imported=True,
        expects=IsA(dict),
        use=distributed_attention.add_handlers,
        why="`DTensor` has no rule for the device's fused attention.",
        off_device="Other devices that use that operator get the rule too.",
    ),
)
