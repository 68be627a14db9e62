"""PEFT reads an adapter onto PyTorch's accelerator, wherever the model is."""

import pytest
import torch

from tests.compare import assert_same
from tests.libraries.support import llama, on_both, tokens

peft = pytest.importorskip("peft")


def adapted(**options):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], **options)
    return peft.get_peft_model(llama(), config)


def train(model, steps):
    batch, optimizer = tokens().to(model.device), torch.optim.SGD(model.parameters(), 0.5)
    losses = []
    for _ in range(steps):
        losses.append(model(batch, labels=batch).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses).detach().cpu()


@pytest.mark.parametrize("use_dora", [False, True], ids=["LoRA", "DoRA"])
def test_an_adapter_trains_saves_resumes_and_merges(tmp_path, use_dora):
    def run(device):
        model = adapted(use_dora=use_dora).to(device)
        first = train(model, 2)
        model.save_pretrained(tmp_path / device)
        resumed = peft.PeftModel.from_pretrained(
            llama().to(device), tmp_path / device, is_trainable=True, torch_device=device
        )
        second = train(resumed, 2)
        assert_same(second, train(model, 2))
        merged = resumed.merge_and_unload().eval()
        assert {weight.device.type for weight in merged.parameters()} == {device}
        return first, second, merged(tokens().to(device)).logits.cpu()

    actual, expected = on_both(run)
    assert expected[1][-1] < expected[0][0]
    assert_same(actual, expected)


@pytest.mark.parametrize("device", ["cpu", "bellows"])
@pytest.mark.parametrize("is_frugal", [False, True])
@pytest.mark.parametrize("is_safetensors", [True, False])
def test_a_loaded_adapter_joins_its_model(tmp_path, device, is_frugal, is_safetensors):
    saved = adapted(init_lora_weights=False)
    saved.save_pretrained(tmp_path, safe_serialization=is_safetensors)
    model = peft.PeftModel.from_pretrained(
        llama().to(device), tmp_path, low_cpu_mem_usage=is_frugal
    )
    assert {weight.device.type for weight in model.parameters()} == {device}
    assert_same(model(tokens().to(device)).logits, saved(tokens()).logits)
