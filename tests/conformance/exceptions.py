"""Where Bellows is known to differ from eager, and where the samples need help."""

import dataclasses
import re

import torch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """Excuses only what its reason explains, and must excuse something in each of its jobs."""

    reason: str
    names: tuple
    dtypes: tuple
    modes: tuple
    # The checks' labels, without the sample's number.
    checks: tuple
    # Never a crash, nor a value but through rounding or a fault of eager's.
    kind: str
    # A regular expression for the start of the fault's detail.
    detail: str
    # For rounding: the greatest absolute difference that it excuses.
    at_most: float | None = None
    # Need not show in every run: eager's answer depends on the processor or on stray memory.
    is_sporadic: bool = False

    def applies_to(self, job):
        return job.name in self.names and job.dtype in self.dtypes and job.mode in self.modes

    def excuses(self, job, fault):
        return (
            self.applies_to(job)
            and fault["kind"] == self.kind
            and fault["check"].rpartition(", ")[2] in self.checks
            and re.match(self.detail, fault["detail"]) is not None
            and (self.at_most is None or _greatest_difference(fault) <= self.at_most)
        )


def _greatest_difference(fault):
    found = re.search(r"[Aa]bsolute difference: (\S+)", fault["detail"])
    return float(found[1]) if found else float("inf")


WIDE_FLOATS = ("float32", "float64")
NARROW_FLOATS = ("bfloat16", "float16")
FLOATS = (*WIDE_FLOATS, *NARROW_FLOATS)
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
STATIC, MASKED = ("static",), ("masked",)
NOT_CLOSE = "(Tensor-likes|Scalars) are not close"

