"""Detectron2's optimizer, with AdamW, a slower backbone, and clipping of the whole model's gradient."""

from typing import Any

from detectron2 import solver
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn, optim

from reploss.modeling.backbones import trunk_of


def build_optimizer(cfg: CfgNode, model: nn.Module) -> optim.Optimizer:
    """Adds `SOLVER.OPTIMIZER`, `SOLVER.BACKBONE_LR_FACTOR`, and the `CLIP_TYPE` full_model."""
    options, clipping = cfg.SOLVER, cfg.SOLVER.CLIP_GRADIENTS
    unclipped = cfg.clone()
    unclipped.SOLVER.CLIP_GRADIENTS["ENABLED"] = False
    optimizer = solver.build_optimizer(unclipped, model)
    groups = [
        {key: group[key] for key in ("params", "lr", "weight_decay")} for group in optimizer.param_groups
    ]
    if options.BACKBONE_LR_FACTOR != 1:
        groups = _slow_down(trunk_of(model), groups, options.BACKBONE_LR_FACTOR)
        optimizer = optim.SGD(groups, momentum=options.MOMENTUM, nesterov=options.NESTEROV)
    if options.OPTIMIZER == "AdamW":
        # The fused step would undo a gradient scaler's scale only after the clipping.
        optimizer = optim.AdamW(
            groups,
            betas=(options.MOMENTUM, 0.99),
            fused=next(model.parameters()).is_cpu and options.AMP.DTYPE != "float16",
        )
    if clipping.CLIP_TYPE != "full_model":
        return maybe_add_gradient_clipping(cfg, optimizer)

    # A gradient scaler has undone its scale by the time it calls `step`.
    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(model.parameters(), clipping.CLIP_VALUE, clipping.NORM_TYPE)

    if clipping.ENABLED:
        optimizer.register_step_pre_hook(clip)
    return optimizer


def _slow_down(trunk: nn.Module, groups: list[dict[str, Any]], factor: float) -> list[dict[str, Any]]:
    slow = set(trunk.parameters())
    parted = [
        group | {"params": [each for each in group["params"] if (each in slow) == is_slow], "lr": rate}
        for group in groups
        for is_slow, rate in ((False, group["lr"]), (True, group["lr"] * factor))
    ]
    return [group for group in parted if group["params"]]
