"""Transformers' `Trainer`, loading and pipelines, without `compat/`."""

import pytest
import torch

import torch_bellows
from tests.compare import assert_identical, assert_same
from tests.libraries.support import (
    HALF_PRECISION,
    llama,
    on_both,
    running_on,
    tokenizer,
    tokens,
    watch_outputs,
)

hf = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

ROWS = [{"input_ids": row, "labels": row} for row in tokens()]
ARGUMENTS = {
    "max_steps": 4,
    "per_device_train_batch_size": 2,
    "learning_rate": 0.01,
    # Adam's default would turn the rounding of a gradient near zero into a whole step.
    "adam_epsilon": 1e-3,
    "logging_steps": 1,
    "save_steps": 2,
    "report_to": [],
    "disable_tqdm": True,
}


def trainer_for(model, device, folder, **options):
    arguments = hf.TrainingArguments(folder, use_cpu=device == "cpu", **ARGUMENTS | options)
    return hf.Trainer(model, arguments, train_dataset=ROWS, eval_dataset=ROWS[:3])


def logged(trainer, name="loss"):
    return torch.tensor([row[name] for row in trainer.state.log_history if name in row])


@pytest.mark.parametrize(
    "options",
    [{}, {"gradient_accumulation_steps": 2, "gradient_checkpointing": True}],
    ids=["plain", "accumulating and checkpointing"],
)
def test_it_trains_evaluates_saves_and_resumes(tmp_path, options):
    options |= {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}

    def run(device):
        whole = trainer_for(llama().to(device), device, tmp_path / device, **options)
        whole.train()
        assert whole.model.device.type == whole.args.device.type == device
        resumed = trainer_for(llama().to(device), device, tmp_path / "resumed" / device, **options)
        resumed.train(resume_from_checkpoint=tmp_path / device / "checkpoint-2")
        assert_same(logged(resumed), logged(whole))
        return {
            "logs": [logged(whole, name) for name in ("loss", "grad_norm", "eval_loss")],
            "predictions": torch.from_numpy(resumed.predict(ROWS[:3]).predictions),
            "saved": hf.LlamaForCausalLM.from_pretrained(
                tmp_path / device / "checkpoint-4"
            ).state_dict(),
        }

    actual, expected = on_both(run)
    assert len(expected["logs"][0]) == 4 and len(expected["logs"][2]) == 2
    assert_same(actual, expected)


def test_a_model_that_is_left_on_the_cpu_moves_and_steps_settle(tmp_path):
    class Watch(hf.TrainerCallback):
        def on_step_end(self, arguments, state, control, **_):
            seen.append(torch_bellows.counters())
            torch_bellows.reset_counters()

    seen, model = [], llama()
    trainer = trainer_for(
        model, "bellows", tmp_path, max_steps=6, save_strategy="no", logging_nan_inf_filter=False
    )
    trainer.add_callback(Watch)
    trainer.train()
    assert model.device.type == "bellows"
    for counters in seen[3:]:
        assert counters["plans"] == counters["fallbacks"] == counters["forced_sizes"] == 0
        # The step, the model's look at its positions, and the log's read of the summed loss.
        assert 1 <= counters["executions"] <= 3


@pytest.mark.parametrize("setting", ["ACCELERATE_USE_CPU=true", "ACCELERATE_TORCH_DEVICE=cpu"])
def test_accelerates_settings_keep_the_cpu(tmp_path, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    with running_on("cpu"):
        trainer = trainer_for(llama(), None, tmp_path, max_steps=1)
        trainer.train()
    assert trainer.model.device.type == "cpu"


def test_gpus_in_the_machine_do_not_multiply_the_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    assert hf.TrainingArguments(tmp_path, **ARGUMENTS).train_batch_size == 2


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision(tmp_path, name, dtype):
    def run(device, folder, checkpoint=None):
        trainer = trainer_for(llama(), device, tmp_path / folder, **{name: True})
        seen = watch_outputs(trainer.model.lm_head)
        trainer.train(resume_from_checkpoint=checkpoint)
        if device != "cpu":
            assert seen == {("bellows", dtype)}
            assert (trainer.accelerator.scaler is not None) == (name == "fp16")
        return logged(trainer), torch.tensor(trainer.evaluate()["eval_loss"])

    actual, expected = on_both(lambda device: run(device, device))
    assert_same(actual, expected, HALF_PRECISION[dtype])
    assert_same(run("bellows", "resumed", tmp_path / "bellows/checkpoint-2"), actual)


def test_a_resumed_run_drops_out_the_same_weights(tmp_path):
    def run(folder, checkpoint=None):
        trainer = trainer_for(llama(attention_dropout=0.5), "bellows", tmp_path / folder)
        trainer.train(resume_from_checkpoint=checkpoint)
        return logged(trainer)

    with running_on("bellows"):
        whole = run("whole")
        assert_same(run("resumed", tmp_path / "whole/checkpoint-2"), whole)


@pytest.mark.parametrize(("first", "second"), [("cpu", "bellows"), ("bellows", "cpu")])
def test_a_run_resumes_on_the_other_device(tmp_path, first, second):
    whole = trainer_for(llama(), first, tmp_path / first)
    whole.train()
    resumed = trainer_for(llama(), second, tmp_path / second)
    resumed.train(resume_from_checkpoint=tmp_path / first / "checkpoint-2")
    assert resumed.model.device.type == second
    assert_same(logged(resumed), logged(whole))


def test_evaluation_generates(tmp_path):
    def run(device):
        arguments = hf.Seq2SeqTrainingArguments(
            tmp_path, use_cpu=device == "cpu", predict_with_generate=True, report_to=[]
        )
        trainer = hf.Seq2SeqTrainer(llama(pad_token_id=0), arguments)
        return torch.from_numpy(trainer.predict(ROWS[:2], max_new_tokens=4).predictions)

    assert_identical(*on_both(run))


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    llama(tie_word_embeddings=True).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "device_map",
    ["bellows", "auto", {"": 0}, {"model": "bellows", "lm_head": "bellows:0"}],
    ids=str,
)
def test_a_pretrained_model_loads_onto_the_device(pretrained, device_map):
    model = hf.AutoModelForCausalLM.from_pretrained(pretrained, device_map=device_map)
    assert {weight.device.type for weight in model.parameters()} == {"bellows"}
    assert model.lm_head.weight is model.model.embed_tokens.weight
    with running_on("bellows"):
        logits = model(tokens().to("bellows")).logits.cpu()
    assert_same(logits, llama(tie_word_embeddings=True)(tokens()).logits)


def test_pipelines(pretrained):
    def continued(device, /, **options):
        with running_on(device):
            generate = hf.pipeline("text-generation", tokenizer=tokenizer(), **options)
            assert generate.device.type == generate.model.device.type == device
            return generate("w5 w6 w7", max_new_tokens=3, do_sample=False)

    def loaded():
        return hf.AutoModelForCausalLM.from_pretrained(pretrained).to("bellows")

    expected = continued("cpu", model=pretrained)
    assert continued("cpu", model=pretrained, device="cpu") == expected
    assert continued("bellows", model=pretrained, device="bellows") == expected
    assert continued("bellows", model=pretrained, device_map="auto") == expected
    assert continued("bellows", model=loaded()) == expected
    mapped = hf.AutoModelForCausalLM.from_pretrained(
        pretrained, device_map={"model": 0, "lm_head": "bellows"}
    )
    assert continued("bellows", model=mapped) == expected
    assert (
        hf.pipeline("text-generation", loaded(), tokenizer=tokenizer(), device="cpu").device.type
        == "cpu"
    )
