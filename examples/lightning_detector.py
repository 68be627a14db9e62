"""Trains a small Faster R-CNN from torchvision to find squares and discs, through Lightning.

The script is an ordinary one for those libraries, with `accelerator="bellows"`. The pictures are
drawn on the spot, so nothing is downloaded. Each has its own number of objects, proposals and
detections. It validates and saves a checkpoint after each epoch.
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, box_iou

import torch_bellows

SIDE = 64
BACKGROUND, SQUARE, DISC = CLASSES = range(3)

Target = dict[str, torch.Tensor]
Batch = tuple[list[torch.Tensor], list[Target]]


class Shapes(Dataset[tuple[torch.Tensor, Target]]):
    """Pictures with one to four shapes, each in a quarter of its own. A seed decides each."""

    def __init__(self, seeds: range) -> None:
        self.seeds = seeds

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, Target]:
        generator = torch.Generator().manual_seed(self.seeds[index])

        def draw(low: int, high: int) -> int:
            return int(torch.randint(low, high + 1, (), generator=generator))

        image = 0.2 * torch.rand(3, SIDE, SIDE, generator=generator)
        boxes, labels, half = [], [], SIDE // 2
        for quarter in torch.randperm(4, generator=generator)[: draw(1, 4)].tolist():
            size, label = draw(14, 28), draw(SQUARE, DISC)
            x, y = (half * place + draw(0, half - size) for place in divmod(quarter, 2))
            squares = torch.linspace(-1, 1, size).square()
            is_inside = (squares + squares[:, None] <= 1) | (label == SQUARE)
            colour = 0.5 + 0.5 * torch.rand(3, 1, generator=generator)
            image[:, y : y + size, x : x + size][:, is_inside] = colour
            boxes.append([x, y, x + size, y + size])
            labels.append(label)
        return image, {"boxes": torch.tensor(boxes).float(), "labels": torch.tensor(labels)}


def collate(samples: list[tuple[torch.Tensor, Target]]) -> Batch:
    return [image for image, _ in samples], [target for _, target in samples]


def small_faster_rcnn() -> FasterRCNN:
    backbone = nn.Sequential()
    for before, after, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 1), (32, 32, 2)):
        convolution = nn.Conv2d(before, after, 3, stride, padding=1)
        backbone.extend([convolution, nn.GroupNorm(4, after), nn.ReLU()])
    backbone.out_channels = 32  # type: ignore[assignment]
    return FasterRCNN(
        backbone,
        min_size=SIDE,
        max_size=SIDE,
        rpn_anchor_generator=AnchorGenerator(sizes=((16, 24),), aspect_ratios=((1.0,),)),
        rpn_post_nms_top_n_train=32,
        rpn_post_nms_top_n_test=16,
        box_roi_pool=MultiScaleRoIAlign(["0"], output_size=5, sampling_ratio=2),
        box_head=TwoMLPHead(32 * 5 * 5, 128),
        box_predictor=FastRCNNPredictor(128, len(CLASSES)),
        box_score_thresh=0.5,
        box_nms_thresh=0.3,
    )


class Detector(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = small_faster_rcnn()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=2e-3)

    def training_step(self, batch: Batch) -> torch.Tensor:
        loss = torch.stack(list(self.model(*batch).values())).sum()
        self.log("loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=1)
        return loss

    def validation_step(self, batch: Batch) -> None:
        """An object is found if a detection of its class overlaps it by half."""
        images, targets = batch
        for detected, target in zip(self.model(images), targets, strict=True):
            is_match = box_iou(target["boxes"], detected["boxes"]) > 0.5
            is_match &= target["labels"][:, None] == detected["labels"]
            recall = is_match.any(1).float().mean()
            precision = is_match.any(0).sum() / max(len(detected["labels"]), 1)
            self.log_dict({"recall": recall, "precision": precision}, prog_bar=True, batch_size=1)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/detector"))
    parser.add_argument("--epochs", type=int, default=4, help="in all, with those before --resume")
    parser.add_argument("--images", type=int, default=256, help="how many to train on")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    parser.add_argument("--device", choices=["bellows", "cpu"], default="bellows")
    options = parser.parse_args()
    if min(options.epochs, options.images, options.batch_size) < 1:
        parser.error("--epochs, --images and --batch-size must be positive")
    if options.output.exists() and not options.output.is_dir():
        parser.error(f"{options.output} is not a folder")
    options.checkpoint = options.output / "detector.ckpt"
    if options.resume and not options.checkpoint.is_file():
        parser.error(f"{options.output} has no checkpoint to resume from")
    if options.checkpoint.exists() and not options.resume:
        parser.error(f"{options.output} holds a run already: give --resume, or another --output")
    return options


def main() -> None:
    options = parse_options()
    lightning.seed_everything(0)
    held_out = max(options.images // 8, 1)
    shapes = Shapes(range(held_out, held_out + options.images))
    training = DataLoader(shapes, options.batch_size, shuffle=True, collate_fn=collate)
    validation = DataLoader(Shapes(range(held_out)), options.batch_size, collate_fn=collate)

    trainer = lightning.Trainer(
        accelerator=options.device,
        max_epochs=options.epochs,
        callbacks=[ModelCheckpoint(options.output, "detector", enable_version_counter=False)],
        logger=False,
    )
    resumed = options.checkpoint if options.resume else None
    trainer.fit(Detector(), training, validation, ckpt_path=resumed)

    saved = Detector.load_from_checkpoint(options.checkpoint)
    (scores,) = trainer.validate(saved, validation, verbose=False)
    print(f"After {trainer.global_step} steps: recall {scores['recall']:.2f}", end=", ")
    print(f"precision {scores['precision']:.2f}. The model is in {options.checkpoint}")
    print(f"Trained on {trainer.strategy.root_device}: {torch_bellows.counters()}")


if __name__ == "__main__":
    main()
