"""What our whole models share: the faster layers, and the precision in which they detect."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import Conv2d
from detectron2.modeling.proposal_generator.rpn import StandardRPNHead
from torch import Tensor, nn

from .layers import FastLinear, FoldedConv2d, specialise
from .rpn_head import SparseRPNHead

TEST_DTYPES = ("float32", "bfloat16", "float16")
# The layers that give scores and deltas, in the RPN, the box heads and RetinaNet.
OUTPUT_LAYERS = ("objectness_logits", "anchor_deltas", "cls_score", "bbox_pred")


class _Output(nn.Module):
    """Detects in fp32. With bfloat16's eight bits, many scores would tie."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training or not torch.is_autocast_enabled(x.device.type):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class OutputConv2d(_Output, nn.Conv2d):
    pass


class OutputLinear(_Output, FastLinear):
    pass


class Detector:
    """Comes before Detectron2's model among a class's bases.

    Args:
        test_dtype: what the hidden layers compute in while detecting.
    """

    @configurable
    def __init__(self: Any, *, test_dtype: torch.dtype = torch.float32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.test_dtype = test_dtype
        for name, module in self.named_modules():
            if name.rpartition(".")[2] in OUTPUT_LAYERS:
                specialise(module, {nn.Conv2d: OutputConv2d, nn.Linear: OutputLinear})
        specialise(self, {Conv2d: FoldedConv2d, nn.Linear: FastLinear, StandardRPNHead: SparseRPNHead})

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return super().from_config(cfg) | {"test_dtype": getattr(torch, cfg.TEST.DTYPE)}  # type: ignore[misc]

    def test_precision(self: Any) -> AbstractContextManager:
        """A traced graph is always fp32."""
        if self.test_dtype == torch.float32 or torch.jit.is_tracing():
            return nullcontext()
        return torch.autocast(self.device.type, self.test_dtype)
