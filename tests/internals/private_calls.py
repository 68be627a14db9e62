"""The private Python that Bellows calls but does not change."""

from typing import NamedTuple

from torch_bellows._patches.expectations import (
    MISSING,
    Expectation,
    IsA,
    Native,
    Parameters,
    Schema,
)


class Exists(Expectation):
    def __str__(self):
        return "defined"

    def holds_for(self, target):
        return target is not MISSING


class Call(NamedTuple):
    target: str
    expects: Expectation
    file: str

    def manual_row(self):
        return f"| `{self.target.replace(':', '.')}` | {self.expects} | `{self.file}` |"


def _calls(file, targets):
    return [Call(target, expects, file) for target, expects in targets.items()]


_NESTED = "torch.nested._internal"
_OPERANDS = ("query", "key", "value", "attn_mask")
_RAGGED = ("ragged_idx", "min_seqlen", "max_seqlen")

# Instances have these, so the class cannot be asked.
JAGGED_ATTRIBUTES = (
    "_values",
    "_offsets",
    "_lengths",
    "_ragged_idx",
    "_maybe_min_seqlen",
    "_maybe_max_seqlen",
)

CALLS = [
    *_calls(
        "torch_bellows/_capture/reach.py",
        {
            f"torch.nn.modules.module:_global_{kind}_hooks": IsA(dict)
            for kind in ("forward", "forward_pre", "backward")
        },
    ),
    *_calls(
        "torch_bellows/_capture/reach.py",
        {
            f"torch:Tensor.{name}": Native()
            for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
        },
    ),
    *_calls(
        "torch_bellows/_capture/structure.py",
        {"torch.utils._pytree:_get_node_type": Parameters("tree")},
    ),
    *_calls(
        "torch_bellows/_capture/graphs.py",
        {
            "torch._C._autograd:_get_current_graph_task_keep_graph": Native(),
            "torch:UntypedStorage._cdata": Native(),
        },
    ),
    *_calls(
        "torch_bellows/_capture/fused.py",
        {"torch:ops.aten._fused_adam_.default._schema": Exists()},
    ),
    *_calls(
        "torch_bellows/_patches/tracers.py",
        {
            "torch._C:_dispatch_get_registrations_for_dispatch_key": Native(),
            "torch._C:_dispatch_has_kernel_for_dispatch_key": Native(),
        },
    ),
    *_calls("torch_xla/_patches.py", {"torch._dynamo.backends.registry:_COMPILER_FNS": IsA(dict)}),
    *_calls("torch_bellows/_naming.py", {"torch._C:_get_privateuse1_backend_name": Native()}),
    *_calls(
        "torch_bellows/_startup.py",
        {"torch:_register_device_module": Parameters("device_type", "module")},
    ),
    *_calls(
        "torch_bellows/_patches/numbers.py",
        {"torch._C:_SymNode": Native(), "torch:_disable_dynamo": Exists()},
    ),
    *_calls(
        "torch_bellows/_patches/shapes.py",
        {"torch.jit._builtins:_register_builtin": Parameters("fn", "op")},
    ),
    *_calls(
        "torch_bellows/_patches/higher_order.py",
        {"torch._C:_dispatch_key_parse": Native(), "torch._ops:_higher_order_ops": Exists()},
    ),
    *_calls(
        "torch_bellows/_patches/compiling.py",
        {
            "torch:_TorchCompileInductorWrapper": Exists(),
            "torch._dynamo.eval_frame:innermost_fn": Exists(),
            "torch._dynamo.eval_frame:innermost_backend": Exists(),
            "torch._dynamo.eval_frame:skip_code": Exists(),
            "torch.utils._pytree:tree_leaves": Exists(),
        },
    ),
    *_calls(
        "torch_bellows/_patches/flex_attention.py",
        {
            "torch.nn.attention.flex_attention:_WARNINGS_SHOWN": IsA(set),
            "torch._higher_order_ops.flex_attention:sdpa_dense": Exists(),
        },
    ),
    *_calls(
        "torch_bellows/_patches/distributed_attention.py",
        {
            f"torch:ops.aten._scaled_dot_product_fused_attention_overrideable{suffix}": Exists()
            for suffix in ("", "_backward")
        },
    ),
    *_calls("torch_bellows/_patches/optimizers.py", {"torch:_disable_dynamo": Exists()}),
    *_calls("torch_bellows/_patches/saving.py", {"sys:_getframe": Native()}),
    *_calls("torch_bellows/_patches/table/transforms.py", {"torch._C:_ImperativeEngine": Native()}),
    *_calls(
        "torch_bellows/_patches/pickling.py",
        {
            "torch._utils:_rebuild_sparse_tensor": Parameters("layout", "data"),
            "torch:Tensor._indices": Native(),
            "torch:Tensor._values": Native(),
        },
    ),
    *_calls("torch_bellows/_patches/processes.py", {"torch:UntypedStorage._new_shared": Exists()}),
    *_calls(
        "torch_bellows/_patches/expectations.py",
        {"torch:ops.aten.squeeze.default._schema": Native()},
    ),
    *_calls(
        "torch_bellows/_jagged.py",
        {
            f"{_NESTED}.sdpa:jagged_scaled_dot_product_attention": Parameters(
                *_OPERANDS, "dropout_p", "is_causal", "scale", "enable_gqa"
            ),
            f"{_NESTED}.sdpa:_autocast": Parameters(*_OPERANDS),
            f"{_NESTED}.sdpa:_validate_sdpa_input": Parameters(
                *_OPERANDS, "dropout_p", "is_causal", "scale"
            ),
            f"{_NESTED}.ops:_get_padding_value": Parameters("dtype", "padding_type"),
            f"{_NESTED}.nested_tensor:nested_from_padded": Parameters(
                "padded", "offsets", *_RAGGED, "sum_S"
            ),
            f"{_NESTED}.nested_tensor:nested_view_from_values_offsets_lengths": Parameters(
                "values", "offsets", "lengths", *_RAGGED
            ),
            "torch:_check": Parameters("cond", "message"),
            "torch:_assert_async": Native(),
            "torch:ops.aten._efficient_attention_forward": Exists(),
            "torch:ops.aten._padded_dense_to_jagged_forward.default": Schema(
                "aten::_padded_dense_to_jagged_forward"
                "(Tensor dense, Tensor[] offsets, SymInt? total_L=None) -> Tensor"
            ),
        },
    ),
    *_calls(
        "torch_xla/_collectives.py",
        {
            "torch.distributed.distributed_c10d:_get_default_store": Parameters(),
            "torch.distributed:ProcessGroup._set_default_backend": Native(),
            "torch.distributed:ProcessGroup._register_backend": Native(),
        },
    ),
    *_calls(
        "torch_xla/distributed/spmd/_sharded_tensor.py",
        {"torch._C:_disabled_torch_function_impl": Native()},
    ),
    *_calls("torch_xla/debug/_profiling.py", {"torch.profiler:_ExperimentalConfig": Exists()}),
    *_calls("torch_xla/experimental/xla_quantized_matmul.py", {"torch:_int_mm": Native()}),
    *_calls(
        "torch_xla/distributed/fsdp/_mesh.py",
        {
            "torch._C._distributed_c10d:_register_process_group": Native(),
            "torch._C._distributed_c10d:_unregister_process_group": Native(),
            "torch.distributed:ProcessGroup._set_group_name": Native(),
        },
    ),
]
