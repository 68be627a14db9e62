"""torchvision's operators for detectors, and a whole detector."""

import math

import pytest
import torch
import torchvision
from torchvision import ops

import torch_bellows
from tests.against_eager import CANCELLING_SUMS, cases, check, check_error, check_over_counts, randn
from tests.compare import Room, assert_same


def boxes(count, side=20.0, dtype=torch.float32):
    starts = randn(count, 2, dtype=dtype).sigmoid() * side * 0.7
    lengths = randn(count, 2, seed=1, dtype=dtype).sigmoid() * side * 0.6
    return torch.cat([starts, starts + lengths], 1)


def regions(count, images=2, **options):
    places = boxes(count, **options)
    return torch.cat([(torch.arange(count) % images)[:, None].to(places), places], 1)


def with_row(table, row):
    return torch.cat([table.new_tensor([row]), table])


SUPPRESSIONS = {
    "many": (boxes(150), randn(150), 0.4),
    "float64": (boxes(40, dtype=torch.float64), randn(40, dtype=torch.float64), 0.4),
    "none": (boxes(0), randn(0), 0.5),
    "equal scores": (boxes(40), randn(40).round(), 0.4),
    "any overlap": (boxes(40), randn(40), 0.0),
    "no area": (with_row(with_row(boxes(9), [3, 3, 3, 3]), [3, 3, 3, 3]), randn(11), 0.4),
    "inside out": (with_row(boxes(9), [12, 12, 2, 2]), randn(10), 0.2),
    "a box of NaN": (with_row(boxes(9), [math.nan, 1, 15, 15]), randn(10), 0.2),
    "a score of NaN": (boxes(10), with_row(randn(9), math.nan), 0.2),
    "strided": (boxes(30).t().contiguous().t(), randn(60)[::2], 0.4),
}


@cases(SUPPRESSIONS)
def test_nms(case):
    *arguments, threshold = case
    check(lambda places, scores: ops.nms(places, scores, threshold), *arguments)


@pytest.mark.parametrize("tenths", range(1, 10))
def test_nms_at_the_threshold(tenths):
    """The ratio is rounded to float32, and may so come out on either side."""
    places = torch.tensor([[0.0, 0, 10, 1], [0, 0, tenths, 1]])
    check(lambda b, s: ops.nms(b, s, tenths / 10), places, torch.tensor([2.0, 1]))


def test_nms_over_counts():
    rows = torch.cat([boxes(12), randn(12, 1)], 1)
    check_over_counts(lambda x: x[ops.nms(x[:, :4], x[:, 4], 0.3)], rows)


def align(images, rois, ratio, aligned=False, scale=0.5):
    return ops.roi_align(images, rois.detach(), (3, 2), scale, ratio, aligned)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [2, -1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_roi_align(dtype, ratio, aligned):
    rois = regions(7, dtype=dtype)
    for odd in ([0, -9, -7, 5, 6], [1, 15, 15, 40, 33], [1, 4, 4, 4, 4], [0, 50, 50, 60, 60]):
        rois = with_row(rois, odd)
    images = randn(2, 19, 9, 11, dtype=dtype)
    check(lambda x, r: align(x, r, ratio, aligned), images, rois, gradient_room=CANCELLING_SUMS)


def test_roi_align_keeps_an_infinity_in_the_bins_that_read_it():
    images = randn(1, 2, 12, 12)
    images[0, 0, 10, 10] = math.inf
    rois = torch.tensor([[0.0, 1, 1, 7, 9], [0, 0, 0, 23, 23]])
    check(lambda x, r: align(x, r, -1).isfinite(), images, rois)


@pytest.mark.parametrize("ratio", [2, -1])
def test_roi_align_over_counts(ratio):
    check_over_counts(lambda r, x: align(x, r, ratio), regions(8), randn(2, 3, 9, 11))


@cases(
    {
        "five corners": (lambda b, s: ops.nms(b, s, 0.5), randn(3, 5), randn(3)),
        "too few scores": (lambda b, s: ops.nms(b, s, 0.5), boxes(3), randn(2)),
        "two dtypes": (lambda x, r: align(x, r.double(), 2), randn(2, 3, 4, 4), regions(2)),
    }
)
def test_errors(case):
    check_error(*case)


def test_a_region_in_no_image_raises(device):
    """Eager reads outside the batch."""
    with pytest.raises(IndexError, match="image 2, but the batch has 2"):
        align(randn(2, 3, 9, 9).to(device), regions(3, images=3).to(device), 2).cpu()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast(dtype):
    def detect(images, rois, scores):
        with torch.autocast(images.device.type, dtype):
            return align(images, rois, 2), ops.nms(rois[:, 1:], scores, 0.3)

    check(detect, randn(2, 3, 9, 11, dtype=dtype), regions(6), randn(6, dtype=dtype))


def faster_rcnn():
    """Its samplers take every candidate, so that random numbers play no part."""
    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.Tanh())
    backbone.out_channels = 8
    detection = torchvision.models.detection
    return detection.FasterRCNN(
        backbone,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((8, 16),), ((1.0,),)),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 3 * 3, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
    )


def test_faster_rcnn_trains_and_detects_with_no_fallback(device):
    def run(place):
        model = faster_rcnn().to(place)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        images = list(randn(2, 3, 32, 32).sigmoid().to(place))
        losses = []
        for count in (2, 3):
            labels = (torch.arange(count) % 2 + 1).to(place)
            target = {"boxes": boxes(count, side=24).to(place), "labels": labels}
            losses.append(model(images, [target, target]))
            optimizer.zero_grad()
            sum(losses[-1].values()).backward()
            optimizer.step()
        with torch.no_grad():
            return losses, model.eval()(images)

    room = Room("a box's corner is the difference of numbers of the image's size", atol=1e-4)
    assert_same(run(device), run("cpu"), room)
    assert torch_bellows.counters()["fallbacks"] == 0
