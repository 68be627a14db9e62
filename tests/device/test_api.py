"""The public names and settings."""

import re
import threading

import pytest
import torch

import torch_bellows
from tests.support import next_line, run_python

GRID = torch.tensor([[1, 0], [0, 0], [2, 3], [0, 0], [0, 4]])


@pytest.fixture
def places(device):
    """Four rows, of at most ten."""
    return GRID.to(device).nonzero().float()


def changed_counters():
    return {name: count for name, count in torch_bellows.counters().items() if count}


def test_the_device_has_a_name(device):
    assert device == torch.device("bellows:0") == torch.ones(1).to("bellows").device


def test_bounds_are_given_without_executing(places):
    assert torch_bellows.bounded_shape(places) == "f32[<=10,2]"
    assert torch_bellows.bounded_shape(places.t()) == "f32[2,<=10]"
    assert torch_bellows.bounded_shape(places.sum(0).long()) == "i64[2]"
    assert torch_bellows.bounded_shape(places.sum()) == "f32[]"
    assert changed_counters() == {}


def test_len_gives_the_true_size(places):
    assert len(places) == 4
    assert torch_bellows.counters()["forced_sizes"] == 1


def test_printing_gives_the_true_size(places):
    assert str(places.shape) == "torch.Size([4, 2])"
    assert f"{places.shape[0]:3d}" == "  4"
    assert str(places).startswith(str(GRID.nonzero().float()).removesuffix(")"))


@pytest.mark.parametrize("force", [len, str, repr], ids=["len", "str", "repr"])
def test_strict_names_the_line_that_forces_a_size(places, force):
    with pytest.raises(RuntimeError, match="strict") as raised, torch_bellows.strict():
        line = next_line()
        force(places)
    assert line in str(raised.value)
    assert len(places) == 4


def test_strict_names_the_line_that_falls_back(device):
    matrix = torch.eye(3, device=device)
    with pytest.raises(RuntimeError, match="linalg_qr") as raised, torch_bellows.strict():
        line = next_line()
        torch.linalg.qr(matrix)
    assert line in str(raised.value)


def test_strict_allows_lazy_work_and_reads(places):
    with torch_bellows.strict():
        assert (places / places.shape[0]).sum().item() == 2.5


def test_strict_nests_and_keeps_to_its_thread(places):
    with torch_bellows.strict():
        with torch_bellows.strict():
            pass
        with pytest.raises(RuntimeError, match="strict"):
            len(places)
        lengths = []
        thread = threading.Thread(target=lambda: lengths.append(len(places)))
        thread.start()
        thread.join()
    assert lengths == [4]


def test_counters_count_and_reset(device):
    names = {"executions", "plans", "compiles", "forced_sizes", "host_reads", "fallbacks"}
    assert names <= torch_bellows.counters().keys()
    for _ in range(3):
        torch_bellows.reset_counters()
        assert changed_counters() == {}
        assert (torch.arange(5.0).to(device) * 2).sum().item() == 20
    assert changed_counters() == {"executions": 1, "host_reads": 1}


def test_sync_runs_what_is_pending_once(device):
    doubled = torch.arange(5.0).to(device) * 2
    torch_bellows.sync()
    torch_bellows.sync(wait=True)
    assert doubled.tolist() == [0, 2, 4, 6, 8]
    assert torch_bellows.counters()["executions"] == 1


def test_graph_text_shows_only_what_these_tensors_need(places):
    wanted, other = places.exp(), places.sin()
    text = torch_bellows.graph_text(wanted).lower()
    assert "exp" in text and "sin" not in text
    assert "sin" in torch_bellows.graph_text(wanted, other).lower()
    assert changed_counters() == {}


@pytest.mark.parametrize("function", [torch_bellows.graph_text, torch_bellows.bounded_shape])
def test_inspection_takes_only_tensors(function):
    with pytest.raises(TypeError, match="takes tensors, not list"):
        function([1, 2])


def test_a_tensor_on_the_cpu_has_no_graph():
    with pytest.raises(ValueError, match="only a tensor on bellows"):
        torch_bellows.graph_text(torch.ones(2))


def test_explain_gives_lines_and_causes(places):
    with torch_bellows.explain() as report:
        forcing = next_line()
        len(places)
        falling_back = next_line()
        torch.linalg.qr(places)
    for line, cause in ((forcing, "forced size"), (falling_back, "aten::linalg_qr")):
        assert re.search(f"{re.escape(line.rpartition('/')[2])}.*{cause}", str(report), re.DOTALL)


@pytest.mark.parametrize(
    ("name", "valid"),
    [
        ("BELLOWS_BACKEND", "cpu, pjrt"),
        ("BELLOWS_SIZES", "symbolic, int"),
        ("BELLOWS_CHECK", "0, 1"),
    ],
)
def test_a_wrong_setting_lists_the_valid_values(name, valid):
    error = run_python("-c", "import torch_bellows", status=1, **{name: "other"}).stderr
    assert f"{name}=other is not valid. The valid values are: {valid}" in error


def test_plain_sizes_are_ints_and_compiled_code_is_kept(tmp_path):
    script = """
import json, torch, torch_bellows
kept = torch.arange(9.0).to("bellows")
kept = kept[kept > 5]
print(json.dumps(kept.shape[0]), kept.sum().item(), torch_bellows.counters()["compiles"] > 0)
"""
    settings = {"BELLOWS_SIZES": "int", "BELLOWS_CACHE_DIR": str(tmp_path)}
    outputs = [run_python("-c", script, **settings).stdout for _ in range(2)]
    assert outputs == ["3 21.0 True\n", "3 21.0 False\n"]
