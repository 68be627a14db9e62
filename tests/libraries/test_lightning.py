"""Lightning's `Trainer` and `Fabric`, under both of the names that each is published with."""

import importlib
import pickle

import pytest
import torch
from torch import nn

import torch_bellows
from tests.compare import assert_same
from tests.libraries.support import HALF_PRECISION, loader, mlp, on_both, running_on, watch_outputs
from tests.support import run_python

pytest.importorskip("lightning")
pytest.importorskip("pytorch_lightning")
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(many workers|LeafSpec|is not empty|dirpath has changed)"
)

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
PRECISIONS = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
TRAINERS, FABRICS = (
    ("lightning.pytorch", "pytorch_lightning"),
    ("lightning.fabric", "lightning_fabric"),
)


def module_class(package):
    class Regression(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers, self.losses, self.counters = mlp(), [], []
            self.seen = watch_outputs(self.layers[0])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

        def loss(self, batch):
            return nn.functional.mse_loss(self.layers(batch[0]), batch[1])

        def training_step(self, batch):
            loss = self.loss(batch)
            self.log("loss", loss, on_epoch=True)
            self.losses.append(loss.detach())
            return loss

        def on_train_batch_end(self, *_):
            self.counters.append(torch_bellows.counters())

        def validation_step(self, batch):
            self.log("held_out", self.loss(batch))

    return Regression


def settings(package, device, precision):
    """On the CPU, Lightning would turn float16 into bfloat16, unless it is given the plugin."""
    if (device, precision) == ("cpu", "16-mixed"):
        return {"accelerator": device, "plugins": package.plugins.MixedPrecision(precision, device)}
    return {"accelerator": device, "precision": precision}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_trains_validates_saves_and_resumes(tmp_path, name, precision):
    package = importlib.import_module(name)
    Regression, dtype = module_class(package), PRECISIONS[precision]

    def fit(device, epochs, checkpoint=None):
        model = Regression()
        trainer = package.Trainer(
            **settings(package, device, precision),
            max_epochs=epochs,
            gradient_clip_val=1.0,
            default_root_dir=tmp_path / f"{device} {epochs}",
            **QUIET,
        )
        trainer.fit(model, loader(), loader(), ckpt_path=checkpoint)
        assert model.seen == {(device, dtype)}
        return trainer, torch.stack(model.losses).cpu()

    def run(device):
        _, whole = fit(device, 2)
        first, _ = fit(device, 1)
        resumed, rest = fit(device, 2, first.checkpoint_callback.best_model_path)
        assert_same(rest, whole[4:])
        loaded = Regression.load_from_checkpoint(resumed.checkpoint_callback.best_model_path)
        assert loaded.device.type == device
        (scores,) = resumed.validate(loaded, loader(), verbose=False)
        return whole, torch.tensor(scores["held_out"])

    assert_same(*on_both(run), HALF_PRECISION.get(dtype))


def test_a_trainers_step_is_one_execution(tmp_path):
    package = importlib.import_module(TRAINERS[0])
    model, stats = module_class(package)(), package.callbacks.DeviceStatsMonitor()
    logger = package.loggers.CSVLogger(tmp_path)
    options = QUIET | {"logger": logger, "callbacks": [stats], "log_every_n_steps": 4}
    package.Trainer(accelerator="bellows", max_epochs=3, **options).fit(model, loader())
    before, after = model.counters[-4], model.counters[-2]
    added = {name: after[name] - before[name] for name in after if after[name] != before[name]}
    assert added == {"executions": 2}
    assert (
        "allocated_bytes.all.peak"
        in (tmp_path / "lightning_logs/version_0/metrics.csv").read_text()
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", FABRICS)
def test_fabric_trains_evaluates_saves_and_resumes(tmp_path, name, precision):
    package, dtype = importlib.import_module(name), PRECISIONS[precision]

    def start(device):
        fabric = package.Fabric(**settings(package, device, precision))
        model = mlp()
        seen = watch_outputs(model[0])
        model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters(), 0.01))
        state = {"model": model, "optimizer": optimizer, "scaler": fabric.strategy.precision}
        return fabric, state, seen

    def epoch(fabric, state, is_training=True):
        losses = []
        for inputs, targets in fabric.setup_dataloaders(loader()):
            losses.append(nn.functional.mse_loss(state["model"](inputs), targets))
            if is_training:
                fabric.backward(losses[-1])
                state["optimizer"].step()
                state["optimizer"].zero_grad()
        return torch.stack(losses).detach().cpu()

    def run(device):
        fabric, state, seen = start(device)
        first = epoch(fabric, state)
        fabric.save(tmp_path / device, state)
        second = epoch(fabric, state)
        assert seen == {(device, dtype)}
        fabric, state, _ = start(device)
        fabric.load(tmp_path / device, state)
        assert_same(epoch(fabric, state), second)
        return first, second, epoch(fabric, state, is_training=False)

    assert_same(*on_both(run), HALF_PRECISION.get(dtype))


@pytest.fixture(params=[*TRAINERS, *FABRICS])
def package(request):
    return importlib.import_module(request.param)


def make(package, **options):
    if hasattr(package, "Trainer"):
        return package.Trainer(**QUIET, **options)
    return package.Fabric(**options)


def test_which_device_is_chosen(package):
    single = package.strategies.SingleDeviceStrategy
    for options, expected in (
        ({}, "bellows"),
        ({"accelerator": "bellows", "devices": [0]}, "bellows"),
        ({"accelerator": "bellows", "devices": "1"}, "bellows"),
        ({"strategy": single("bellows")}, "bellows"),
        ({"accelerator": "cpu"}, "cpu"),
        ({"strategy": single("cpu")}, "cpu"),
        *([({"strategy": "single_device"}, "cpu")] if hasattr(package, "Trainer") else []),
    ):
        with running_on("cpu"):
            runner = make(package, precision="bf16-mixed", **options)
        assert runner.strategy.root_device.type == runner.accelerator.name() == expected
        assert type(pickle.loads(pickle.dumps(runner.accelerator))) is type(runner.accelerator)


def test_a_scripts_own_precision_plugin_stays(package):
    plugin = package.plugins.MixedPrecision("bf16-mixed", "bellows")
    runner = make(package, accelerator="bellows", plugins=[plugin])
    assert plugin in vars(runner.strategy).values()


@pytest.mark.parametrize("devices", [[1], -2, "two", 1.5], ids=str)
def test_devices_that_cannot_be_are_refused(package, devices):
    with pytest.raises(ValueError, match="a number of processes"):
        make(package, accelerator="bellows", devices=devices)


def test_two_processes_reach_eagers_weights(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    # XLA's threads do not survive a fork.
    run_python("-m", "tests.libraries.two_processes", tmp_path, BELLOWS_BACKEND="cpu", **loopback)
    for runner in ("trainer", "fabric"):
        assert_same(*(torch.load(tmp_path / f"{runner} {device}") for device in ("bellows", "cpu")))
