"""The order of imports does not matter, and neither does a library's version."""

from textwrap import dedent

import pytest

from tests.support import run_python
from torch_bellows._patches.table import PATCHES

LIBRARIES = {
    "accelerate",
    "safetensors",
    "transformers",
    "lightning",
    "pytorch_lightning",
    "lightning_fabric",
}

IMPORTS = """
import lightning, lightning_fabric, peft, pytorch_lightning
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import Trainer, TrainingArguments
"""

USES = """
import sys, torch
path = sys.argv[1] + "/tensors"
save_file({"x": torch.ones(2)}, path)
runners = [lightning.Trainer, pytorch_lightning.Trainer, lightning.Fabric, lightning_fabric.Fabric]
devices = [
    load_file(path, device="bellows")["x"].device,
    safe_open(path, "pt", device="bellows").get_tensor("x").device,
    peft.utils.save_and_load.safe_load_file(path, device="bellows")["x"].device,
    TrainingArguments(sys.argv[1], bf16=True).device,
    *(runner(accelerator="bellows").strategy.root_device for runner in runners),
]
print(*set(devices))
"""


def test_bellows_may_come_after_the_libraries(tmp_path):
    """In every other test it comes first."""
    for name in (*LIBRARIES, "peft"):
        pytest.importorskip(name)
    script = IMPORTS + "import torch_bellows\n" + USES
    assert run_python("-c", script, tmp_path).stdout == "bellows:0\n"


def test_libraries_are_not_imported_and_may_lack_every_target(tmp_path):
    modules = {row.module for row in PATCHES if row.module.partition(".")[0] in LIBRARIES}
    for module in modules:
        folder = tmp_path
        for part in module.split("."):
            folder /= part
            folder.mkdir(exist_ok=True)
            # A registry of another kind, and a class without the methods.
            (folder / "__init__.py").write_text("AcceleratorRegistry = {}\nclass Trainer: ...\n")
    script = f"""
        import importlib, sys, torch_bellows
        assert not {LIBRARIES} & set(sys.modules)
        print(len([importlib.import_module(name) for name in {modules}]))
    """
    assert run_python("-c", dedent(script), paths=[tmp_path]).stdout == f"{len(modules)}\n"
