"""Detectron2's optimizer, which may also clip the whole model's gradient."""

from detectron2 import solver
from detectron2.config import CfgNode
from torch import nn, optim


def build_optimizer(cfg: CfgNode, model: nn.Module) -> optim.Optimizer:
    """Adds `SOLVER.CLIP_GRADIENTS.CLIP_TYPE full_model`; Detectron2's own kinds go tensor by tensor."""
    clipping = cfg.SOLVER.CLIP_GRADIENTS
    if clipping.CLIP_TYPE != "full_model":
        return solver.build_optimizer(cfg, model)
    unclipped = cfg.clone()
    unclipped.SOLVER.CLIP_GRADIENTS["ENABLED"] = False
    optimizer = solver.build_optimizer(unclipped, model)

    # A gradient scaler has undone its scale by the time it calls `step`.
    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(model.parameters(), clipping.CLIP_VALUE, clipping.NORM_TYPE)

    if clipping.ENABLED:
        optimizer.register_step_pre_hook(clip)
    return optimizer
