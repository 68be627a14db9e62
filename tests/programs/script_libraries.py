"""Scripts that use PyTorch's larger parts, with only the device changed.

Each case takes a device and returns results that do not depend on it. tests/libraries has the
scripts that go through other libraries.
"""

import tempfile
import unittest
import warnings

import torch
import torch.distributed.checkpoint as distributed_checkpoint
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

import torch_bellows
from tests.support import seeded_randn, selected_rows


def _seeded(make, device):
    torch.manual_seed(0)
    return make().to(device)


def _encoder_layer():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()


def _unsplit_steps(device, step):
    """The results of four steps. On the device each is one execution, and nothing falls back."""
    torch_bellows.sync()
    torch_bellows.reset_counters()
    results = [step(seed) for seed in range(4)]
    counters = torch_bellows.counters()
    assert (counters["executions"], counters["fallbacks"]) == (0 if device.type == "cpu" else 4, 0)
    return results


def _training(device, module, loss_of):
    optimizer = torch.optim.SGD(module.parameters(), 0.1)

    def step(seed):
        optimizer.zero_grad()
        loss = loss_of(seeded_randn(seed, 2, 5, 8).to(device))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return _unsplit_steps(device, step)


@torch.no_grad()
def case_transformer_encoder_evaluates_with_a_padding_mask(device):
    encoder = _seeded(lambda: nn.TransformerEncoder(_encoder_layer(), 2).eval(), device)
    is_padding = (torch.arange(6) >= torch.tensor([6, 2, 4])[:, None]).to(device)
    return encoder(seeded_randn(1, 3, 6, 8).to(device), src_key_padding_mask=is_padding)


@torch.no_grad()
def case_encoder_layer_in_eval_mode_stays_in_the_graph(device):
    layer = _seeded(_encoder_layer, device)
    return _unsplit_steps(device, lambda seed: layer(seeded_randn(seed, 2, 5, 8).to(device)).cpu())


def case_rotary_embedding_by_complex_product_stays_in_the_graph(device):
    layer = _seeded(lambda: nn.Linear(8, 8), device)
    rotations = (1j * seeded_randn(9, 5, 4)).exp().to(device)

    def loss_of(x):
        rotated = rotations * torch.view_as_complex(layer(x).unflatten(-1, (4, 2)))
        return torch.view_as_real(rotated).flatten(-2).tanh().mean()

    return _training(device, layer, loss_of)


def case_dynamo_takes_a_selection_as_input(device):
    column_sums = torch.compile(lambda rows: rows.tanh().sum(0), backend="eager")
    return [column_sums(selected_rows(device, seed)) for seed in range(3)]


def case_script_that_calls_torch_compile_still_trains(device):
    model = _seeded(lambda: nn.Sequential(nn.Linear(8, 4), nn.GELU(), nn.Linear(4, 1)), device)
    # The reference is eager, not Inductor.
    compiled = torch.compile(model, disable=device.type == "cpu")
    return _training(device, model, lambda x: compiled(x).square().mean())


def case_nested_tensor_of_the_default_layout_computes(device):
    parts = [seeded_randn(0, 2, 3), seeded_randn(1, 4, 3)]
    doubled = 2 * torch.nested.nested_tensor(parts, device=device)
    return doubled.unbind(), doubled.to_padded_tensor(0.0)


def case_gradient_passes_through_a_nested_tensor(device):
    parts = [seeded_randn(rows, rows, 3).to(device).requires_grad_() for rows in (1, 2)]
    padded = torch.nested.as_nested_tensor(parts).to_padded_tensor(0.0)
    return torch.autograd.grad(padded.square().sum(), parts)


def case_flex_attention_takes_a_bias_by_distance(device):
    x = seeded_randn(0, 1, 2, 16, 16).to(device)
    return flex_attention(x, x, x, lambda score, _, __, query, key: score - (query - key).abs())


def case_distributed_checkpoint_saves_and_loads(device):
    saved = _seeded(lambda: nn.Linear(8, 4), device).state_dict()
    loaded = {name: torch.zeros_like(weight) for name, weight in saved.items()}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        distributed_checkpoint.save(saved, checkpoint_id=folder, no_dist=True)
        distributed_checkpoint.load(loaded, checkpoint_id=folder, no_dist=True)
    assert all(torch.equal(loaded[name], saved[name]) for name in saved)
    return loaded


def case_nms_runs_under_autocast(device):
    try:
        from torchvision.ops import nms
    except ModuleNotFoundError as error:
        # The GPU's command runs these cases too, without pytest.
        raise unittest.SkipTest(str(error)) from None
    boxes = torch.tensor([[1.0, 1, 5, 5], [1, 1, 5, 6], [7, 7, 9, 9]], device=device)
    scores = torch.tensor([0.25, 0.5, 0.125], dtype=torch.bfloat16, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        return nms(boxes, scores, 0.5)
