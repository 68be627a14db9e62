"""`torch.distributed.checkpoint`, in one process. tests/distributed has the sharded models."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import filesystem
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from tests.compare import assert_identical, assert_same
from tests.libraries.support import loader, mlp, on_both
from tests.support import seeded_randn, selected_rows

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def save_now(state, folder):
    dcp.save(state, checkpoint_id=folder)
    return lambda: None


def save_in_background(state, folder):
    return dcp.async_save(state, checkpoint_id=folder).result


def stage_in_background(state, folder):
    stager = DefaultStager(StagingOptions(use_pinned_memory=False, use_shared_memory=False))
    response = dcp.async_save(state, checkpoint_id=folder, async_stager=stager)
    response.staging_completion.result()
    return lambda: (response.upload_completion.result(), stager.close())


each_way = pytest.mark.parametrize("save", [save_now, save_in_background, stage_in_background])


def start(device):
    model = mlp().to(device)
    return model, torch.optim.Adam(model.parameters(), 0.01)


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def epoch(model, optimizer):
    device, losses = model[0].weight.device, []
    for inputs, targets in loader():
        losses.append(nn.functional.mse_loss(model(inputs.to(device)), targets.to(device)))
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses).detach().cpu()


@each_way
def test_training_goes_on_during_a_save_and_resumes_from_it(tmp_path, save):
    def run(device):
        job, resumed = start(device), start(device)
        first = epoch(*job)
        finish = save(state_of(*job), tmp_path / device)
        second = epoch(*job)
        finish()
        state = state_of(*resumed)
        dcp.load(state, checkpoint_id=tmp_path / device)
        set_state_dict(
            *resumed, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        assert_same(epoch(*resumed), second)
        with torch.no_grad():
            return first, second, resumed[0].eval()(seeded_randn(0, 3, 6).to(device)).cpu()

    assert_same(*on_both(run))


def odd_tensors(device):
    table = seeded_randn(0, 4, 6).to(device)
    return {
        "pending": table * 2,
        "view": table[1:, ::2].t(),
        "selection": selected_rows(device),
        "bfloat16": table.bfloat16(),
        "empty": table[:0],
        "host": torch.arange(3),
    }


@each_way
@pytest.mark.parametrize("target", ["cpu", "bellows"])
def test_any_tensor_loads_on_either_device(tmp_path, save, target):
    save(odd_tensors("bellows"), tmp_path)()
    expected = odd_tensors("cpu")
    loaded = {name: torch.zeros_like(x, device=target) for name, x in expected.items()}
    dcp.load(loaded, checkpoint_id=tmp_path)
    assert {x.device.type for x in loaded.values()} == {target}
    assert_identical(loaded, expected)


def test_a_gpu_in_the_machine_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "_get_available_device_type", lambda: "cuda")
    monkeypatch.setattr(filesystem, "_get_device_module", lambda _: torch.bellows)
    dcp.save({"x": torch.arange(3).to("bellows")}, checkpoint_id=tmp_path)
    loaded = {"x": torch.zeros(3, dtype=torch.int64)}
    dcp.load(loaded, checkpoint_id=tmp_path)
    assert loaded["x"].tolist() == [0, 1, 2]
