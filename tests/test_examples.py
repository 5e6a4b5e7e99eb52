"""The files in docs/examples."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.rpn import AnchorGenerator

from docs.examples import torchvision_faster_rcnn as faster_rcnn
from docs.examples.score_detr import score_detr
from reploss.datasets import Annotations
from reploss_kernels import repulsion_loss

PEOPLE = torch.tensor([[10.0, 10, 40, 80], [25, 12, 55, 82], [20, 5, 60, 70]])


def small_faster_rcnn():
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 8, stride=8)
    backbone.out_channels = 4
    anchors = AnchorGenerator(((45,),), ((2.4,),))
    return FasterRCNN(backbone, 3, 96, 96, rpn_anchor_generator=anchors, box_batch_size_per_image=64)


def test_torchvision_gains_the_two_terms_on_its_own_scale():
    stock, model = small_faster_rcnn(), faster_rcnn.add_repulsion(small_faster_rcnn())
    images = list(torch.rand(2, 3, 96, 96))
    labels = torch.tensor([2, 2, 1])
    targets = [{"boxes": PEOPLE, "labels": labels}, {"boxes": PEOPLE[:0], "labels": labels[:0]}]
    for each in (stock, model):
        predictor = each.roi_heads.box_predictor.bbox_pred
        predictor.weight.data.zero_()
        # Only class 2's boxes move, by a tenth of their width.
        predictor.bias.data = F.one_hot(torch.tensor(8), 12).float()
    torch.manual_seed(1)
    wanted = stock(images, targets)
    torch.manual_seed(1)
    losses = model(images, targets)

    rois, matched, roi_labels, _ = model.roi_heads.samples
    positive = roi_labels[0] > 0
    boxes = rois[0][positive]
    shift = (roi_labels[0][positive] == 2) * (boxes[:, 2] - boxes[:, 0]) / 10
    moved = boxes + shift[:, None] * torch.tensor([1, 0, 1, 0])
    terms = repulsion_loss(moved, PEOPLE, matched[0][positive], boxes, labels, backend="reference")
    for name, term in zip(("loss_rep_gt", "loss_rep_box"), terms, strict=True):
        loss = losses.pop(name)
        assert term > 0 and loss.item() == pytest.approx(
            0.5 * term.item() * len(boxes) / sum(map(len, rois)), 1e-4
        )
        assert torch.autograd.grad(loss, predictor.bias, retain_graph=True)[0][8:].any()
    assert losses == wanted
    assert model.state_dict().keys() == stock.state_dict().keys() and len(model.eval()(images)) == 2


def test_detr_outputs_are_scored_in_each_images_own_pixels():
    sizes = np.array([[400, 200], [1000, 800], [300, 300]])
    truth = Annotations.from_arrays([7, 9, 11], [0, 1], [[100, 50, 40, 100]] * 2)
    boxes = np.stack([[120, 100, 40, 100] / np.tile(sizes, 2), np.tile([0.8, 0.5, 0.1, 0.5], (3, 1))], axis=1)
    boxes[0, 0, 0] += 0.1  # The first image's person is missed.
    logits = np.zeros((3, 2, 3))
    logits[1, 0, 1] = 5
    result = score_detr(truth, logits, boxes, sizes).subsets["all"]
    assert result.targets == 2 and result.mr == pytest.approx(50)
