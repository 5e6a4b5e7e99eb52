"""The type that mixed precision computes in."""

import torch
from detectron2.config import CfgNode


def half_type(cfg: CfgNode) -> torch.dtype:
    """`SOLVER.AMP.DTYPE`. "auto" is bfloat16, except on a GPU that would only emulate it."""
    if cfg.SOLVER.AMP.DTYPE != "auto":
        return getattr(torch, cfg.SOLVER.AMP.DTYPE)
    device = torch.device(cfg.MODEL.DEVICE)
    if device.type == "cuda":
        with torch.cuda.device(device):
            if not torch.cuda.is_bf16_supported(including_emulation=False):
                return torch.float16
    return torch.bfloat16
