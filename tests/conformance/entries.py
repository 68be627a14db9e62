"""PyTorch's OpInfo and ModuleInfo databases, as calls that any device can make."""

import dataclasses
import functools
from collections.abc import Callable

import torch
from torch.testing._internal import common_methods_invocations, common_modules

from . import exceptions


@dataclasses.dataclass(frozen=True)
class Call:
    function: Callable
    args: tuple
    kwargs: dict
    # Removes from a result what its gradient is not defined for, such as an eigenvector's sign.
    before_backward: Callable = lambda result: result


# PyTorch's wrapper hides that an entry has drawn random numbers, which the comparison must know.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class Operator:
    kind = "operator"

    def __init__(self, info):
        self.info = info
        self.name = info.full_name
        self.dtypes = info.supported_dtypes("cpu")
        self.in_place = info.inplace_variant
        self.takes_out = info.supports_out
        self.defines_values = self.name not in exceptions.UNINITIALISED

    def calls(self, dtype):
        differentiable = (
            self.info.supports_autograd
            and (dtype.is_floating_point or dtype.is_complex)
            and dtype in self.info.supported_backward_dtypes("cpu")
        )
        samples = self.info.sample_inputs("cpu", dtype, requires_grad=differentiable)
        return [self._call(sample) for sample in samples]

    def bad_calls(self):
        if self.info.error_inputs_func is None:
            return []
        return [self._call(error.sample_input) for error in self.info.error_inputs("cpu")]

    def _call(self, sample):
        function = exceptions.ADAPTERS.get(self.name, lambda op: op)(self.info.op)
        args = (sample.input, *sample.args)
        return Call(function, args, dict(sample.kwargs), sample.output_process_fn_grad)


class Module:
    kind = "module"
    in_place = None
    takes_out = False
    defines_values = True

    def __init__(self, info):
        self.info = info
        self.name = info.name
        self.dtypes = info.supported_dtypes("cpu")

    def calls(self, dtype):
        calls = []
        for training in (True, False) if self.info.train_and_eval_differ else (True,):
            samples = self.info.module_inputs_func(self.info, "cpu", dtype, True, training)
            calls += [self._call(s, dtype, training) for s in samples if s.forward_input]
        return calls

    def bad_calls(self):
        if self.info.module_error_inputs_func is None:
            return []
        errors = self.info.module_error_inputs_func(self.info, "cpu", torch.float32, False, True)
        return [
            self._call(error.module_error_input, torch.float32, True)
            for error in errors
            if error.error_on == common_modules.ModuleErrorEnum.FORWARD_ERROR
        ]

    def _call(self, sample, dtype, training):
        made, given = sample.constructor_input, sample.forward_input
        module = self.info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
        if self.info.is_lazy:
            module(*given.args, **given.kwargs)
        return Call(_forward, (module, *given.args), dict(given.kwargs))


def _forward(module, /, *args, **kwargs):
    return module(*args, **kwargs)


@functools.cache
def all_entries():
    """By name. Modules are `nn.Linear` and so on, which no operator is."""
    operators = map(Operator, common_methods_invocations.op_db)
    modules = map(Module, common_modules.module_db)
    return {entry.name: entry for entry in (*operators, *modules)}
