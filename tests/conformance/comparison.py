"""Decides whether an outcome on the device is eager's."""

import dataclasses

import torch

from tests.compare import assert_same, tolerance

# Two orders of rounding err alike, but not equally.
ERROR_RATIO = 4
# An error of more roundings than this is a fault of eager's, and earns Bellows no more room.
MOST_ROUNDINGS = 10_000


@dataclasses.dataclass(frozen=True)
class Fault:
    # "raises", "accepts", "error type", "value", "aliasing" or "strides"; from outside, "crash".
    kind: str
    detail: str


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _compare_errors(actual, expected):
    if expected is None:
        return actual and Fault("raises", summary(actual))
    if actual is None:
        return Fault("accepts", summary(expected))
    if not isinstance(actual, type(expected)):
        return Fault("error type", f"{summary(actual)}, in place of {summary(expected)}")
    return None


def _dense(value):
    is_sparse = isinstance(value, torch.Tensor) and value.layout != torch.strided
    return value.to_dense() if is_sparse else value


def _mismatch(actual, expected):
    if isinstance(expected, float):
        # Numbers come from `item()` and the like, which round nothing.
        actual, expected = torch.tensor([actual, expected], dtype=torch.float64)
    try:
        assert_same(_dense(actual), _dense(expected))
    except AssertionError as error:
        return " ".join(str(error).removeprefix("value: ").split())
    return None


def _description(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(value.shape), value.layout
    return type(value)


def _is_as_accurate(actual, expected, exact):
    """Whether rounding explains a mismatch, judged by how far eager is from its own float64."""
    if not isinstance(exact, torch.Tensor) or exact.shape != expected.shape:
        return False
    actual, expected, exact = map(_dense, (actual, expected, exact))
    if not expected.is_floating_point() and not expected.is_complex():
        return False
    rtol, atol = tolerance(expected.dtype)
    usual = atol + rtol * exact.abs().nan_to_num(0, 0, 0)
    eager_error = (expected - exact).abs().nan_to_num(0, 0, 0)
    # Eager's error counts in units of each element's own tolerance. The error of a large element
    # then buys nothing for a small one.
    most_units = MOST_ROUNDINGS * torch.finfo(expected.dtype).eps / atol
    units = (eager_error / usual).max().clamp(max=most_units)
    scaled_error = (units * usual).clamp(max=eager_error.max())
    is_accurate = (actual - exact).abs() <= usual + ERROR_RATIO * scaled_error
    is_close = torch.isclose(actual, expected, rtol, atol, equal_nan=True)
    return bool((is_close | is_accurate).all())


def _value_faults(actual, expected, exact_values, defines_values):
    has_gradients = actual.backward_error is None and expected.backward_error is None
    got_roles, wanted_roles = (
        [role for role in outcome.values if has_gradients or "gradient" not in role]
        for outcome in (actual, expected)
    )
    if set(got_roles) != set(wanted_roles):
        yield Fault("value", f"has {got_roles} in place of {wanted_roles}")
    for role in filter(got_roles.__contains__, wanted_roles):
        got, wanted = actual.values[role], expected.values[role]
        if _description(got) != _description(wanted):
            yield Fault("value", f"{role} is {_description(got)}, not {_description(wanted)}")
        elif defines_values and not expected.is_random and got is not wanted:
            mismatch = _mismatch(got, wanted)
            if mismatch and not _is_as_accurate(got, wanted, exact_values().get(role)):
                yield Fault("value", f"{role}: {mismatch}")


def _differing(kind, actual, expected):
    for role in dict.fromkeys([*expected, *actual]):
        if actual.get(role) != expected.get(role):
            yield Fault(kind, f"{role}: {actual.get(role)} in place of {expected.get(role)}")


def compare(actual, expected, exact_values, defines_values=True):
    """Every fault, so that none hides behind one that is excused.

    `exact_values()` gives eager's values in float64.
    """
    if expected.error is not None or actual.error is not None:
        # A check that depends on data may surface at any point of the step.
        fault = _compare_errors(
            actual.error or actual.backward_error, expected.error or expected.backward_error
        )
        return [fault] if fault else []
    faults = []
    if fault := _compare_errors(actual.backward_error, expected.backward_error):
        faults.append(Fault(fault.kind, f"backward: {fault.detail}"))
    faults += _value_faults(actual, expected, exact_values, defines_values)
    faults += _differing("aliasing", actual.aliases, expected.aliases)
    faults += _differing("strides", actual.strides, expected.strides)
    return faults
