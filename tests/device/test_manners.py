"""What tests/programs/script_manners.py cannot compare with eager: crashes, counters, terminals."""

import unicodedata

import pytest
import torch
import torch.nn.functional as F

import torch_bellows
from tests.compare import assert_same
from tests.support import run_python, seeded_randn

# Each line may raise, but the process must live. A new one, so that a crash fails only this test.
POINTERS = """
import contextlib, inspect, warnings, torch, torch_bellows
warnings.simplefilter("ignore")
aten, device = torch.ops.aten, torch_bellows.device()
on = lambda *values, **options: torch.tensor(values, **options).to(device)
event = torch.Event(device, enable_timing=True)
event.record()

def attempt(name, function, *arguments):
    print(name, flush=True)
    with contextlib.suppress(Exception):
        function(*arguments)

owners = [torch.accelerator, torch.bellows, torch.Stream(device), event, torch.Generator(device)]
for owner in owners:
    for name, member in inspect.getmembers(type(owner) if not inspect.ismodule(owner) else owner):
        if callable(member) and not name.startswith("_"):
            for arguments in ((), (0,), (event,)):
                attempt(name, getattr(owner, name), *arguments)

for make in (lambda: on(1.0, 2, 3, 4), lambda: on(1.0, 2, 3, 4)[on(True, False, True, True)]):
    for storage in (lambda: make().untyped_storage(), lambda: make().untyped_storage()[4:12],
                    lambda: make().storage()):
        for name in dir(storage()):
            for arguments in ((), (2,), (torch.int16,), (storage(),)):
                if not name.startswith("_"):
                    attempt(name, lambda: getattr(storage(), name)(*arguments))
    for name in ("numpy", "tolist", "pin_memory", "__dlpack__", "__array__", "to_mkldnn"):
        attempt(name, getattr(make(), name))
    attempt("apply_", make().apply_, abs)
    attempt("map_", make().cpu().map_, make(), max)
    attempt("DLPack", lambda: torch.from_dlpack(torch.to_dlpack(make())).cpu())
    for name in ("_saturate_weight_to_fp16", "fbgemm_pack_gemm_matrix_fp16",
                 "fbgemm_linear_quantize_weight"):
        attempt(name, getattr(aten, name), make()[None])
    attempt("packed", aten.fbgemm_pack_quantized_matrix, make()[None].char())
    attempt("nested", aten._nested_view_from_buffer, make(), on([1], [2]), on([1], [1]), on(0, 1))
    nested = torch.nested.nested_tensor([make(), make()[:2]], requires_grad=True)
    for name in dir(nested):
        if not name.startswith("__"):
            attempt(name, lambda: getattr(nested, name)())
    weights = [on([1.0], [1.0], [1.0])] * 2
    attempt("gru", aten.gru.data, make()[:3, None], on(2, 1), on([[0.0], [0.0]]), weights, False,
            1, 0.0, False, False)
"""

OBEYED = "\x1b[2J\x07\x08\x9b\u202e"
SCRIPT = f"""
import torch, torch_bellows
x = torch.ones(3).to("bellows")
len(x[x > 0])  # {OBEYED}
try:
    with torch_bellows.strict():
        len(x[x > 1])
except RuntimeError as error:
    print(error)
unread = x[(x * 9).long()]
"""


def test_nothing_reads_memory_at_a_pointer_of_the_device():
    run_python("-c", POINTERS)


def _obeyed(text):
    return {each for each in text if unicodedata.category(each) in ("Cc", "Cf")} - {"\n"}


def test_a_terminal_obeys_nothing_in_a_script_or_its_name(tmp_path):
    script = tmp_path / f"caf\xe9{OBEYED}\r.py"
    script.write_text(SCRIPT, encoding="utf-8")
    page = tmp_path / "report.html"
    result = run_python("-m", "torch_bellows", "run", "--html", page, script, PYTHONUTF8="1")
    assert not _obeyed(result.stdout + result.stderr + page.read_text(encoding="utf-8"))
    shown = ascii(OBEYED)[1:-1]
    assert f"len(x[x > 0])  # {shown}" in result.stdout
    assert f"caf\xe9{shown}\\x0d.py:7)" in result.stdout
    assert "nothing read: IndexError" in result.stderr and shown in result.stderr

    missing = run_python("-m", "torch_bellows", "run", f"{OBEYED}.py", status=2, PYTHONUTF8="1")
    assert not _obeyed(missing.stderr)


def test_sharing_memory_warns_that_writes_are_not_shared(device):
    with pytest.warns(UserWarning, match="sees only its own writes"):
        torch.nn.Linear(2, 2).to(device).share_memory()


def test_a_slice_of_a_storage_must_be_aligned_for_its_tensor(device):
    part = torch.ones(4).to(device).untyped_storage()[1:9]
    with pytest.raises(NotImplementedError, match="from byte 1"):
        torch.empty(0, device=device).set_(part)


def test_these_run_nothing(device):
    x = seeded_randn(1, 6, 1).to(device)
    rows = x[x[:, 0] > 0]._lazy_clone()
    with pytest.warns(UserWarning, match="degrees of freedom"):
        rows.std(1)
    rows.std(0)
    assert not any(torch_bellows.counters().values())


def test_unit_strides_add_nothing_to_the_graph(device):
    pooled, bias = seeded_randn(1, 4, 6, 1, 1).to(device), seeded_randn(2, 6, 1, 1).to(device)
    last = pooled.to(memory_format=torch.channels_last)
    assert last.stride() != pooled.stride()
    assert torch_bellows.graph_text(last * 2 + bias) == torch_bellows.graph_text(pooled * 2 + bias)


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_dropout_is_fused_and_has_a_second_derivative(device, is_causal):
    """With the identity for values, the result is the weights, and shows which were dropped."""
    hosts = [0.5 * seeded_randn(seed, 2, 3, 6, 6) for seed in range(2)]
    hosts.append(torch.eye(6).expand(2, 3, 6, 6).contiguous())

    def penalized(attend, operands):
        leaves = [x.detach().requires_grad_() for x in operands]
        result = attend(*leaves)
        slopes = torch.autograd.grad(result.square().sum(), leaves, create_graph=True)
        return result, slopes, torch.autograd.grad(sum(x.square().mean() for x in slopes), leaves)

    def fused(*operands):
        result = F.scaled_dot_product_attention(*operands, dropout_p=0.25, is_causal=is_causal)
        assert "attention" in torch_bellows.graph_text(result)
        return result

    actual = penalized(fused, [x.to(device) for x in hosts])
    factors = (actual[0].cpu() != 0) / 0.75

    def by_formula(query, key, value):
        scores = query @ key.mT / 6**0.5
        if is_causal:
            scores = scores.masked_fill(torch.ones(6, 6).triu(1).bool(), -torch.inf)
        return (scores.softmax(-1) * factors) @ value

    assert_same(actual, penalized(by_formula, hosts))
    assert torch_bellows.counters()["fallbacks"] == 0
