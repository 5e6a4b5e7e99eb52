"""The definition, in PyTorch, a block of ground truths at a time.

The whole matrix for 400 people and a 1024 x 2048 image's anchors would take gigabytes.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..routing import is_recorded

# A CPU is fastest on blocks that stay in its cache, and a GPU on few launches.
CPU_BLOCK_PAIRS = 2**20
GPU_BLOCK_PAIRS = 2**25


def match(truth: Tensor, boxes: Tensor, regions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if is_recorded():  # Its one block needs a row.
        truth, regions = (torch.cat([each, each.new_zeros(1, 4)]) for each in (truth, regions))
    (truth, truth_area), (boxes, area) = _with_area(truth), _with_area(boxes)
    highest, covered = torch.zeros_like(area), torch.zeros_like(area)
    index, is_best = torch.zeros_like(area, dtype=torch.int64), torch.zeros_like(area, dtype=torch.bool)
    for rows, shared in _intersections(truth, boxes):
        iou = shared.div_((truth_area[rows, None] + area).sub_(shared))
        best, row = iou.max(dim=0)
        index = torch.where(best > highest, row + rows.start, index)
        highest = torch.maximum(best, highest)
        most = iou.amax(dim=1, keepdim=True)
        # A ground truth that no box touches must not tie with all of them.
        is_best = is_best | (iou == torch.where(most > 0, most, -1)).any(dim=0)
    for _, shared in _intersections(_with_area(regions)[0], boxes):
        covered = torch.maximum(covered, shared.amax(dim=0))
    return highest, index, is_best, covered / area


def _with_area(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """A box that can overlap nothing becomes a point, with an area that is safe to divide by."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).unbind(1)
    area = width * height
    proper = (width > 0) & (area > 0) & (area < torch.inf)
    return torch.where(proper[:, None], boxes, 0), torch.where(proper, area, 1)


def _intersections(others: Tensor, boxes: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yields some rows of `others` and their [rows, A] areas of intersection, until all are done."""
    if is_recorded():
        blocks = [slice(0, None)]  # A graph must suit any number of rows.
    else:
        step = max((CPU_BLOCK_PAIRS if boxes.is_cpu else GPU_BLOCK_PAIRS) // max(len(boxes), 1), 1)
        blocks = [slice(start, start + step) for start in range(0, len(others) if len(boxes) else 0, step)]
    left, top, right, bottom = boxes.t().contiguous().unbind()
    for rows in blocks:
        x1, y1, x2, y2 = others[rows].split(1, dim=1)
        width = torch.minimum(x2, right).sub_(torch.maximum(x1, left)).relu_()
        height = torch.minimum(y2, bottom).sub_(torch.maximum(y1, top)).relu_()
        yield rows, width.mul_(height)