DIFFERENCES = (
    Difference(
        reason="With two observations the weights' gradient is exactly 0, and what is computed is "
        "rounding noise, in eager too. In one sample eager's noise happens to be 0, and Bellows' "
        "is 3e-5.",
        names=("cov",),
        dtypes=("float32",),
        modes=STATIC + MASKED,
        checks=("plain", "gaps", "permuted", "all of the rows"),
        kind="value",
        detail=f"gradient 1: {NOT_CLOSE}",
        at_most=1e-4,
    ),
    Difference(
        reason="In one sample, the softmax's gradient cancels nearly to 0 and is then multiplied "
        "by large keys. Gradients of up to 19 are off by 5e-5, which is 7 times eager's own error.",
        names=("nn.MultiheadAttention",),
        dtypes=("float32",),
        modes=MASKED,
        checks=("plain", "all of the rows"),
        kind="value",
        detail=f"gradient 0: {NOT_CLOSE}",
        at_most=1e-4,
    ),
    Difference(
        reason="Where a count leaves no classes, a target raises `IndexError`, which eager "
        "overlooks.",
        names=("nn.functional.nll_loss",),
        dtypes=FLOATS,
        modes=MASKED,
        checks=("none of the rows",),
        kind="raises",
        detail=r"IndexError: Target \d+ is out of bounds",
    ),
    Difference(
        reason="Where a count no longer fits a padding mask, a check in the graph raises "
        "`RuntimeError`, and eager `AssertionError`.",
        names=("nn.Transformer", "nn.TransformerDecoderLayer"),
        dtypes=WIDE_FLOATS,
        modes=MASKED,
        checks=("one of the rows", "none of the rows"),
        kind="error type",
        detail="RuntimeError: a data-dependent size does not meet .*, in place of "
        "AssertionError: Expected key_padded_mask",
    ),
    Difference(
        reason="An empty `out=` tensor is resized, where eager raises.",
        names=("normal.number_mean",),
        dtypes=FLOATS,
        modes=STATIC + MASKED,
        checks=("empty out=",),
        kind="accepts",
        detail=r"RuntimeError: The size of tensor a \(\d+\) must match the size of tensor b \(0\)",
    ),
    Difference(
        reason="The gradient works for scores in any layout, where eager raises for some.",
        names=("nn.functional.nll_loss", "nn.NLLLoss"),
        dtypes=FLOATS,
        modes=STATIC,
        checks=("permuted",),
        kind="accepts",
        detail="backward: RuntimeError: grad_input must be contiguous",
    ),
    Difference(
        reason="A wrong `output_size` raises even if a count leaves no rows, where eager ignores "
        "it.",
        names=("repeat_interleave",),
        dtypes=(*FLOATS, *INTEGERS, "bool"),
        modes=MASKED,
        checks=("none of the rows",),
        kind="raises",
        detail="RuntimeError: allocated size does not match required size",
    ),
    Difference(
        reason="Where a count leaves no elements, weighted bins are float zeros and eager's are "
        "integer zeros: a dtype cannot depend on data.",
        names=("bincount",),
        dtypes=INTEGERS,
        modes=MASKED,
        checks=("none of the rows",),
        kind="value",
        detail=r"result 0 is \(torch.float64, (.*)\), not \(torch.int64, \1\)",
    ),
    Difference(
        reason="With no rows, eager fails inside its own kernel for integers.",
        names=("addbmm",),
        dtypes=INTEGERS,
        modes=MASKED,
        checks=("none of the rows",),
        kind="accepts",
        detail="RuntimeError: result type Float can't be cast to the desired output type",
    ),
    Difference(
        reason="With one row, eager fails inside its own kernel for narrow floats.",
        names=("index_reduce.prod",),
        dtypes=NARROW_FLOATS,
        modes=MASKED,
        checks=("one of the rows",),
        kind="accepts",
        detail=r"RuntimeError: iter.ninputs\(\) == traits::arity INTERNAL ASSERT FAILED",
    ),
    Difference(
        reason="A narrow float volume stays channels last. Whether eager's does depends on the "
        "processor.",
        names=("nn.functional.conv_transpose3d",),
        dtypes=NARROW_FLOATS,
        modes=STATIC,
        checks=("permuted",),
        kind="strides",
        detail=r"result 0: \((\w+, )?1, .* in place of \(.*, 1\)$",
        is_sporadic=True,
    ),
    Difference(
        reason="In a batch of two the gradient cancels to 0, and rounding leaves 5e-4 of it. Eager "
        "leaves as much for a contiguous input, and none for one with gaps.",
        names=("_batch_norm_with_update", "_native_batch_norm_legit", "native_batch_norm"),
        dtypes=("float16",),
        modes=STATIC,
        checks=("gaps",),
        kind="value",
        detail=f"gradient 0: {NOT_CLOSE}",
        at_most=1e-3,
    ),
    Difference(
        reason="PyTorch sums narrow floats in float32 by default only on the CPU. Elsewhere, as "
        "here, it rounds each chunk.",
        names=(
            "nn.LinearCrossEntropyLoss",
            "nn.functional.linear_cross_entropy.chunked",
            "nn.functional.linear_cross_entropy.chunked_none",
        ),
        dtypes=NARROW_FLOATS,
        modes=STATIC + MASKED,
        checks=("plain", "gaps", "permuted", "all of the rows", "one of the rows"),
        kind="value",
        detail=rf"(result|gradient) \d: {NOT_CLOSE}",
        at_most=0.05,
    ),
    Difference(
        reason="Eager's values are wrong for an `out=` tensor with gaps. In float32 too, where "
        "Bellows passes by agreeing with a contiguous run in float64.",
        names=("nn.functional.avg_pool3d",),
        dtypes=("float64",),
        modes=STATIC,
        checks=("out= with gaps",),
        kind="value",
        detail=f"(result 0|argument 1): {NOT_CLOSE}",
    ),
    Difference(
        reason="Where the last dimension is not contiguous, eager's kernel gives wrong values that "
        "change from call to call. A direct call on the device falls back to that kernel.",
        names=("torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",),
        dtypes=FLOATS,
        modes=STATIC,
        checks=("permuted",),
        kind="value",
        detail=f"result 0: {NOT_CLOSE}",
        is_sporadic=True,
    ),
    Difference(
        reason="Eager reads the wrong labels from concatenated int64 targets with gaps.",
        names=("nn.CTCLoss",),
        dtypes=WIDE_FLOATS,
        modes=STATIC,
        checks=("gaps",),
        kind="value",
        detail=f"(result|gradient) 0: {NOT_CLOSE}",
    ),
)

