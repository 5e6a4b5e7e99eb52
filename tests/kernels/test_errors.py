import subprocess
import sys

import pytest
import torch

from reploss_kernels import compactness_loss, fused, repulsion_loss
from tests.kernels.harness import NAN, crowd, residuals


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pred_boxes": [[0, 0, 1, 1]]}, TypeError, "pred_boxes must be a torch.Tensor, not list"),
        ({"pred_boxes": torch.zeros(2, 13, 8)}, ValueError, r"pred_boxes must have shape \[B, rows, 4\]"),
        (
            {"pred_boxes": torch.zeros(2, 13, 4).long()},
            TypeError,
            r"pred_boxes .* not torch.int64.*\.float\(\)",
        ),
        ({"pred_boxes": torch.zeros(4).expand(2, 2**24 + 1, 4)}, ValueError, "the limit is 16,777,216"),
        ({"gt_boxes": torch.zeros(3, 5, 4)}, ValueError, r"gt_boxes must have shape \[2, 5, 4\]"),
        ({"gt_boxes": torch.zeros(5, 4)}, ValueError, r"gt_boxes must have shape \[2, 5, 4\]"),
        (
            {"gt_boxes": torch.zeros(2, 5, 4, device="meta")},
            ValueError,
            r"gt_boxes is on meta.*\.to\('cpu'\)",
        ),
        ({"target_index": torch.zeros(2, 13)}, TypeError, r"target_index .* signed integer.*\.long\(\)"),
        ({"target_index": torch.zeros(2, 13).bool()}, TypeError, "target_index .* not torch.bool"),
        ({"target_index": torch.zeros(2, 13).byte()}, TypeError, "target_index .* not torch.uint8"),
        ({"target_index": torch.zeros(2, 12).long()}, ValueError, r"target_index must have shape \[2, 13\]"),
        ({"proposals": torch.zeros(2, 5, 4)}, ValueError, r"proposals must have shape \[2, 13, 4\]"),
        ({"gt_classes": torch.zeros(2, 13).long()}, ValueError, r"gt_classes must have shape \[2, 5\]"),
        ({"gt_classes": torch.zeros(2, 5)}, TypeError, r"gt_classes .*\.long\(\)"),
        ({"image_weights": torch.ones(3)}, ValueError, r"image_weights must have shape \[2\]"),
        ({"sigma_gt": 1.5}, ValueError, "sigma_gt must be a number from 0 to 1, not 1.5"),
        ({"sigma_box": -0.1}, ValueError, "sigma_box must be a number from 0 to 1"),
        ({"sigma_box": NAN}, ValueError, "sigma_box must be a number from 0 to 1"),
        ({"sigma_gt": "0.5"}, ValueError, "sigma_gt must be a number"),
        ({"reduction": "avg"}, ValueError, "reduction must be 'mean', 'sum' or 'none', not 'avg'"),
        ({"backend": "cuda"}, ValueError, "backend must be .* not 'cuda'"),
        (
            {"pred_boxes": torch.zeros(2, 13, 4).double(), "backend": "cpu"},
            TypeError,
            "use backend='reference'",
        ),
    ],
)
def test_repulsion_names_the_cause(change, error, message):
    with pytest.raises(error, match=message):
        repulsion_loss(**crowd(0) | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"residuals": torch.zeros(2, 13, 5)}, "residuals must have shape"),
        ({"target_index": torch.zeros(13).long()}, "target_index must have shape"),
        ({"num_targets": -1}, "num_targets must be an int"),
        ({"num_targets": 5.0}, "num_targets must be an int"),
        ({"num_targets": 2**40}, "num_targets must be an int from 0 to 16,777,216"),
        ({"beta": -1}, "beta must be a finite number"),
        ({"beta": NAN}, "beta must be a finite number"),
    ],
)
def test_compactness_names_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        compactness_loss(**residuals(0) | change)


def test_a_named_backend_never_falls_back(monkeypatch):
    elsewhere = {k: v.to("meta") if torch.is_tensor(v) else v for k, v in crowd(0).items()}
    assert repulsion_loss(**elsewhere)[0].is_meta  # Which also shows that the reference reads no value back.
    with pytest.raises(ValueError, match="'cpu' needs CPU tensors, and these are on meta"):
        repulsion_loss(**elsewhere, backend="cpu")
    monkeypatch.setattr(fused, "HAS_TRITON", True)
    monkeypatch.setattr(fused, "INTERPRETED", False)
    with pytest.raises(ValueError, match="'triton' needs CUDA tensors, and these are on cpu"):
        repulsion_loss(**crowd(0), backend="triton")


def test_works_without_triton_or_detectron2(request):
    program = """
import sys
sys.modules.update(triton=None, detectron2=None, reploss=None)
from reploss_kernels import repulsion_loss
from tests.kernels.harness import Backend, crowd
Backend("auto", "cpu").check(crowd(0))
repulsion_loss(**crowd(0), backend="triton")
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert result.stderr.splitlines()[-1].startswith("RuntimeError: backend 'triton' needs Triton"), (
        result.stderr
    )
