"""The definition of Repulsion Loss, in batched PyTorch with autograd. Each term has one value an image.

B images, N rows, M ground truths. Rows that are not positives are blanked before any arithmetic,
since a NaN in the unused branch of `torch.where` would still reach the gradient.
"""

import math

import torch
from torch import Tensor

from ..checks import check_targets_exist
from ..modes import reading_back_is_free


def smooth_ln(x: Tensor, sigma: float) -> Tensor:
    if sigma == 0:
        return x
    knee = x.clamp(max=sigma)
    return (x - knee) / (1 - sigma) - torch.log1p(-knee)


def area(boxes: Tensor) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return (x2 - x1) * (y2 - y1)


def intersection(a: Tensor, b: Tensor) -> Tensor:
    ax1, ay1, ax2, ay2 = a.unbind(-1)
    bx1, by1, bx2, by2 = b.unbind(-1)
    width = torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)
    height = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
    return width.relu() * height.relu()


def pairwise_iou(a: Tensor, b: Tensor, wanted: Tensor) -> Tensor:
    """[B, len(a), len(b)], and 0 where a pair is not wanted."""
    a, b = a[:, :, None], b[:, None]
    shared = intersection(a, b)
    return shared / torch.where(wanted & (shared > 0), area(a) + area(b) - shared, math.inf)


def take_rows(rows: Tensor, index: Tensor) -> Tensor:
    return rows.gather(1, index[..., None].expand(-1, -1, 4))


def repulsion(
    pred: Tensor,
    truth: Tensor,
    target: Tensor,
    proposals: Tensor | None,
    classes: Tensor | None,
    sigma_gt: float,
    sigma_box: float,
) -> tuple[Tensor, Tensor]:
    """L_RepGT and L_RepBox."""
    num_truths = truth.shape[1]
    proposals = pred.detach() if proposals is None else proposals
    positive = target >= 0
    if reading_back_is_free(pred):
        check_targets_exist(target, num_truths, truth)
        widest = int(positive.sum(1).max())
        if widest < target.shape[1]:  # Spares a dense head its N x N padding.
            order = positive.argsort(dim=1, descending=True, stable=True)[:, :widest]
            pred, proposals = take_rows(pred, order), take_rows(proposals, order)
            target, positive = target.gather(1, order), positive.gather(1, order)

    own = target.clamp(0, num_truths - 1)
    has_area = (truth[..., 2:] > truth[..., :2]).all(2)
    sound = (pred.isfinite() & proposals.isfinite()).all(2) & (target < num_truths) & has_area.gather(1, own)
    broken = (positive & ~(sound & truth.isfinite().flatten(1).all(1, keepdim=True))).any(1)
    pred = torch.where(positive[..., None], pred, 0)
    truth = truth.nan_to_num(0, 0, 0)

    neighbours = positive[..., None] & (own[..., None] != torch.arange(num_truths, device=own.device))
    rivals = own[:, :, None] != own[:, None]
    if classes is not None:
        own_class = classes.gather(1, own)
        neighbours = neighbours & (own_class[:, :, None] == classes[:, None])
        rivals = rivals & (own_class[:, :, None] == own_class[:, None])

    closeness, nearest = pairwise_iou(proposals, truth, neighbours).max(2)
    neighbour = take_rows(truth, nearest)
    iog = intersection(pred, neighbour) / torch.where(closeness > 0, area(neighbour), math.inf)
    rep_gt = smooth_ln(iog, sigma_gt).sum(1) / positive.sum(1).clamp(min=1)

    # Every pair stands twice, in the sum and in the count alike.
    iou = pairwise_iou(pred, pred, rivals)
    rep_box = smooth_ln(iou, sigma_box).sum((1, 2)) / (iou > 0).sum((1, 2)).clamp(min=1)

    # Zero in a sound image. In a broken one it makes each positive's gradient NaN as well.
    alarm = (pred * torch.where(broken, math.nan, 0.0)[:, None, None]).sum((1, 2))
    return rep_gt + alarm, rep_box + alarm
