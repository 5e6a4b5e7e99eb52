"""The definition of the compactness loss, in batched PyTorch with autograd."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..checks import check_targets_exist
from ..modes import reading_back_is_free


def compactness(residuals: Tensor, target: Tensor, num_targets: int, beta: float) -> tuple[Tensor]:
    """L_com for each image."""
    if reading_back_is_free(residuals):
        check_targets_exist(target, num_targets)
    positive = target >= 0
    broken = (positive & ~(residuals.isfinite().all(2) & (target < num_targets))).any(1)
    own = target.clamp(0, num_targets - 1)
    residuals = torch.where(positive[..., None], residuals, 0)

    members = own.new_zeros(len(own), num_targets).scatter_add(1, own, positive.long())
    totals = residuals.new_zeros(len(own), num_targets, 4)
    totals = totals.scatter_add(1, own[..., None].expand_as(residuals), residuals)
    mean = totals / members.clamp(min=1)[..., None]
    cost = F.smooth_l1_loss(mean, torch.zeros_like(mean), beta=beta, reduction="none").sum(2)
    shared = members > 1
    return ((cost * shared).sum(1) / shared.sum(1).clamp(min=1) * torch.where(broken, math.nan, 1.0),)
