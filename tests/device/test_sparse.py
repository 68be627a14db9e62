"""Sparse tensors live on the device, where most of their arithmetic runs through the fallback."""

import io

import pytest
import torch

from tests.compare import Room
from tests.device.support import assert_as_eager

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* beta state")

LAYOUTS = {
    "coo": {"layout": torch.sparse_coo},
    "csr": {"layout": torch.sparse_csr},
    "csc": {"layout": torch.sparse_csc},
    "bsr": {"layout": torch.sparse_bsr, "blocksize": (2, 2)},
}


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


USES = {
    "itself": lambda a: a,
    "dense": lambda a: a.to_dense(),
    "clone": lambda a: a.clone(),
    "cast": lambda a: a.double(),
    "scaled": lambda a: a * 2,
    "in place": lambda a: (a.neg_(), a),
    "through its values": lambda a: (a.values().mul_(3), a),
    "transposed": lambda a: a.t(),
    "saved": saved_and_loaded,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_tensor_behaves_as_on_the_cpu(layout, use):
    def program(device):
        dense = torch.randn(4, 6).relu()
        moved = dense.to_sparse(**LAYOUTS[layout]).to(device)
        converted = dense.to(device).to_sparse(**LAYOUTS[layout])
        assert moved.device.type == converted.device.type == device
        return USES[use](moved), USES[use](converted)

    assert_as_eager(program)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_graph_convolution_trains(layout):
    def program(device):
        adjacency = torch.randn(9, 9).relu().to_sparse(**LAYOUTS[layout]).to(device)
        features, layer = torch.randn(9, 4).to(device), torch.nn.Linear(4, 3).to(device)
        (adjacency @ layer(features)).square().sum().backward()
        return layer.weight.grad

    assert_as_eager(program, Room("the gradient sums terms of up to 100 that cancel", atol=5e-5))


def test_a_compressed_tensor_is_built_from_parts_and_checked():
    def build(device, last_row_end):
        rows, columns = torch.tensor([0, 1, last_row_end]), torch.tensor([2, 0, 1])
        parts = (part.to(device) for part in (rows, columns, torch.randn(3)))
        return torch.sparse_csr_tensor(*parts, (2, 3), device=device, check_invariants=True)

    assert_as_eager(lambda device: build(device, 3))
    with pytest.raises(RuntimeError, match="nnz"):
        build("bellows", 4)