# Entries whose results have a shape and strides to compare, but no values.
UNINITIALISED = (
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
)

_UNINITIALISED_LOSS = "without rows, eager returns uninitialised memory"
_UNSHUFFLED = "without rows, eager's result or gradient keeps the shape of its input"
_UNCHECKED_SIZES = "eager reads out of bounds when sizes disagree"

# Entries for which eager gives no answer to compare with once rows are taken away.
KEEPS_ITS_ROWS = {
    "native_batch_norm": _UNCHECKED_SIZES,
    "_native_batch_norm_legit": _UNCHECKED_SIZES,
    "_batch_norm_with_update": _UNCHECKED_SIZES,
    "nn.functional.pdist": "eager's gradient crashes without rows",
    "nn.functional.multi_margin_loss": _UNINITIALISED_LOSS,
    "nn.functional.multilabel_margin_loss": _UNINITIALISED_LOSS,
    "nn.functional.pixel_shuffle": _UNSHUFFLED,
    "nn.functional.pixel_unshuffle": _UNSHUFFLED,
    "_segment_reduce.lengths": _UNCHECKED_SIZES,
    "_segment_reduce.offsets": _UNCHECKED_SIZES,
    "nn.MultiMarginLoss": _UNINITIALISED_LOSS,
    "nn.MultiLabelMarginLoss": _UNINITIALISED_LOSS,
    "addmv": "without rows, eager's result has the shape of the addend",
    "resize_": "the elements that it adds are uninitialised",
    "resize_as_": "the elements that it adds are uninitialised",
}


def _with_sections_on_the_cpu(op):
    def split(tensor, sections, *args):
        return op(tensor, sections.cpu() if isinstance(sections, torch.Tensor) else sections, *args)

    return split


def _with_ties_in_order(op):
    """An unstable sort may order ties as it likes, and the narrower dtypes are full of them."""

    def sort(tensor, dim=-1, descending=False, stable=False, **kwargs):
        stable = stable or tensor.dtype != torch.float32
        return op(tensor, dim=dim, descending=descending, stable=stable, **kwargs)

    return sort


def _with_columns_in_order(op):
    def sort(tensor, **kwargs):
        if tensor.dtype == torch.float32 or kwargs:
            return op(tensor, **kwargs)
        return tensor.sort(dim=0, stable=True).values

    return sort


def _with_elements_for_positions(op):
    """Any of several equal elements may be picked, so what a position holds is compared."""

    def pick(tensor, k, dim=-1, *args, **kwargs):
        if tensor.dtype in (torch.float32, torch.float64):
            return op(tensor, k, dim, *args, **kwargs)
        values, positions = op(tensor.detach(), k, dim, *args, **kwargs)
        aligned = positions if positions.dim() == tensor.dim() else positions.unsqueeze(dim)
        picked = tensor.detach().gather(dim, aligned)
        aligned.copy_(picked.view(torch.int16) if picked.is_floating_point() else picked)
        return values, positions

    return pick


# Wrappers around an entry's function.
ADAPTERS = {
    "tensor_split": _with_sections_on_the_cpu,
    "msort": _with_columns_in_order,
    "kthvalue": _with_elements_for_positions,
    "topk": _with_elements_for_positions,
    "sort": _with_ties_in_order,
    "argsort": _with_ties_in_order,
}


def excuse(job, fault):
    """The known difference that this fault is, or None."""
    return next((known for known in DIFFERENCES if known.excuses(job, fault)), None)


def idle(job, faults):
    """The known differences of this job that excuse none of its faults."""
    return [
        known
        for known in DIFFERENCES
        if known.applies_to(job)
        and not known.is_sporadic
        and not any(known.excuses(job, fault) for fault in faults)
    ]
