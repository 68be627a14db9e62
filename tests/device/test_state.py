"""Sharing, copying, saving and loading."""

import copy
import io
import pickle
from textwrap import dedent

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torch_bellows  # noqa: F401
from tests.compare import assert_same
from tests.device.support import (
    assert_as_eager,
    batch,
    classifier,
    train_step,
)
from tests.support import run_python


def tied_model(device):
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
    model[1].weight = model[0].weight
    return model.to(device)


def test_tied_weights_stay_tied():
    def program(device):
        model, words = tied_model(device), torch.randint(7, (9,)).to(device)
        twin = copy.deepcopy(model)
        train_step(model, torch.optim.SGD(model.parameters(), 0.5), words, words)
        for tied in (model, twin, copy.deepcopy(model).cpu()):
            assert tied[1].weight is tied[0].weight
        return model.state_dict(), twin.state_dict()

    assert_as_eager(program)


def test_deepcopy_keeps_views_together_and_apart_from_the_original():
    def program(device):
        x = torch.randn(6, 3).to(device)
        rows = x[x[:, 0] > 0]
        copies = copy.deepcopy([x, x[1], rows, rows[:, 1]])
        copies[1].add_(1)
        copies[3].zero_()
        return x, rows, copies

    assert_as_eager(program)


def test_data_shares_and_replaces_storage():
    def program(device):
        weight = nn.Parameter(torch.randn(8).to(device))
        before, alias = weight.detach() * 1, weight.data
        alias.mul_(2)
        doubled = weight.detach() * 1
        weight.data = alias[alias > 0]
        weight.square().sum().backward()
        return before, doubled, alias, weight, weight.grad

    assert_as_eager(program)


@pytest.mark.parametrize("zipped", [True, False])
def test_save_and_load_keep_device_and_sharing(zipped):
    def program(device):
        x, file = torch.randn(6, 3).to(device) * 2, io.BytesIO()
        saved = [x, x[2:, 1], x[x > 0], x.to(torch.bfloat16), x.relu().to_sparse()]
        torch.save([saved, torch.ones(2)], file, _use_new_zipfile_serialization=zipped)
        loaded, unmoved = torch.load(io.BytesIO(file.getvalue()))
        assert {tensor.device.type for tensor in loaded} == {device} and unmoved.is_cpu
        assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0][0].is_cpu
        assert pickle.loads(pickle.dumps(x)).device == x.device
        loaded[1].zero_()
        return loaded

    assert_as_eager(program)


def test_training_resumes_from_a_checkpoint(tmp_path):
    model, resumed, data = classifier("bellows"), classifier("bellows"), batch("bellows")
    optimizer, resumed_optimizer = (torch.optim.Adam(m.parameters()) for m in (model, resumed))
    train_step(model, optimizer, *data)
    torch.save([model.state_dict(), optimizer.state_dict()], tmp_path / "checkpoint.pt")
    weights, moments = torch.load(tmp_path / "checkpoint.pt", mmap=True)
    resumed.load_state_dict(weights)
    resumed_optimizer.load_state_dict(moments)
    train_step(model, optimizer, *data)
    train_step(resumed, resumed_optimizer, *data)
    assert_same(resumed.state_dict(), model.state_dict())


def test_a_checkpoint_opens_without_bellows(tmp_path):
    def contents(device):
        torch.manual_seed(0)
        model, (inputs, labels) = classifier(device), batch(device)
        optimizer = torch.optim.Adam(model.parameters())
        train_step(model, optimizer, inputs, labels)
        sparse = labels.to_sparse(), inputs.to_sparse_csr(), inputs.to_sparse_csc()
        others = inputs[labels > 0], *sparse, labels[labels > 0].size(0)
        return [model.state_dict(), optimizer.state_dict()["state"], *others]

    torch.save(contents("bellows"), tmp_path / "bellows.pt")
    torch.save(contents("cpu"), tmp_path / "cpu.pt")
    source = """
        import sys
        sys.modules["torch_bellows"] = None
        import torch
        loaded = torch.load(sys.argv[1] + "/bellows.pt", weights_only=True)
        torch.testing.assert_close(loaded, torch.load(sys.argv[1] + "/cpu.pt"))
        print(type(loaded[-1]))
    """
    assert "'int'" in run_python("-c", dedent(source), tmp_path).stdout


def test_safetensors(tmp_path):
    path, model, other = tmp_path / "model.safetensors", *map(tied_model, ["bellows"] * 2)
    with torch.no_grad():
        model[0].weight.mul_(2)
    safetensors.torch.save_model(model, path)
    safetensors.torch.load_model(other, path)
    assert torch.equal(other[1].weight, model[1].weight)

    x = torch.arange(6.0).to("bellows")
    safetensors.torch.save_file({"all": x + 1, "some": x[x > 2]}, path)
    loaded = safetensors.torch.load_file(path)
    assert {name: x.tolist() for name, x in loaded.items()} == {
        "all": [1, 2, 3, 4, 5, 6],
        "some": [3, 4, 5],
    }


def test_data_loader_with_forked_workers_and_pinned_memory():
    def program(device):
        model, data = classifier(device), TensorDataset(*batch("cpu", 30))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        loader = DataLoader(
            data, 10, num_workers=2, pin_memory=True, multiprocessing_context="fork"
        )
        losses = []
        # The second epoch forks a process that has compiled and run steps.
        for _ in range(2):
            for tensors in loader:
                assert all(tensor.is_pinned() for tensor in tensors)
                moved = (tensor.to(device, non_blocking=True) for tensor in tensors)
                losses.append(train_step(model, optimizer, *moved))
        return losses

    assert_as_eager(program)
