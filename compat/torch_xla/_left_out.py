"""What PyTorch/XLA 2.9 has and this package lacks, with what to use instead.

Paths start below `torch_xla`. `_missing` turns the rows into errors.
"""

_PALLAS = (
    "There are no Pallas kernels. Use flash_attention, or PyTorch's operators, such as "
    "F.scaled_dot_product_attention."
)
_BUILDER = (
    "Write the computation with PyTorch's operators, which the device fuses. "
    "For loops, use experimental.scan or experimental.fori_loop."
)
_EXPORT = (
    "Use torch_bellows.stablehlo(*tensors) for the StableHLO of a computation, "
    "or torch.export for a model."
)
_EXPLAIN = "Use torch_bellows.explain(), which gives each compile and fallback with its line."
_DONORS = "Leave it out: a buffer that nothing needs any more is reused without being asked for."
_PROCESSES = "Use torch_xla.launch, with xm.optimizer_step or DistributedDataParallel."
_FSDP = "Use XlaFullyShardedDataParallel, or torch.distributed.fsdp.fully_shard."
_SPMD = "Use Mesh and mark_sharding of torch_xla.distributed.spmd on plain tensors."
_TREES = "Use torch.utils._pytree, or xm.send_cpu_data_to_device to move a batch."

# These can be imported, as libraries do unasked, and so can any name from them.
MODULES = {
    "core.dynamo_bridge": "Use torch.compile(backend='openxla'), which needs no bridge.",
    "core.xla_builder": _BUILDER,
    "core.xla_op_registry": _BUILDER,
    "debug.frame_parser_util": _EXPLAIN,
    "debug.graph_saver": "Use torch_bellows.graph_text(*tensors), or set BELLOWS_DUMP=1.",
    "debug.metrics_saver": "Set XLA_METRICS_FILE, or use debug.metrics.metrics_report().",
    "debug.model_comparator": "Use xm.save, and compare with torch.testing.assert_close.",
    "distributed.data_parallel": _PROCESSES,
    "distributed.fsdp.xla_flatten_params_wrapper": _FSDP,
    "experimental.callback": "Use xm.add_step_closure, or torch_xla.sync(wait=True).",
    "experimental.deprecation": "Use warnings.warn, or typing_extensions.deprecated.",
    "experimental.dynamo_mark_sharding": _SPMD,
    "experimental.dynamo_set_buffer_donor": _DONORS,
    "experimental.mark_pattern_utils": _EXPORT,
    "experimental.pallas_kernels": _PALLAS,
    "experimental.pallas_kernels.multi_queries_paged_attention_kernel": _PALLAS,
    "experimental.pallas_kernels.quantized_matmul_kernel": _PALLAS,
    "experimental.pallas_kernels.ragged_paged_attention_kernel": _PALLAS,
    "experimental.pallas_kernels.ragged_paged_attention_v2": _PALLAS,
    "experimental.pjrt_backend": "Use init_process_group('xla', init_method='xla://').",
    "experimental.plugins": "Set BELLOWS_BACKEND=pjrt, and BELLOWS_PJRT_PLUGIN to the library.",
    "experimental.pytreeify": "Use torch.utils._pytree around the autograd function.",
    "experimental.quantized": "Use experimental.xla_quantized_matmul, or torch._int_mm.",
    "experimental.splash_attention": _PALLAS,
    "experimental.stablehlo_custom_call": (
        "Use torch.library for an operator, and torch.autograd.graph.save_on_cpu to offload."
    ),
    "experimental.unbounded_dynamism_export": _EXPORT,
    "experimental.xla_dynamic_reshape_ops": "Use view and expand, which take dynamic sizes.",
    "experimental.xla_marker": _EXPORT,
    "experimental.xla_mlir_debuginfo": _EXPORT,
    "stablehlo": _EXPORT,
    "tf_saved_model_integration": _EXPORT,
    "utils.buffer_donor_context": _DONORS,
    "utils.checkpoint_tagger": "Use experimental.distributed_checkpoint.CheckpointManager.",
    "utils.closures": "Use xm.add_step_closure.",
    "utils.dlpack": "Use torch.utils.dlpack on tensor.cpu().",
    "utils.keyd_queue": "Use Python's queue module.",
    "utils.stablehlo_test_utils": _EXPORT,
}

# These have the names of the module above them.
PARTS = {
    "amp.autocast_mode",
    "amp.syncfree.adam",
    "amp.syncfree.adamw",
    "amp.syncfree.sgd",
    "distributed.spmd.api",
    "distributed.spmd.xla_sharded_tensor",
    "distributed.spmd.xla_sharding",
    "experimental.distributed_checkpoint.manager",
    "experimental.distributed_checkpoint.planners",
    "experimental.distributed_checkpoint.util",
    "torch_xla",
}

# Names of provided modules. They can be imported too. A star stands for all that the module lacks.
NAMES = {
    "save_as_stablehlo": _EXPORT,
    "save_torch_model_as_stablehlo": _EXPORT,
    "plugins": MODULES["experimental.plugins"],
    "core.xla_model.send": "Use xm.collective_permute, or torch.distributed.send.",
    "core.xla_model.recv": "Use xm.collective_permute, or torch.distributed.recv.",
    "core.xla_model.get_stablehlo_bytecode": "xm.get_stablehlo gives the text.",
    "core.xla_model.check_view_sharing": "Drop the call: views work as in eager.",
    "core.xla_model.ToXlaTensorArena": "Use xm.send_cpu_data_to_device or xm.save.",
    "core.xla_model.CoalescingBuckets": "Give the collective the whole list.",
    "core.xla_model.DeviceContext": "Use torch_xla.device().",
    "distributed.xla_multiprocessing.create_optimized_replica_groups": (
        "Gloo needs no order of replicas. Pass groups=None."
    ),
    "experimental.custom_kernel.*": _PALLAS,
    "utils.utils.for_each_instance": _TREES,
    "utils.utils.for_each_instance_rewrite": _TREES,
}

# For any other name that these modules lack. It may be a slip, so it cannot be imported.
HINTS = {
    "_XLAC": "There is no native module of XLA's. Use the public functions, or torch_bellows'.",
    "core.functions": "Use xm.all_reduce, whose gradient is summed over the processes.",
    "core.xla_env_vars": "Use the variable's name as a string.",
    "debug.metrics_compare_utils": "Compare the results of parse_metrics_report.",
    "debug.profiler": "Use Trace, StepTrace, start_trace, or torch.profiler.",
    "distributed.fsdp": _FSDP,
    "distributed.parallel_loader": "Use MpDeviceLoader.",
    "distributed.spmd": _SPMD,
    "distributed.xla_backend": "Use init_process_group('xla') and torch.distributed.new_group.",
    "distributed.xla_multiprocessing": _PROCESSES,
    "experimental.assume_pure": "There is no JAX. Use assume_pure, or torch.compile.",
    "experimental.gradient_accumulation": "Use gradient_accumulation.",
    "experimental.scan": "Use scan, which is an ordinary loop to autograd.",
    "experimental.xla_quantized_matmul": "Use torch.ops.xla.quantized_matmul.",
    "test.test_utils": "Use multiprocessing to run a test in a process of its own.",
    "utils.checkpoint": "Use checkpoint, or torch.utils.checkpoint.",
    "utils.utils": "Use Python's standard library.",
}
