"""safetensors reads onto the device by its name, and writes from it."""

import pytest
import torch
from torch import nn

from tests.compare import assert_identical, assert_same
from tests.libraries.support import loader, mlp, on_both
from tests.support import seeded_randn, selected_rows

safetensors = pytest.importorskip("safetensors")
files = pytest.importorskip("safetensors.torch")

DTYPES = (torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.bool, torch.complex64)
TENSORS = {
    **{str(dtype): (4 * seeded_randn(0, 3, 2)).to(dtype) for dtype in DTYPES},
    "empty": torch.ones(0, 2),
    "scalar": torch.tensor(2.5),
}


@pytest.fixture
def path(tmp_path):
    files.save_file(TENSORS, tmp_path / "tensors", {"made by": "a test"})
    return tmp_path / "tensors"


@pytest.mark.parametrize("name", ["bellows", "bellows:0", torch.device, 0, "cpu"], ids=str)
def test_a_file_loads_where_it_is_asked_to(path, name):
    device = name("bellows") if callable(name) else name
    loaded = files.load_file(path, device=device)
    assert {x.device.type for x in loaded.values()} == {"cpu" if name == "cpu" else "bellows"}
    assert_identical({key: loaded[key] for key in TENSORS}, TENSORS)


def test_an_open_file_gives_tensors_and_slices(path):
    with safetensors.safe_open(path, "pt", "bellows") as file:
        assert isinstance(file, safetensors.safe_open) and file.metadata() == {"made by": "a test"}
        whole, part = file.get_tensor("torch.int64"), file.get_slice("torch.float32")[1:, :1]
    assert whole.is_bellows and part.is_bellows
    assert_identical([whole, part], [TENSORS["torch.int64"], TENSORS["torch.float32"][1:, :1]])


def test_what_was_loaded_outlives_its_file(path):
    loaded = files.load_file(path, device="bellows")["torch.float32"] * 2
    path.write_bytes(bytes(path.stat().st_size))
    assert_identical(loaded, TENSORS["torch.float32"] * 2)


def test_a_wrong_device_is_refused(path):
    with pytest.raises(safetensors.SafetensorError, match="bellowz is invalid"):
        files.load_file(path, device="bellowz")
    with pytest.raises(RuntimeError, match="there is no device"):
        files.load_file(path, device="bellows:1")


def test_the_device_writes_the_bytes_that_the_cpu_does():
    def contents(device):
        tensors = {name: x.to(device) for name, x in TENSORS.items()}
        return files.save(tensors | {"selection": selected_rows(device)})

    assert contents("bellows") == contents("cpu")


def test_a_late_error_spares_the_file(path):
    before = path.read_bytes()
    rows = torch.ones(4, device="bellows")[torch.tensor([9]).to("bellows")]
    with pytest.raises(IndexError):
        files.save_file({"rows": rows}, path)
    assert path.read_bytes() == before


def test_a_model_with_tied_weights_trains_saves_and_resumes(tmp_path):
    def tied(device):
        model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), mlp()).to(device)
        model[1].weight = model[0].weight
        return model

    def epoch(model, device):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for inputs, targets in loader():
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()
        return loss.item()

    def run(device):
        torch.manual_seed(1)
        model, resumed = tied(device), tied(device)
        first = epoch(model, device)
        with pytest.raises(RuntimeError, match="share memory"):
            files.save_file(model.state_dict(), tmp_path / device)
        files.save_model(model, tmp_path / device)
        files.load_model(resumed, tmp_path / device, device=device)
        second = epoch(resumed, device)
        assert_same(second, epoch(model, device))
        return first, second

    assert_same(*on_both(run))
