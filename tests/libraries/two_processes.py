"""Trains with two of Lightning's processes on each device, and saves the weights in a folder."""

import sys
from pathlib import Path

import lightning
import torch
from torch import nn

from tests.libraries.support import loader, mlp

# Forked, since each new interpreter would take seconds to import Lightning.
PROCESSES = {"devices": 2, "strategy": "ddp_fork"}


class Regression(lightning.LightningModule):
    def __init__(self, device):
        super().__init__()
        self.layers, self.wanted = mlp(), device

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch):
        assert batch[0].device.type == self.wanted and self.trainer.world_size == 2
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        self.log("loss", loss, sync_dist=True)
        return loss


def with_fabric(fabric, device, path):
    model = mlp()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    for inputs, targets in fabric.setup_dataloaders(loader()):
        assert inputs.device.type == device and fabric.world_size == 2
        fabric.backward(nn.functional.mse_loss(model(inputs), targets))
        optimizer.step()
    fabric.save(path, dict(model.state_dict()))


def main(folder):
    for device in ("cpu", "bellows"):
        fabric = lightning.Fabric(accelerator=device, **PROCESSES)
        fabric.launch(with_fabric, device, folder / f"fabric {device}")
        model = Regression(device)
        lightning.Trainer(
            accelerator=device, max_epochs=1, logger=False, default_root_dir=folder, **PROCESSES
        ).fit(model, loader())
        torch.save(model.state_dict(), folder / f"trainer {device}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
