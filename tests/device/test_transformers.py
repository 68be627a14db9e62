"""Models of Hugging Face Transformers, from tiny configurations."""

import re
import runpy
import sys

import pytest
import tokenizers
import torch
import transformers as hf

import torch_bellows
from tests.device.support import assert_as_eager
from tests.support import ROOT

WORDS = 40
TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def text():
    words, visible = torch.randint(3, WORDS, (2, 6)), torch.ones(2, 6, dtype=torch.int64)
    visible[1, :2] = 0
    return {"input_ids": words, "attention_mask": visible}, words.masked_fill(visible == 0, -100)


def images():
    return {"pixel_values": torch.randn(2, 3, 8, 8)}, torch.tensor([0, 1])


def speech():
    return {"input_features": torch.randn(2, 8, 12)}, torch.randint(3, WORDS, (2, 5))


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(**TOKENS, **LAYERS, **NO_DROPOUT)), text


def bert_decoder():
    config = hf.BertConfig(**TOKENS, **LAYERS, **NO_DROPOUT, is_decoder=True)
    return hf.BertLMHeadModel(config), text


def gpt2():
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = hf.GPT2Config(**TOKENS, **no_dropout, n_embd=16, n_layer=1, n_head=2)
    return hf.GPT2LMHeadModel(config), text


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**TOKENS, **LAYERS, num_key_value_heads=1)), text


def mixtral():
    config = hf.MixtralConfig(
        **TOKENS, **LAYERS, num_key_value_heads=1, num_local_experts=4, num_experts_per_tok=2
    )
    return hf.MixtralForCausalLM(config), text


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(**TOKENS, **sizes, dropout_rate=0.0, decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config), text


def vit():
    config = hf.ViTConfig(**LAYERS, **NO_DROPOUT, image_size=8, patch_size=4)
    return hf.ViTForImageClassification(config), images


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = hf.WhisperConfig(
        **TOKENS,
        **{f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()},
        d_model=16,
        num_mel_bins=8,
        max_source_positions=6,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    )
    return hf.WhisperForConditionalGeneration(config), speech


def moved(inputs, device):
    return {name: tensor.to(device) for name, tensor in inputs.items()}


@pytest.mark.parametrize("make", [bert, gpt2, llama, mixtral, t5, vit, whisper])
def test_training_steps(make):
    def program(device):
        model, data = make()
        optimizer = torch.optim.SGD(model.to(device).train().parameters(), 0.1)
        losses = []
        for _ in range(3):
            inputs, labels = data()
            torch_bellows.reset_counters()
            loss = model(**moved(inputs, device), labels=labels.to(device)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        assert torch_bellows.counters()["compiles"] == 0
        return losses, model.state_dict()

    assert_as_eager(program)


@pytest.mark.parametrize(
    ("make", "beams"),
    [(make, 1) for make in (bert_decoder, gpt2, llama, mixtral, t5, whisper)] + [(gpt2, 2)],
)
def test_generate(make, beams):
    def program(device):
        model, data = make()
        inputs = moved(data()[0], device)
        result = (model.to(device).eval()).generate(
            **inputs,
            num_beams=beams,
            min_new_tokens=3,
            max_new_tokens=3,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return result["sequences"], result["logits"]

    assert_as_eager(program)


def test_the_fine_tuning_example_learns_as_eager_does(tmp_path, monkeypatch, capsys):
    """A tiny model in a folder stands in for the pretrained one, which is 350 MB to download."""
    example = runpy.run_path(str(ROOT / "examples" / "finetune_gpt2.py"))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.WordLevelTrainer(vocab_size=WORDS, special_tokens=["?", "^", "$"])
    words.train_from_iterator(example["LINES"], trainer)
    hf.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="$").save_pretrained(tmp_path)
    gpt2()[0].save_pretrained(tmp_path)

    def losses_and_text(device):
        arguments = ["example", f"--model={tmp_path}", "--steps=3", f"--device={device}"]
        monkeypatch.setattr(sys, "argv", arguments)
        example["main"]()
        *steps, text = capsys.readouterr().out.splitlines()[-4:]
        return [float(re.search(r"loss (\S+)", step)[1]) for step in steps], text

    losses, text = losses_and_text("cpu")
    # The example prints three decimals.
    assert losses_and_text("bellows") == (pytest.approx(losses, abs=2e-3), text)
