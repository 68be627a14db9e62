"""Accelerate finds the device through `torch.accelerator`. tests/distributed has two processes."""

import pytest
import torch
from torch import nn

from tests.compare import assert_same
from tests.libraries.support import HALF_PRECISION, loader, mlp, on_both, running_on, watch_outputs
from tests.support import seeded_randn

accelerate = pytest.importorskip("accelerate")


class Job:
    def __init__(self, device, dropout=0.0, **options):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        self.accelerator = accelerate.Accelerator(
            cpu=device == "cpu", gradient_accumulation_steps=2, **options
        )
        assert self.accelerator.device.type == device
        model = mlp(dropout)
        self.seen = watch_outputs(model[0])
        self.model, self.optimizer, self.batches = self.accelerator.prepare(
            model, torch.optim.Adam(model.parameters(), 0.01), loader()
        )

    def epoch(self):
        losses = []
        for inputs, targets in self.batches:
            with self.accelerator.accumulate(self.model):
                losses.append(nn.functional.mse_loss(self.model(inputs), targets))
                self.accelerator.backward(losses[-1])
                if self.accelerator.sync_gradients:
                    self.accelerator.clip_grad_norm_(self.model.parameters(), 1.0)
                self.optimizer.step()
                self.optimizer.zero_grad()
        return torch.stack(losses).detach().cpu()

    @torch.no_grad()
    def evaluate(self):
        outputs = (self.model.eval()(inputs) for inputs, _ in self.batches)
        return torch.cat([self.accelerator.gather_for_metrics(each) for each in outputs]).cpu()


def train_and_resume(device, folder, **options):
    job = Job(device, **options)
    first = job.epoch()
    job.accelerator.save_state(folder / device)
    rest = job.epoch(), job.evaluate()
    resumed = Job(device, **options)
    resumed.accelerator.load_state(folder / device)
    assert_same((resumed.epoch(), resumed.evaluate()), rest)
    return first, *rest, job.seen


def test_it_trains_evaluates_saves_and_resumes(tmp_path):
    actual, expected = on_both(lambda device: train_and_resume(device, tmp_path))
    assert_same(actual[:3], expected[:3])


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision(tmp_path, name, dtype):
    actual, expected = on_both(lambda d: train_and_resume(d, tmp_path, mixed_precision=name))
    assert actual[3] == {("bellows", dtype)}
    assert_same(actual[:2], expected[:2], HALF_PRECISION[dtype])


def test_a_resumed_run_drops_out_the_same_units(tmp_path):
    with running_on("bellows"):
        train_and_resume("bellows", tmp_path, dropout=0.5)


@pytest.mark.parametrize("last", ["bellows", "cpu", "disk"])
def test_a_checkpoint_is_dispatched(tmp_path, last):
    from safetensors.torch import save_model

    save_model(mlp(), tmp_path / "model.safetensors")
    with accelerate.init_empty_weights():
        model = mlp()
    model = accelerate.load_checkpoint_and_dispatch(
        model,
        str(tmp_path / "model.safetensors"),
        device_map={"0": 0, "1": 0, "2": 0, "3": last},
        offload_folder=tmp_path / "offloaded",
    )
    x = seeded_randn(0, 3, 6)
    assert model[0].weight.device.type == "bellows"
    assert_same(model(x.to("bellows")), mlp()(x))
