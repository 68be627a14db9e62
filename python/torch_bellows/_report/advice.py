"""What to do about each cause of lost time."""

import re

from torch_bellows import _C

# The runtime knows only that a size was asked for. The user's line mostly shows who asked.
_FOR_FORCED_SIZES = {
    r"squeeze_?\(\s*\)|torch\.squeeze\([^,]*\)": (
        "Name the dimension, as in squeeze(1). squeeze() must know whether the count is 1."
    ),
    r"^assert\b": "Use torch._check(condition), which is checked when the step runs.",
    r"^(if|elif|while)\b|\sif\s": (
        "A branch needs the count. Operators accept empty tensors, so the test can often go; "
        "otherwise choose with torch.where."
    ),
    r"^for\b|\brange\(|\.(unbind|split|tolist)\(": (
        "A Python loop or list needs the count. Work on all rows at once, or loop after the step."
    ),
    r"\blen\(": "Write x.shape[0] for len(x). len() must return a plain int.",
    r"\b(print|str|repr|format)\(|\bf[\"']": (
        "Show torch_bellows.bounded_shape(x), or print after the step."
    ),
    r"\b(int|float|max|min)\(": (
        "Do not convert: arithmetic on a size stays lazy, as do torch.sym_max and sym_min."
    ),
}

_FOR_NEW_GRAPHS = {
    "operations": "Record the same operators in every step. torch.where can replace a branch.",
    "wiring": "Record the same operators in the same order in every step.",
    "dtype": "Keep each dtype the same from step to step, and pass 1.0, not 1, where floats vary.",
    "rank": "Keep the number of dimensions the same from step to step.",
    "constant": "A few special values are compiled in. Pass one that varies as a tensor.",
    "dimensions": "Keep the dimensions that operators work along the same from step to step.",
    "kept": "Keep or drop the same tensors in every step.",
    "sizes": "A plain size of 0 or 1 takes other paths. Pad such a batch, or use drop_last.",
}


def for_forced_size(source: str) -> str:
    if not _C.sizes_are_symbolic():
        return "Counts are plain ints here. With BELLOWS_SIZES=symbolic they stay in the graph."
    for pattern, advice in _FOR_FORCED_SIZES.items():
        if re.search(pattern, source):
            return advice
    return (
        "Something here needs the true size. If two sizes are equal, say so with "
        "torch._check(a == b); otherwise move this line after the step."
    )


def for_new_graph(topic: str) -> str:
    return _FOR_NEW_GRAPHS.get(topic, "")


def for_fallback(operator: str) -> str:
    if operator.startswith("aten::"):
        return "Write it in simpler operators, or move it to the start or the end of the step."
    return "A custom operator cannot be fused. Call it at the start or the end of the step."


def for_early_execution(cause: str, has_steps: bool) -> str:
    if "its limit" in cause:
        return "Call torch_bellows.sync() once in each turn of the loop."
    if "read on the host" in cause and has_steps:
        return "Read it after optimizer.step(), when it has been computed anyway."
    return ""
