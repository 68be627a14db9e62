"""A fixed slice of `python -m tests.conformance`: some of each family, and what once failed."""

import pytest

from tests.conformance.entries import all_entries
from tests.conformance.jobs import Job, run_job

COMPILED = """
    add div.floor_rounding pow eq clamp where lerp masked_fill tril isin lgamma logit ldexp
    bernoulli sum var_mean prod max.reduction_with_dim argmin
    cumsum cummax amax all logsumexp linalg.vector_norm softmax log_softmax
    nn.functional.gelu nn.functional.glu nn.functional.prelu nn.functional.layer_norm
    nn.functional.group_norm nn.functional.batch_norm nn.functional.nll_loss
    nn.functional.binary_cross_entropy nn.functional.huber_loss nn.functional.dropout
    nn.functional.embedding nn.functional.adaptive_max_pool1d nn.functional.pixel_shuffle
    nn.functional.channel_shuffle as_strided permute cat diff index_copy index_add masked_select
    select_scatter sort topk addmm __rmatmul__ nn.functional.scaled_dot_product_attention
    nn.functional.cosine_similarity nn.functional.instance_norm __getitem__
    nn.Linear nn.Conv2d nn.BatchNorm1d nn.CrossEntropyLoss nn.GRUCell
"""
# These take no tensor, and so have no rows to mask.
FACTORIES = ["arange", "linspace", "eye", "zeros", "randint"]
WITH_FALLBACKS = [
    "linalg.cholesky",
    "fft.rfft",
    "mode",
    "cfloat",
    "nn.ReflectionPad3d",
    "take_along_dim",
    "sparse.mm.reduce",
]
IN_OTHER_DTYPES = ["add", "mul", "remainder", "lt", "sum", "cumsum", "amax", "softmax", "where"]
DENSE_MODES = ("static", "masked")
JAGGED = """
    add clamp_min where sum mean amax argmin matmul bmm chunk unflatten masked_select
    nn.functional.linear nn.functional.embedding nn.functional.rms_norm
"""


def run(job, sample_limit=2):
    record = run_job(job, sample_limit)
    assert record.faults == []
    assert record.checks > 0, "nothing was checked"
    return record


@pytest.mark.parametrize("mode", DENSE_MODES)
@pytest.mark.parametrize("name", COMPILED.split())
def test_compiled(name, mode):
    assert run(Job(name, "float32", mode)).fallbacks == []


@pytest.mark.parametrize("name", FACTORIES)
def test_factories(name):
    assert run(Job(name, "float32", "static")).fallbacks == []


@pytest.mark.parametrize("mode", DENSE_MODES)
@pytest.mark.parametrize("name", WITH_FALLBACKS)
def test_with_fallbacks(name, mode):
    run(Job(name, "float32", mode))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in IN_OTHER_DTYPES
        for dtype in ("float64", "bfloat16", "int64", "uint8", "bool")
        if f"torch.{dtype}" in map(str, all_entries()[name].dtypes)
    ],
)
def test_other_dtypes(name, dtype):
    run(Job(name, dtype, "static"))


@pytest.mark.parametrize("name", JAGGED.split())
def test_jagged(name):
    run(Job(name, "float32", "jagged"), sample_limit=7)
