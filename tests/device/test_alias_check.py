"""BELLOWS_CHECK=1 holds each operator's result to its schema's alias annotations."""

import json
from textwrap import dedent

from tests.support import run_python

OPERATORS = """
    import json
    import torch, torch_bellows

    library = torch.library.Library("aliasing", "DEF")
    kernels = {
        "true_view(Tensor(a) x) -> Tensor(a)": lambda x: x.view(2, 2),
        "true_copy(Tensor x) -> Tensor": lambda x: x.clone(),
        "false_view(Tensor(a) x) -> Tensor(a)": lambda x: x.clone(),
        "false_copy(Tensor x) -> Tensor": lambda x: x.view(2, 2),
        "false_chunks(Tensor(a -> *) x) -> Tensor(a)[]": lambda x: [x[:2], x[2:].clone()],
    }
    errors = {}
    for schema, kernel in kernels.items():
        name = library.define(schema)
        library.impl(name, kernel, "PrivateUse1")
        try:
            getattr(torch.ops.aliasing, name)(torch.ones(4, device="bellows"))
        except RuntimeError as error:
            errors[name] = str(error)
    print(json.dumps(errors))
"""


def errors_with(check):
    return json.loads(run_python("-c", dedent(OPERATORS), BELLOWS_CHECK=check).stdout)


def test_an_operator_that_breaks_its_schema_is_caught():
    errors = errors_with("1")
    assert list(errors) == ["false_view", "false_copy", "false_chunks"]
    assert "must alias 'x', but shares no storage" in errors["false_view"]
    assert "must alias 'x', but shares no storage" in errors["false_chunks"]
    assert "must be a new tensor, but aliases 'x'" in errors["false_copy"]


def test_nothing_is_checked_unless_asked():
    assert errors_with("0") == {}
