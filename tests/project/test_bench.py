import importlib
import json
from pathlib import Path

import torch

from tests.support import run_python


def test_a_race_reports_eagers_losses_and_steady_counters(tmp_path):
    options = ["--engines", "bellows", "--steps", 3, "--json", tmp_path / "results.json"]
    run_python("bench/race.py", "seed_mlp", *options)
    row = json.loads((tmp_path / "results.json").read_text())["seed_mlp"]["bellows"]
    assert row["loss_error"] < 1e-4
    assert row["compiles"] == row["forced_sizes"] == row["fallbacks"] == 0


def test_the_padded_model_has_the_jagged_models_loss(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    bench = importlib.import_module("jagged")
    model = bench.WORKLOADS["jagged_encoder"]()
    batch = torch.randn(9, 128), torch.tensor([0, 2, 9]), torch.randint(8, (9,))
    padded = bench.padded_loss(model, *bench.padded_batch(*batch))
    jagged = model.to("bellows")(*(tensor.to("bellows") for tensor in batch))
    torch.testing.assert_close(jagged.cpu(), padded)
