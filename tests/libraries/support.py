"""Tiny models and data, and checks of the counters."""

import contextlib

import torch
from torch import nn

import torch_bellows
from tests.compare import Room
from tests.support import seeded_randn

WORDS = 40

HALF_PRECISION = {
    torch.bfloat16: Room("activations are rounded to 8 bits", rtol=1.6e-2),
    torch.float16: Room("activations are rounded to 11 bits", rtol=2e-3),
}


def mlp(dropout=0.0):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 2))


def loader():
    """Four batches, the last of them shorter."""
    pairs = torch.utils.data.TensorDataset(seeded_randn(1, 29, 6), seeded_randn(2, 29, 2))
    return torch.utils.data.DataLoader(pairs, batch_size=8)


def llama(**options):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.LlamaConfig(
        vocab_size=WORDS, num_hidden_layers=1, initializer_range=0.3, **sizes, **options
    )
    return transformers.LlamaForCausalLM(config)


def tokens():
    return torch.randint(3, WORDS, (8, 6), generator=torch.Generator().manual_seed(3))


def tokenizer():
    import tokenizers
    import transformers

    words = ["<pad>", "<s>", "</s>", *(f"w{i}" for i in range(3, WORDS))]
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<s>")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", eos_token="</s>"
    )


def watch_outputs(module):
    """The set of the device types and dtypes that the module gives from now on."""
    seen = set()
    module.register_forward_hook(lambda _, __, out: seen.add((out.device.type, out.dtype)))
    return seen


@contextlib.contextmanager
def running_on(device):
    """The block leaves Bellows alone for "cpu", and else runs there with no fallback."""
    torch_bellows.sync()
    torch_bellows.reset_counters()
    yield
    counters = torch_bellows.counters()
    if device == "cpu":
        assert not any(counters.values()), counters
    else:
        assert counters["executions"] and not counters["fallbacks"], counters


def on_both(program):
    """What `program(device)` gives on Bellows, and on the CPU."""
    results = []
    for device in ("bellows", "cpu"):
        with running_on(device):
            results.append(program(device))
    return results
