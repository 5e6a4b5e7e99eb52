"""RepGT and RepBox in Ultralytics' detectors: `YOLO(...).train(trainer=RepLossTrainer, ...)`.

The model stays Ultralytics' own class, and only its criterion, which is never saved, is ours. So a checkpoint
names nothing of this package. B images, A anchors, M ground truths.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from reploss_kernels import repulsion_loss

from ..errors import UserError, needs_extra

# The first release whose losses name their own items.
OLDEST_RELEASE = "8.4.104"

with needs_extra("ultralytics"):
    import ultralytics

    if not ultralytics.utils.checks.check_version(ultralytics.__version__, f">={OLDEST_RELEASE}"):
        raise UserError(
            f"RepLossTrainer needs ultralytics {OLDEST_RELEASE} or later, not {ultralytics.__version__}; "
            "run `pip install -U ultralytics`"
        )
    from ultralytics.cfg import cfg2dict
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.nn.tasks import yaml_model_load
    from ultralytics.utils import DEFAULT_CFG, IterableSimpleNamespace
    from ultralytics.utils.loss import E2ELoss, v8DetectionLoss
    from ultralytics.utils.torch_utils import unwrap_model

PAPER_WEIGHTS = {"rep_gt": 0.5, "rep_box": 0.5}
# CIoU pulls on a box about an eighth as hard as the Smooth L1 that the paper's weights stand against.
CIOU_PULL = 1 / 8
HEADS = ("Detect", "v10Detect")
HAS_TRITON = find_spec("triton") is not None


class RepLossTrainer(DetectionTrainer):
    """Ultralytics' detection trainer with two more arguments, the weights `rep_gt` and `rep_box`.

    They live among its own arguments, which is how they reach checkpoints and other processes.
    """

    args: Any
    model: Any
    ema: Any

    def __init__(self, cfg: Any = DEFAULT_CFG, overrides: dict | None = None, _callbacks: Any = None) -> None:
        super().__init__(PAPER_WEIGHTS | cfg2dict(cfg), overrides, _callbacks)

    def check_resume(self, overrides: dict) -> None:
        """Every run passes here once its arguments are final, and before it writes anything."""
        super().check_resume(overrides)
        if self.args.task != "detect":
            raise UserError(f"RepLossTrainer trains the task 'detect', not {self.args.task!r}")
        for name in PAPER_WEIGHTS:
            if not hasattr(self.args, name):
                raise UserError(
                    f"{self.args.resume} is not from an unfinished run of RepLossTrainer; "
                    "leave out `resume` to start a new run from its weights"
                )
            weight = getattr(self.args, name)
            if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight < math.inf:
                raise UserError(f"{name} must be a finite number, 0 or more, not {weight!r}")
            # NumPy's floats would not survive args.yaml, nor the script that starts other processes.
            setattr(self.args, name, float(weight))

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Any:
        head = (cfg if isinstance(cfg, dict) else yaml_model_load(cfg))["head"][-1][2]
        if head not in HEADS:
            raise UserError(f"RepLossTrainer trains the heads {' and '.join(HEADS)}, not {head}")
        return super().get_model(cfg, weights, verbose)

    def get_validator(self) -> Any:
        """The validator refuses arguments that it does not know."""
        ours = self.args
        self.args = IterableSimpleNamespace(**{key: value for key, value in ours if key not in PAPER_WEIGHTS})
        try:
            return super().get_validator()
        finally:
            self.args = ours

    def resume_training(self, ckpt: dict | None) -> None:
        """The last step of every run's setup. On a resume it replaces the criterion, so ours comes after."""
        super().resume_training(ckpt)
        for model in (unwrap_model(self.model), self.ema.ema):  # The second gives the validation losses.
            _add_repulsion(getattr(model, "student_model", model))

    def progress_string(self) -> str:
        """Only names with "loss" are plotted, but those are too wide for the console's columns."""
        header = super().progress_string()
        for name in PAPER_WEIGHTS:
            header = header.replace(f"{name}_loss", f"{name:>11}")
        return header


def _add_repulsion(model: Any) -> None:
    criterion = getattr(model, "criterion", None) or model.init_criterion()
    if type(criterion) is v8DetectionLoss:
        criterion = _LossWithRepulsion(model)
    elif type(criterion) is E2ELoss:  # It is kept for its place in the schedule that weights the two heads.
        heads = E2ELoss(model, _LossWithRepulsion)
        criterion.one2many, criterion.one2one = heads.one2many, heads.one2one
    else:
        raise UserError(f"RepLossTrainer cannot add its terms to the loss {type(criterion).__name__}")
    model.criterion = criterion


class _LossWithRepulsion(v8DetectionLoss):
    """One head's loss. It watches the stock loss at work, so nothing is decoded or assigned twice."""

    hyp: Any

    def get_assigned_targets_and_loss(self, *inputs: Any, **options: Any) -> tuple:
        with _calls_to(self.assigner) as assigner_calls, _calls_to(self.bbox_loss) as box_loss_calls:
            assignment, losses, items = super().get_assigned_targets_and_loss(*inputs, **options)
        (_, boxes, _, labels, truth, *_), (_, targets, scores, positive, index) = assigner_calls[0]
        # Older releases skip the box loss when there are no positives, and the head then gets no gradient.
        if box_loss_calls:
            (_, in_strides, *_), _ = box_loss_calls[0]
            boxes = in_strides.float() * assignment[-1]  # In pixels, or boxes of two levels could not meet.

        # A label without area can be given anchors, but to the kernels it is padding.
        positive = positive.bool() & (targets[..., 2:] > targets[..., :2]).all(2)
        index = index.long().masked_fill(~positive, -1)
        # Each image counts as much as it does in the box loss.
        shares = scores.sum((1, 2), dtype=torch.float32)
        shares = shares / shares.sum().clamp(min=1)
        terms = _repulsion(boxes, truth, index, labels[..., 0].long(), shares)

        for name, term in zip(PAPER_WEIGHTS, terms, strict=True):
            term = term * (getattr(self.hyp, name) * self.hyp.box * CIOU_PULL)
            losses = torch.cat([losses, term.to(losses.device)[None]])
            items[f"{name}_loss"] = losses[-1].detach()
        return assignment, losses, items


@contextmanager
def _calls_to(module: nn.Module) -> Iterator[list[tuple]]:
    calls: list[tuple] = []
    with module.register_forward_hook(lambda _, inputs, outputs: calls.append((inputs, outputs))):
        yield calls


def _repulsion(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    # Without Triton (Windows, Apple) a GPU would get the reference backend, whose memory is B x A x A.
    if not (inputs[0].is_cuda and HAS_TRITON):
        inputs = tuple(tensor.cpu() for tensor in inputs)
    boxes, truth, index, classes, shares = inputs
    return repulsion_loss(boxes, truth, index, gt_classes=classes, image_weights=shares, reduction="sum")
