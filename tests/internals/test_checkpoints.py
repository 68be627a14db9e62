"""Checkpoints that a released Bellows wrote must load for ever."""

import io
import pickle
import zipfile
from pathlib import Path

import pytest
import torch

from tests.internals.checkpoint_contents import contents, write
from tests.support import run_python
from torch_bellows._patches.patch import applications

FOLDER = Path(__file__).with_name("checkpoints")
FILES = [FOLDER / f"0.1.0-{form}.pt" for form in ("zip", "legacy")]
ON_CPU = {"on_cpu", "view_on_cpu", "generator_state", "next_draw"}
pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)


def check_loading(file, device, **options):
    loaded = torch.load(file, weights_only=True, **options)
    for name, expected in contents("cpu").items():
        assert type(loaded[name]) is type(expected), name
        if isinstance(expected, torch.Tensor):
            assert loaded[name].device.type == ("cpu" if name in ON_CPU else device), name
            torch.testing.assert_close(loaded[name].cpu(), expected, rtol=0, atol=0)
    assert loaded["count"] == 4 and loaded["tied"] is loaded["base"]
    loaded["column"].fill_(-1)
    loaded["on_cpu"].zero_()
    assert loaded["base"][2, 2].item() == loaded["transposed"][2, 1].item() == -1
    assert not loaded["view_on_cpu"].any()


@each_file
def test_it_loads_where_it_was(file):
    check_loading(file, "bellows")


@each_file
def test_it_loads_where_it_is_sent(file):
    check_loading(file, "cpu", map_location="cpu")


@each_file
def test_its_generator_goes_on(file):
    loaded = torch.load(file)
    torch.bellows.set_rng_state(loaded["generator_state"])
    assert torch.equal(torch.rand(4, device="bellows").cpu(), loaded["next_draw"])


def test_it_loads_without_bellows():
    script = """
import sys, torch
from tests.internals.checkpoint_contents import contents
for file in sys.argv[1:]:
    loaded, expected = torch.load(file, weights_only=True), contents("cpu")
    torch.testing.assert_close({name: loaded[name] for name in expected}, expected)
print("torch_bellows" in sys.modules)
"""
    assert run_python("-c", script, *FILES).stdout == "False\n"


def test_what_is_written_today_loads_alike(tmp_path):
    write(tmp_path, "today")
    for form in ("zip", "legacy"):
        check_loading(tmp_path / f"today-{form}.pt", "bellows")


def test_without_a_count_the_fast_pickler_writes_what_pytorch_does(monkeypatch):
    def pickled(saved):
        file = io.BytesIO()
        torch.save(saved, file)
        return zipfile.ZipFile(file).read("archive/data.pkl")

    monkeypatch.delattr(pickle._Pickler, "dump")
    assert b"weight" in pickled(torch.nn.Linear(2, 2, device="bellows").state_dict())
    saved = contents("cpu")
    ours = pickled(saved)
    (stock,) = (each.stock for each in applications if each.patch.attribute == "_save")
    monkeypatch.setattr(torch.serialization, "_save", stock)
    assert ours == pickled(saved)
