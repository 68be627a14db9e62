"""What the user can do about each cause of lost time. That never includes editing a library."""

import re

from torch_bellows import _C
from torch_bellows._report.places import Place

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
    "settings": "Set the matmul precision and deterministic algorithms once, at the start.",
    "wiring": "Record the same operators in the same order in every step.",
    "dtype": "Keep each dtype the same from step to step, and pass 1.0, not 1, where floats vary.",
    "rank": "Keep the number of dimensions the same from step to step.",
    "constant": "A few special values are compiled in. Pass one that varies as a tensor.",
    "dimensions": "Keep the dimensions that operators work along the same from step to step.",
    "kept": "Keep or drop the same tensors in every step.",
    "sizes": "A plain size of 0 or 1 takes other paths. Pad such a batch, or use drop_last.",
}

_FOR_MISSED_REPLAYS = {
    "read on the host": "Return the tensor, and read it after the call.",
    "plain number": "Write x.shape[0] for len(x), and do not convert a size with int().",
    "requires grad": "Capture the whole step, call it under no_grad, or use torch.compile.",
    "not a plain tensor": "Move the batch to the device before the call.",
    "not one of its arguments": "Pass the number as an argument, or keep it in a device tensor.",
    "random numbers on the host": "Draw them on the device, or pass them as arguments.",
    "from the host": "Pass the tensor as an argument.",
    "other tensors": "Keep the state in one tensor, and change that in place with copy_().",
}

# Lines of libraries that an argument of the user's turns off, by their place and their text.
_FOR_LIBRARIES = {
    r"^transformers/trainer\.py:.*isnan\(tr_loss_step": (
        "Pass logging_nan_inf_filter=False to TrainingArguments."
    ),
}

# Such a line only starts gradients or updates. They are PyTorch's code, which a report passes over.
_RUNS_PYTORCHS_CODE = r"^([\w, ]+ = )?[\w.]+(\(\w*\))?\.(backward\(|grad\(\w+,|step\((closure)?\))"


def for_forced_size(place: Place) -> str:
    if not _C.sizes_are_symbolic():
        return "Counts are plain ints here. With BELLOWS_SIZES=symbolic they stay in the graph."
    if (source := _editable_source(place)) is None:
        return _library_setting(place)
    for pattern, advice in _FOR_FORCED_SIZES.items():
        if re.search(pattern, source):
            return advice
    return (
        "Something here needs the true size. If two sizes are equal, say so with "
        "torch._check(a == b); otherwise move this line after the step."
    )


def for_new_graph(topic: str, place: Place) -> str:
    advice = _FOR_NEW_GRAPHS.get(topic, "")
    # The place is where the graph ran. Under a library's loop, the model may still be the user's.
    return f"If your code or data causes it: {advice}" if advice and place.library else advice


def for_fallback(operator: str, place: Place) -> str:
    if _editable_source(place) is None:
        return ""
    if operator.startswith("aten::"):
        return "Write it in simpler operators, or move it to the start or the end of the step."
    return "A custom operator cannot be fused. Call it at the start or the end of the step."


def for_missed_replay(reason: str) -> str:
    return next((advice for key, advice in _FOR_MISSED_REPLAYS.items() if key in reason), "")


def for_early_execution(cause: str, place: Place, has_steps: bool) -> str:
    if "its limit" in cause:
        loop = "any loop of yours around this call" if place.library else "the loop"
        return f"Call torch_bellows.sync() once in each turn of {loop}." if place.user else ""
    if _editable_source(place) is None:
        return _library_setting(place)
    if "read on the host" in cause and has_steps:
        return "Read it after optimizer.step(), when it has been computed anyway."
    return ""


def _editable_source(place: Place) -> str | None:
    """The text of the line that asked for the work, if the user wrote it."""
    if place.library or not place.user or re.search(_RUNS_PYTORCHS_CODE, place.user.text):
        return None
    return place.user.text


def _library_setting(place: Place) -> str:
    line = " ".join(place.library or ())
    return next((advice for key, advice in _FOR_LIBRARIES.items() if re.search(key, line)), "")
