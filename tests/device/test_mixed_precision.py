import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_bellows  # noqa: F401
from tests.compare import Room
from tests.device.support import assert_as_eager, batch, classifier, gradients, loss_of

OPERATORS = {
    "matmul": lambda x: x @ x,
    "linear": lambda x: F.linear(x, x, x[0]),
    "addmm": lambda x: torch.addmm(x, x, x),
    "baddbmm": lambda x: torch.baddbmm(x[None], x[None], x[None]),
    "einsum": lambda x: torch.einsum("ij,jk", x, x),
    "conv1d": lambda x: F.conv1d(x, x[..., None]),
    "conv2d": lambda x: F.conv2d(x[None], x[None, None], padding="valid"),
    "conv_transpose1d": lambda x: F.conv_transpose1d(x, x[..., None]),
    "prelu": lambda x: F.prelu(x, x[0]),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    "softmax": lambda x: x.softmax(1),
    "layer_norm": lambda x: F.layer_norm(x, (4,)),
    "sum": lambda x: x.sum(),
    "prod": lambda x: x.prod(),
    "mse_loss": lambda x: F.mse_loss(x, x * 2),
    "cross_entropy": lambda x: F.cross_entropy(x, x.argmax(1)),
    "binary_cross_entropy": lambda x: F.binary_cross_entropy(x, x),
    "cdist": lambda x: torch.cdist(x, x),
    "cat": lambda x: torch.cat([x, x @ x]),
    "stack": lambda x: torch.stack([x @ x, x]),
    "index_copy": lambda x: (x @ x).index_copy(0, x[0].argsort(), x),
    "out": lambda x: torch.mm(x, x, out=torch.empty_like(x)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_autocast_gives_the_dtypes_of_the_cpu(name):
    def dtypes(device):
        found = []
        for narrow in (torch.bfloat16, torch.float16):
            for given in (torch.float32, narrow, torch.float64):
                x = torch.full((4, 4), 0.5, dtype=given).to(device)
                with torch.autocast(device, dtype=narrow):
                    found.append(OPERATORS[name](x).dtype)
        return found

    assert dtypes("bellows") == dtypes("cpu")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_trains_as_on_the_cpu(dtype):
    def program(device):
        model, (inputs, labels) = classifier(device), batch(device)
        with torch.autocast(device, dtype=dtype):
            logits = model(inputs[labels > 0])
            loss = F.cross_entropy(logits, labels[labels > 0])
            with torch.autocast(device, enabled=False):
                exact = model(inputs)
        loss.backward()
        return logits, loss, exact, gradients(model)

    eps = torch.finfo(dtype).eps
    room = Room("the gradients are float32, but sums of narrow terms", rtol=eps, atol=eps / 4)
    assert_as_eager(program, room)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell])
def test_recurrent_layers_under_autocast(kind):
    def program(device):
        model, x = kind(3, 4).to(device), torch.randn(2, 3).to(device)
        with torch.autocast(device, dtype=torch.bfloat16):
            # The CPU's own choice of dtype depends on the processor.
            result = model(x)[0].float()
        result.sum().backward()
        return result, gradients(model)

    room = Room("eager rounds to bfloat16 at other points of each step", rtol=2**-5, atol=2**-5)
    # On processors without instructions for bfloat16, oneDNN refuses eager's LSTM.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert_as_eager(program, room)


def test_autocast_leaves_cpu_tensors_alone():
    with torch.autocast("bellows", dtype=torch.bfloat16):
        assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_a_step_that_overflows(fused):
    def program(device):
        model = classifier(device)
        optimizer = torch.optim.Adam(model.parameters(), 0.1, fused=fused)
        scaler = torch.amp.GradScaler(device, init_scale=1024.0, growth_interval=2)
        scales = []
        for factor in (1, float("inf"), 1, 1):
            optimizer.zero_grad()
            scaler.scale(loss_of(model, *batch(device)) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [1024, 512, 512, 1024]
        return model.state_dict()

    assert_as_eager(program)
