"""Every patch that Bellows makes. docs/pytorch-internals.md prints these rows."""

import types
from collections.abc import Callable

import torch

from torch_bellows._numbers import Condition, Count, Ratio
from torch_bellows._patches import (
    accelerate,
    accelerators,
    backward,
    checkpoint_device,
    checkpoints,
    compiling,
    encoders,
    flex_attention,
    gloo,
    higher_order,
    hub_kernels,
    jagged,
    lightning,
    numbers,
    optimizers,
    printing,
    processes,
    recomputation,
    safetensors,
    saving,
    shapes,
    storages,
    tracers,
    transformers,
)
from torch_bellows._patches.expectations import (
    Absent,
    HasKey,
    IfDefined,
    IsA,
    Native,
    Parameters,
    PlainConstructor,
)
from torch_bellows._patches.patch import Patch

PASSES_THROUGH = "Passes through."
SAME_BYTES = "Raises the device's late errors. The bytes are the same."


def _lightning(package: str, registry: str, connector: str, device_ids: str) -> tuple[Patch, ...]:
    """`Trainer` and `Fabric` need the same rows, and each is published under two names."""
    return (
        Patch(
            target=f"{package}.accelerators:{registry}",
            when_imported=True,
            expects=HasKey("cpu"),
            use=lightning.register_in(package),
            why='Registers `accelerator="bellows"`.',
            off_device=None,
        ),
        Patch(
            target=f"{package}.{connector}._choose_auto_accelerator",
            when_imported=True,
            expects=Parameters(),
            callers=(f"{package}.{connector}.__init__",),
            replace=lightning.prefer_to_cpu,
            why='`accelerator="auto"` would not find the device.',
            off_device='`"auto"` picks the device where it would pick the CPU.',
        ),
        *(
            Patch(
                target=f"{package}.{target}",
                when_imported=True,
                expects=Parameters("self"),
                callers=(f"{package}.{caller}",),
                replace=replace,
                why=why,
                off_device=PASSES_THROUGH,
            )
            for target, caller, replace, why in (
                (
                    f"{connector}._choose_strategy",
                    f"{connector}.__init__",
                    lightning.place_on_device,
                    "Would put the model on the CPU.",
                ),
                (
                    f"{connector}._check_and_init_precision",
                    f"{connector}.__init__",
                    lightning.autocast_on_device,
                    "Would set up mixed precision for CUDA.",
                ),
                (
                    f"strategies.ddp:DDPStrategy.{device_ids}",
                    "strategies.ddp:DDPStrategy",
                    lightning.without_device_ids,
                    "Several processes would each ask for a stream of CUDA's.",
                ),
            )
        ),
    )


