"""The public function and module: check the arguments, give them one form, and hand them to a backend."""

import torch
from torch import Tensor, nn

from .. import checks
from ..arguments import arithmetic, batched, constant, zero
from ..checks import FLOATS, INDICES, check_companion
from ..fused import choose_backend
from ..loss import Loss
from . import reference


def _example(random: torch.Generator) -> tuple:
    return torch.randn(2, 14, 4, generator=random), torch.randint(-1, 5, (2, 14), generator=random), 5, 0.5


COMPACTNESS = Loss(
    __package__,
    "Tensor target, SymInt num_targets, float beta",
    terms=1,
    reference=reference.compactness,
    example=_example,
)


def compactness_loss(
    residuals: Tensor,
    target_index: Tensor,
    num_targets: int,
    beta: float = 1.0,
    image_weights: Tensor | None = None,
    reduction: str = "mean",
    backend: str = "auto",
) -> Tensor:
    """L_com, from Zhang et al., "Occlusion-aware R-CNN" (ECCV 2018, arXiv 1807.08407).

    The Smooth L1 of each target's mean residual, averaged over an image's targets that have more
    than one positive. One image may be passed without the batch axis B.

    Args:
        residuals: [B, N, 4] predicted minus target deltas; the only input that gets a gradient.
        target_index: [B, N] index below `num_targets`; negative where a row is not a positive.
        num_targets: the most ground truths in any image.
        beta: where Smooth L1 turns linear; 0 is plain L1.
        image_weights, reduction, backend: as in `repulsion_loss`.
    """
    shape = checks.check_boxes("residuals", residuals)
    batch, device = shape[:-2], residuals.device
    check_companion("target_index", target_index, INDICES, shape[:-1], device)
    if image_weights is not None:
        check_companion("image_weights", image_weights, FLOATS, batch, device)
    checks.check_num_targets(num_targets)
    checks.check_beta(beta)
    checks.check_choices(reduction, backend)
    backend = choose_backend(backend, residuals)

    if not batch:
        residuals, target_index, image_weights = residuals[None], target_index[None], batched(image_weights)
        reduction = "sum"
    real = arithmetic(residuals)
    if num_targets == 0 or 0 in shape:
        return zero(residuals, real, reduction)

    target = constant(target_index, torch.int64)
    weights = None if image_weights is None else constant(image_weights, real)
    return COMPACTNESS(backend, residuals, (target, int(num_targets), float(beta)), weights, reduction)[0]


class CompactnessLoss(nn.Module):
    """See `compactness_loss`."""

    def __init__(self, beta: float = 1.0, reduction: str = "mean", backend: str = "auto") -> None:
        super().__init__()
        self.beta, self.reduction, self.backend = beta, reduction, backend

    def forward(
        self, residuals: Tensor, target_index: Tensor, num_targets: int, image_weights: Tensor | None = None
    ) -> Tensor:
        return compactness_loss(
            residuals, target_index, num_targets, self.beta, image_weights, self.reduction, self.backend
        )
