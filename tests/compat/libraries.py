"""Accelerate and Transformers find the device by themselves, and reach eager's losses."""

import copy

import pytest
import torch
from accelerate import Accelerator, DistributedType
from accelerate.state import AcceleratorState
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import torch_xla.debug.metrics as met
from tests.compare import assert_same


@pytest.fixture(autouse=True)
def _fresh_libraries():
    AcceleratorState._reset_state(reset_partial_state=True)
    met.clear_all()


def train(model, optimizer, batches, loss_of, backward=torch.Tensor.backward):
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_an_accelerate_loop():
    def loss_of(model, batch):
        return nn.functional.mse_loss(model(batch[0]), batch[1])

    def parts():
        own = copy.deepcopy(model)
        return own, torch.optim.AdamW(own.parameters(), 0.01), torch.utils.data.DataLoader(data, 8)

    model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2))
    data = torch.utils.data.TensorDataset(torch.randn(48, 6), torch.randn(48, 2))
    accelerator = Accelerator()
    prepared = accelerator.prepare(*parts())
    assert accelerator.distributed_type == DistributedType.XLA and prepared[0][0].weight.is_xla
    assert_same(train(*prepared, loss_of, accelerator.backward), train(*parts(), loss_of))
    assert met.executed_fallback_ops() == []


def test_a_trainer_run_and_its_checkpoint(tmp_path):
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    sizes = {"vocab_size": 50, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **no_dropout))
    # Each step sees all of the data, so that the Trainer's shuffling does not matter.
    tokens, steps = torch.randint(50, (4, 8)), 5
    arguments = TrainingArguments(
        tmp_path,
        max_steps=steps,
        per_device_train_batch_size=len(tokens),
        learning_rate=0.01,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_steps=steps,
        report_to=[],
        disable_tqdm=True,
    )
    # Nothing predicts the first token, but the Trainer would count its label in the mean.
    labels = tokens.index_fill(1, torch.tensor(0), -100)
    data = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]
    trainer = Trainer(copy.deepcopy(model), arguments, train_dataset=data)
    trainer.train()
    assert trainer.model.lm_head.weight.is_xla and met.counter_value("xla::addmm") > 0

    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0)
    expected = train(model, optimizer, [tokens] * steps, lambda m, x: m(x, labels=x).loss)
    assert_same([row["loss"] for row in trainer.state.log_history[:steps]], expected)
    saved = GPT2LMHeadModel.from_pretrained(tmp_path / f"checkpoint-{steps}")
    assert_same(saved(tokens).logits, model(tokens).logits)
