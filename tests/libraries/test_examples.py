"""The examples that train through libraries, in their smallest form."""

import re
import runpy
import sys

import pytest
import torch

from tests.compare import assert_same
from tests.libraries.support import llama, running_on, tokenizer
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec|is not empty)")


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def assert_refused(capsys, message, command):
    with pytest.raises(SystemExit):
        command()
    assert message in capsys.readouterr().err


def test_lora_through_the_trainer(run, tmp_path, capsys):
    pytest.importorskip("peft")
    llama().save_pretrained(tmp_path / "model")
    tokenizer().save_pretrained(tmp_path / "model")
    text = tmp_path / "text"
    text.write_text("\n".join(f"w{i} w4 w5 w6" + " w7" * (i % 3) for i in range(8, 28)))

    def tune(device, steps, *more):
        places = ["--model", tmp_path / "model", "--text", text, "--output", tmp_path / device]
        output = run("lora_trainer.py", *places, "--device", device, "--steps", steps, *more)
        assert f"Trained on {device}" in output
        losses = re.search(r"loss: ([\d.]+) before training, ([\d.]+) after", output).groups()
        return [*map(float, losses)], output.rpartition("adapter: ")[2]

    assert_refused(capsys, "no checkpoint", lambda: tune("bellows", 3, "--resume"))
    assert_refused(capsys, "must be positive", lambda: tune("bellows", 0))
    assert_refused(capsys, "is not a folder", lambda: tune("bellows", 3, "--output", text))
    with pytest.raises(SystemExit, match="cannot read"):
        tune("bellows", 3, "--text", tmp_path / "missing")
    with pytest.raises(SystemExit, match="cannot load the language model"):
        tune("bellows", 3, "--model", tmp_path)
    with running_on("bellows"):
        tune("bellows", 3)
        assert_refused(capsys, "holds a run already", lambda: tune("bellows", 6))
        losses, words = tune("bellows", 6, "--resume")
    eager_losses, eager_words = tune("cpu", 6)
    # The example prints four decimals.
    assert losses == pytest.approx(eager_losses, abs=1.5e-4) and losses[1] < losses[0]
    assert words == eager_words


def test_a_detector_through_lightning(run, tmp_path, capsys):
    pytest.importorskip("lightning")
    pytest.importorskip("torchvision")

    def train(device, epochs, *more):
        options = ["--output", tmp_path / device, "--images", 2, "--batch-size", 2]
        output = run(
            "lightning_detector.py", *options, "--device", device, "--epochs", epochs, *more
        )
        assert f"After {epochs} steps: recall" in output and f"Trained on {device}" in output
        return torch.load(tmp_path / device / "detector.ckpt", map_location="cpu")

    assert_refused(capsys, "no checkpoint", lambda: train("bellows", 1, "--resume"))
    assert_refused(capsys, "must be positive", lambda: train("bellows", 0))
    assert_refused(capsys, "invalid choice", lambda: train("belows", 1))
    assert_refused(capsys, "is not a folder", lambda: train("bellows", 1, "--output", __file__))
    # The samplers take every box of pictures this small, so the random streams do not matter, and
    # after one step Adam's first moments are a tenth of the gradients.
    first, eager = (
        train(device, 1)["optimizer_states"][0]["state"] for device in ("bellows", "cpu")
    )
    assert_same(*([state["exp_avg"] for state in each.values()] for each in (first, eager)))
    assert_refused(capsys, "holds a run already", lambda: train("bellows", 2))
    with running_on("bellows"):
        resumed = train("bellows", 2, "--resume")
    assert resumed["optimizer_states"][0]["state"][0]["step"] == 2
