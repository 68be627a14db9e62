import importlib
import json
from pathlib import Path

import torch

from tests.support import run_python


def test_a_race_reports_eagers_losses_and_steady_counters(tmp_path):
    options = ["--engines", "bellows", "--steps", 3, "--json", tmp_path / "results.json"]
    run_python("bench/race.py", "tiny_mlp", *options)
    row = json.loads((tmp_path / "results.json").read_text())["tiny_mlp"]["bellows"]
    assert row["loss_error"] < 1e-4
    assert row["compiles"] == row["forced_sizes"] == row["fallbacks"] == 0


def test_the_mean_is_given_with_and_without_the_jagged_encoder(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    ratios = {"gpt": 1, "conv_net": 4, "jagged_encoder": 16}
    results = {
        name: {"bellows": {"vs_eager": ratio}, "inductor": {"vs_eager": 1}}
        for name, ratio in ratios.items()
    }
    results["jagged_encoder"]["inductor"] = {"error": "no graph"}
    importlib.import_module("race").print_means(results, ["bellows", "inductor"])
    bellows, inductor = capsys.readouterr().out.splitlines()
    assert bellows.endswith("vs_eager 4  without jagged_encoder 2")
    assert inductor.endswith("vs_eager none (jagged_encoder failed)  without jagged_encoder 1")


def test_the_padded_model_has_the_jagged_models_loss(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    bench = importlib.import_module("jagged")
    model = bench.WORKLOADS["jagged_encoder"]()
    batch = torch.randn(9, 128), torch.tensor([0, 2, 9]), torch.randint(8, (9,))
    padded = bench.padded_loss(model, *bench.padded_batch(*batch))
    jagged = model.to("bellows")(*(tensor.to("bellows") for tensor in batch))
    torch.testing.assert_close(jagged.cpu(), padded)


def test_an_idiom_is_timed_on_both_engines(tmp_path):
    run_python("bench/idioms.py", "-k", "read_each", "--json", tmp_path / "results.json")
    assert json.loads((tmp_path / "results.json").read_text())["read_each"]["vs_eager"] > 0