PATCHES = (
    # Numbers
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
    # Autograd and transforms
    Patch(
        target="torch.autograd:Variable._execution_engine",
        expects=IsA(torch._C._ImperativeEngine),
        callers=("torch.autograd.graph:_engine_run_backward",),
        replace=backward.on_callers_thread,
        why="Autograd would start a thread for the device, and then refuse to run after a fork.",
        off_device="Once the device has been used, every backward runs on the caller's thread.",
    ),
    Patch(
        target="torch._ops:_HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS",
        expects=IsA(list),
        callers=("torch._ops:HigherOrderOperator.__init__",),
        use=higher_order.pass_over_keys,
        why="`torch.cond` and its kin would raise under the dispatch keys that Bellows turns on.",
        off_device=PASSES_THROUGH,
    ),
    *(
        Patch(
            target=target,
            when_imported=True,
            expects=IsA(types.FunctionType),
            replace=tracers.with_plain_sizes,
            why=f"{user} would raise for a count, so a selection gets plain sizes.",
            off_device=PASSES_THROUGH,
        )
        for target, user in (
            ("torch._dynamo.variables.builder:VariableBuilder.wrap_tensor", "Dynamo"),
            ("torch._dynamo.utils:call_size", "A graph of Dynamo's"),
            ("torch._dynamo.utils:call_stride", "A graph of Dynamo's"),
            ("torch._dynamo.utils:call_storage_offset", "A graph of Dynamo's"),
            (
                "torch._subclasses.meta_utils:MetaTensorDescriber.describe_tensor",
                "Making a tensor fake",
            ),
            ("torch.fx.experimental.proxy_tensor:track_tensor_tree", "`make_fx`"),
            ("torch._functorch.eager_transforms:_maybe_wrap_functional_tensor", "`functionalize`"),
        )
    ),
    Patch(
        target="torch._dynamo.eval_frame:OptimizeContext.__call__",
        when_imported=True,
        expects=Parameters("self", "fn"),
        replace=compiling.step_aside_for_device,
        why="Dynamo would compute each count, so a compiled call on the device runs as written.",
        off_device="Once the device has been used, each compiled call looks for its tensors.",
    ),
    Patch(
        target="torch._inductor.compile_fx:compile_fx",
        when_imported=True,
        expects=IsA(types.FunctionType),
        callers=("torch:_TorchCompileInductorWrapper.__call__",),
        replace=compiling.keep_from_inductor,
        why="Inductor would raise for a graph that uses the device, so that runs as it is.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.nn.attention.flex_attention:_validate_device",
        when_imported=True,
        expects=Parameters("query", "key", "value"),
        callers=("torch.nn.attention.flex_attention:flex_attention",),
        replace=flex_attention.accept_device,
        why="`flex_attention` would raise for an unknown device.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch._higher_order_ops.flex_attention:flex_attention",
        when_imported=True,
        expects=IsA(torch._ops.HigherOrderOperator),
        use=flex_attention.register_kernels,
        why="Its stock gradient would trace `score_mod` anew at every step.",
        off_device=None,
    ),
    Patch(
        target="torch.utils.checkpoint:_allowed_determinism_checks_to_fns",
        when_imported=True,
        expects=HasKey("default"),
        use=recomputation.compare_lazily,
        why="Comparing the shapes of recomputed selections would compute their counts.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.utils.checkpoint:get_device_states",
        when_imported=True,
        expects=Parameters("*args"),
        callers=("torch.utils.checkpoint:CheckpointFunction.forward",),
        replace=checkpoint_device.save_generator,
        why="With no positional argument on the device, dropout would be drawn anew.",
        off_device="Once the device has been used, its generator is restored too.",
    ),
    Patch(
        target="torch.nn.parallel.data_parallel:_get_available_device_type",
        expects=Parameters(),
        callers=("torch.nn.parallel.data_parallel:DataParallel.__init__",),
        replace=accelerators.without_device,
        why="`DataParallel` would move any module to the device, and scatter with CUDA's code.",
        off_device="`DataParallel` only calls its module, as it does without Bellows.",
    ),
    # Checkpoints
    *(
        Patch(
            target=f"torch.serialization:{opener}",
            expects=parameters,
            callers=("torch.serialization:save",),
            replace=replace,
            why="A late error must not destroy the file that `torch.save` overwrites.",
            off_device="`torch.save` opens its file after pickling, not before.",
        )
        for opener, parameters, replace in (
            ("_open_zipfile_writer", Parameters("name_or_buffer"), saving.open_zip_late),
            ("_open_file_like", Parameters("name_or_buffer", "mode"), saving.open_path_late),
        )
    ),
    Patch(
        target="torch.serialization:_save",
        expects=Parameters(
            "obj", "zip_file", "pickle_module", "pickle_protocol", "_disable_byteorder_record"
        ),
        callers=("torch.serialization:save",),
        replace=checkpoints.save_zip,
        why="Writes counts and sparse tensors so that they load without Bellows.",
        off_device=SAME_BYTES,
    ),
    Patch(
        target="torch.serialization:_legacy_save",
        expects=Parameters("obj", "f", "pickle_module", "pickle_protocol"),
        callers=("torch.serialization:save",),
        replace=checkpoints.save_legacy,
        why="The same for the older format, which `pickle` also uses for a storage.",
        off_device=SAME_BYTES,
    ),
    Patch(
        target="torch.serialization:register_package",
        expects=Parameters("priority", "tagger", "deserializer"),
        use=checkpoints.tag_storages,
        why='Tags the device\'s storages `b"cpu"`, which plain PyTorch reads as the CPU.',
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.serialization:_maybe_decode_ascii",
        expects=Parameters("bytes_str"),
        callers=("torch.serialization:_load", "torch.serialization:_legacy_load"),
        replace=checkpoints.decode_location,
        why="Sends the storages with that tag back to the device.",
        off_device='A location that Python 2 wrote, read with `encoding="bytes"`, looks the same.',
    ),
    Patch(
        target="torch:UntypedStorage._write_file",
        expects=Native(),
        callers=("torch.serialization:_legacy_save",),
        replace=checkpoints.write_through_host,
        why="The older format would read memory at the storage's pointer, which is no address.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch:UntypedStorage._set_from_file",
        expects=Native(),
        callers=("torch.serialization:_legacy_load",),
        replace=checkpoints.read_through_host,
        why="The older format would write memory at the storage's pointer.",
        off_device=PASSES_THROUGH,
    ),
    *(
        Patch(
            target=target,
            when_imported=True,
            expects=IsA(types.FunctionType),
            callers=(caller,),
            replace=saving.compute_first,
            why=f"A late error must spare the files that `{caller.replace(':', '.')}` overwrites.",
            off_device="Ends the device's step.",
        )
        for target, caller in (
            ("torch.jit._script:RecursiveScriptModule.save", "torch.jit:save"),
            ("torch.export.pt2_archive._package:package_pt2", "torch.export:save"),
            (
                "torch.distributed.checkpoint.state_dict_saver:_save_state_dict",
                "torch.distributed.checkpoint:save",
            ),
        )
    ),
    Patch(
        target="torch.distributed.checkpoint.filesystem:_OverlappingCpuLoader",
        when_imported=True,
        expects=IsA(type),
        callers=("torch.distributed.checkpoint.filesystem:_write_files_from_queue",),
        replace=accelerators.download_first,
        why="On a machine with a GPU too, it would not bring the device's tensors to the host.",
        off_device=PASSES_THROUGH,
    ),
    # Storages
    Patch(
        target="torch:UntypedStorage.__getitem__",
        expects=Parameters("self", "*args", "**kwargs"),
        replace=storages.get_item,
        why="A slice would know only its pointer, and not the storage that it is part of.",
        off_device=PASSES_THROUGH,
    ),
    *(
        Patch(
            target=f"torch:UntypedStorage.{name}",
            expects=Native(),
            replace=storages.with_plain_size,
            why="Refuses a storage whose size is a count.",
            off_device=PASSES_THROUGH,
        )
        for name in ("__setitem__", "__len__")
    ),
    Patch(
        target="torch:UntypedStorage._byteswap",
        expects=Native(),
        callers=("torch:UntypedStorage.byteswap",),
        replace=storages.change_on_host,
        why="Would write memory at the storage's pointer.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch:UntypedStorage.share_memory_",
        expects=Parameters("self", "*args", "**kwargs"),
        replace=storages.share_memory,
        why="Warns that other processes will not see writes.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch:UntypedStorage.is_shared",
        expects=Native(),
        replace=storages.is_shared,
        why="Would be true of every storage on the device.",
        off_device=PASSES_THROUGH,
    ),
    # Other processes
    Patch(
        target="torch.multiprocessing.reductions:reduce_storage",
        expects=Parameters("storage"),
        callers=("torch.multiprocessing.reductions:init_reductions",),
        replace=processes.send_copies,
        why="Would raise on a queue's own thread, and leave the receiver waiting for ever.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="multiprocessing.pool:MaybeEncodingError.__init__",
        when_imported=True,
        expects=Parameters("self", "exc", "value"),
        replace=processes.survive_printing,
        why="A worker would die printing a tensor that raises, and its pool wait for ever.",
        off_device="The same for any result that can be neither pickled nor printed.",
    ),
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
    # Other libraries
    Patch(
        target="kernels.*.kernelize:_validate_device_type",
        when_imported=True,
        expects=Parameters("device_type"),
        replace=hub_kernels.accept_device,
        why="`train()` and `eval()` of a Transformers model would raise for an unknown device.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="safetensors:safe_open",
        when_imported=True,
        expects=IsA(type),
        callers=("safetensors.torch:load_file",),
        replace=safetensors.accept_device,
        why="Refuses the device's name, so `load_file` and PEFT's `from_pretrained` would raise.",
        off_device="Passes through, also in the modules that have imported the name already.",
    ),
    Patch(
        target="accelerate.state:PartialState._prepare_backend",
        when_imported=True,
        expects=Parameters("self", "cpu", "sagemaker_dp", "backend"),
        callers=("accelerate.state:PartialState.__init__",),
        replace=accelerate.join_processes,
        why="Under `torchrun`, each process would train a model of its own.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="transformers.training_args:TrainingArguments.device",
        when_imported=True,
        expects=IsA(property),
        replace=transformers.follow_accelerate,
        why="`Trainer` would name the CPU while Accelerate moves the model to the device.",
        off_device="`Trainer` moves a model to the device, unless `use_cpu` is set.",
    ),
    Patch(
        target="transformers.training_args:TrainingArguments.n_gpu",
        when_imported=True,
        expects=IsA(property),
        replace=transformers.count_no_gpus,
        why="`Trainer` would multiply the batch by the number of GPUs in the machine.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="transformers.training_args:is_torch_bf16_gpu_available",
        when_imported=True,
        expects=IsA(Callable),  # type: ignore[arg-type]
        callers=("transformers.training_args:TrainingArguments",),
        replace=transformers.accept_bf16,
        why="`bf16=True` would be refused.",
        off_device="It is accepted for any device.",
    ),
    *(
        Patch(
            target=f"transformers.trainer:Trainer.{name}",
            when_imported=True,
            expects=Parameters("self", folder),
            replace=replace,
            why="A resumed run would draw other random numbers.",
            off_device=PASSES_THROUGH,
        )
        for name, folder, replace in (
            ("_save_rng_state", "output_dir", transformers.save_generator),
            ("_load_rng_state", "checkpoint", transformers.load_generator),
        )
    ),
    Patch(
        target="transformers.pipelines.base:Pipeline.__init__",
        when_imported=True,
        expects=IsA(types.FunctionType),
        replace=transformers.keep_model_on_device,
        why="`pipeline(model=model)` would move the model off the device.",
        off_device=PASSES_THROUGH,
    ),
    *(
        row
        for package in ("lightning.pytorch", "pytorch_lightning")
        for row in _lightning(
            package,
            "AcceleratorRegistry",
            "trainer.connectors.accelerator_connector:_AcceleratorConnector",
            "determine_ddp_device_ids",
        )
    ),
    *(
        row
        for package in ("lightning.fabric", "lightning_fabric")
        for row in _lightning(
            package, "ACCELERATOR_REGISTRY", "connector:_Connector", "_determine_ddp_device_ids"
        )
    ),
)
