import re

import pytest
import torch
from torch.testing import assert_close

from reploss_kernels import match_boxes, nms, roi_align, soft_nms
from tests.kernels.crowds import crowd


def every_op(device):
    boxes, scores = (each.to(device) for each in crowd(200, side=100))
    classes = torch.arange(200, device=device) % 2
    maps = [
        torch.arange(64.0 * side, device=device).sin().view(2, 4, 8, side).requires_grad_() for side in (9, 5)
    ]
    pooled = roi_align(maps, torch.cat([classes[:, None], boxes], 1), 3, [0.1, 0.05], levels=classes)
    return (
        nms(boxes, scores, 0.5, classes),
        soft_nms(boxes, scores, 0.5, classes),
        tuple(match_boxes(boxes[:20], boxes[20:], boxes[:3])),
        pooled,
        torch.autograd.grad(pooled.sum(), maps),
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    torch.use_deterministic_algorithms(False)  # Else torchvision swaps its kernel for a compiled one.
    found = every_op("cuda")
    assert found[0].is_cuda and found[1][1].is_cuda
    assert_close(found, every_op("cpu"), check_device=False, rtol=1e-4, atol=1e-4)


def test_autocast_changes_nothing():
    with torch.autocast("cpu"):
        found = every_op("cpu")
    assert_close(found, every_op("cpu"), rtol=0, atol=0)


def test_matching_and_pooling_one_map_read_nothing_back_from_a_device():
    boxes = torch.empty(9, 4, device="meta")
    assert match_boxes(boxes, boxes, boxes).iou.is_meta
    assert roi_align(torch.empty(1, 4, 8, 8, device="meta"), [boxes], 3).shape == (9, 4, 3, 3)


def test_the_examples_in_the_manual_run(request):
    manual, scope = (request.config.rootpath / "docs" / "ops.md").read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, scope)
    assert scope["kept"].tolist() == [0, 2] and scope["rows"].tolist() == [0, 2, 1]
    assert scope["pooled"].shape == (3, 256, 7, 7) and scope["labels"].tolist() == [1, 1, -1]
