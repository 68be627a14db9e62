"""A count of 1 stretches as a size of 1 does, also inside PyTorch's composites."""

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import MultivariateNormal, kl_divergence

import torch_bellows
from tests.device.support import assert_as_eager

USES = {
    "product": lambda a, b: a * b,
    "matmul": lambda a, b: a @ b.mT,
    "einsum": lambda a, b: torch.einsum("bij, bkj -> bik", a, b),
    "einsum with an ellipsis": lambda a, b: torch.einsum("...j,...j", a, b),
    "cosine_similarity": lambda a, b: F.cosine_similarity(a, b, dim=-1),
    "take_along_dim": lambda a, b: a.take_along_dim(b.argsort(2), 2),
    "masked_select": lambda a, b: a.masked_select(b > 0),
    "attention": lambda a, b: F.scaled_dot_product_attention(b, a, b),
}


@pytest.mark.parametrize("name", USES)
def test_one_selected_row_meets_several(name):
    def program(device):
        x, other = torch.randn(5, 2, 3).to(device).requires_grad_(), torch.randn(4, 2, 3).to(device)
        result = USES[name](x[torch.arange(5, device=device) == 2], other)
        return result, torch.autograd.grad(result.sin().sum(), x)

    assert_as_eager(program)


@pytest.mark.parametrize("name", USES)
def test_rows_of_one_mask_meet_without_their_count(name):
    x, y = torch.randn(2, 5, 2, 3).to("bellows")
    keep = x[:, 0, 0] > 0
    USES[name](x[keep], y[keep])
    assert torch_bellows.counters()["forced_sizes"] == 0


@pytest.mark.parametrize("weights", [(3,), (1, 3), ()], ids=str)
def test_a_weighted_loss_over_a_selection(weights):
    def program(device):
        x, weight = torch.rand(6, 3).to(device), torch.rand(weights).to(device)
        kept = x[x[:, 0] > 0.3]
        return F.binary_cross_entropy(kept, kept.round(), weight)

    assert_as_eager(program)


def test_the_divergence_of_selected_normals():
    def program(device):
        means, scale = torch.randn(6, 3).to(device), torch.eye(3).to(device)
        p, q = (MultivariateNormal(x, scale_tril=scale) for x in (means[means[:, 0] > 0], means[0]))
        return kl_divergence(p, q)

    assert_as_eager(program)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
def test_torchscript_still_broadcasts_sizes():
    def loss(x, weight):
        return F.binary_cross_entropy(x, x, weight), torch._C._infer_size(x.shape, weight.shape)

    x, weight = torch.rand(2, 3), torch.rand(3)
    assert torch.jit.script(loss)(x, weight) == (loss(x, weight)[0], [2, 3])
