"""`MissRate`: the scores of `reploss eval` as a torchmetrics metric."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reploss.datasets import Annotations, Detections
from reploss.datasets.arrays import Floats, as_array, as_boxes, as_column, to_xywh
from reploss.errors import UserError, needs_extra
from reploss.metrics import Evaluation, Protocol, Subset, evaluate, get_protocol
from reploss.metrics.protocols import ANY

with needs_extra("torchmetrics"):
    import torch
    from torchmetrics import Metric
    from torchmetrics.utilities import dim_zero_cat

_IMAGE, _PERSON, _CROWD, _DETECTION = range(4)
# An image's row, with its id as `label` and its size in `box`, is followed by those of its boxes.
# `value` is a detection's score, or an annotation's visibility.
_ROW = np.dtype([("kind", "u1"), ("label", "f8"), ("value", "f8"), ("box", "f8", 4)])


class MissRate(Metric):
    """MR-2 of one class, from the dictionaries that `MeanAveragePrecision` takes. Lower is better.

    `compute` gives "mr" and the protocol's other scores ("ap" and "ap_coco" by default) in percent, or NaN
    if there is no target. A target's dictionary may also hold `visibility` for each box, `image_size` as
    (height, width), and a whole number `image_id`, by which an image that a sampler repeats counts once.

    Args:
        box_format: "xyxy", "xywh" or "cxcywh", in pixels.
        label: the class to score. By default the only one that the targets have.
        subset: as in `reploss eval`; by default the protocol's first.
        kwargs: those of every `torchmetrics.Metric`.
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 100.0

    rows: list[torch.Tensor]

    def __init__(
        self,
        box_format: str = "xyxy",
        *,
        label: int | None = None,
        protocol: str | Protocol = "generic",
        subset: str | Subset | None = None,
        iou: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.box_format, self.label, self.iou = box_format, label, iou
        self.protocol = get_protocol(protocol)
        if "mr" not in self.protocol.metrics:
            raise UserError(f"the {self.protocol.name} protocol has no miss rate")
        self.subset = self.protocol.subset(subset or next(iter(self.protocol.subsets)))
        # As bytes, the rows survive a cast of the model, and devices without float64.
        self.add_state("rows", [], dist_reduce_fx="cat")
        self.reset()
        self._evaluate(
            self._image_rows(_NOTHING, _NOTHING | {"image_size": (1, 1)}, 0)
        )  # Refuses a wrong option before training.

    def reset(self) -> None:
        super().reset()
        # For a process that gets no image, torchmetrics would send floats to meet the others' bytes.
        self.rows.append(torch.empty(0, dtype=torch.uint8, device=self.device))

    def update(self, preds: Sequence[Mapping[str, Any]], target: Sequence[Mapping[str, Any]]) -> None:
        """Add a dictionary of each kind for each image, empty images too."""
        for name, given in (("preds", preds), ("target", target)):
            if not isinstance(given, Sequence) or not all(isinstance(each, Mapping) for each in given):
                raise UserError(f"{name} must be a list with a dictionary for each image")
        if len(preds) != len(target):
            raise UserError(f"preds has {len(preds)} images, and target has {len(target)}")
        rows = b"".join(self._image_rows(preds[at], target[at], at).tobytes() for at in range(len(preds)))
        self.rows.append(torch.tensor(np.frombuffer(rows, np.uint8), device=self.device))

    def compute(self) -> dict[str, torch.Tensor]:
        rows = dim_zero_cat(self.rows).cpu().numpy().view(_ROW)
        result = self._evaluate(rows).subsets[self.subset.name] if len(rows) else None
        scores = {metric: getattr(result, metric, None) for metric in self.protocol.metrics}
        return {
            metric: torch.tensor(math.nan if score is None else score, dtype=torch.float64)
            for metric, score in scores.items()
        }

    def _image_rows(self, found: Mapping[str, Any], truth: Mapping[str, Any], position: int) -> np.ndarray:
        preds, target = f"preds[{position}]", f"target[{position}]"
        for name, given, keys in ((preds, found, _NOTHING), (target, truth, ("boxes", "labels"))):
            if missing := [key for key in keys if key not in given]:
                raise UserError(f"{name} has no {missing[0]!r}")
        people = as_boxes(truth["boxes"], lambda row: f"{target}, box {row}", self.box_format)
        if len(people) and self.subset.visibility != ANY and truth.get("visibility") is None:
            raise UserError(f"the subset {self.subset.name} needs `visibility`, which {target} lacks")
        if (self.protocol.clips_boxes or self.protocol.edge_margin) and truth.get("image_size") is None:
            raise UserError(f"the {self.protocol.name} protocol needs `image_size`, which {target} lacks")
        boxes = as_boxes(self._upright(found["boxes"]), lambda row: f"{preds}, box {row}")

        def column(name: str, given: Mapping[str, Any], key: str, count: int, default: float = 0) -> Floats:
            values = given.get(key)
            values = (
                np.full(count, default) if values is None else as_array(f"{name}[{key!r}]", values).ravel()
            )
            return as_column(f"{name}[{key!r}]", values, count, np.float64)

        rows = np.zeros(1 + len(people) + len(boxes), _ROW)
        image, annotations, detections = np.split(rows, [1, 1 + len(people)])
        named_by_text = isinstance(truth.get("image_id"), str)
        image["label"] = math.nan if named_by_text else column(target, truth, "image_id", 1, math.nan)
        image["box"][0, :2] = column(target, truth, "image_size", 2)[::-1]
        annotations["kind"] = np.where(column(target, truth, "iscrowd", len(people)), _CROWD, _PERSON)
        annotations["label"] = column(target, truth, "labels", len(people))
        annotations["value"] = column(target, truth, "visibility", len(people), math.nan)
        annotations["box"] = people
        detections["kind"], detections["box"] = _DETECTION, boxes
        detections["label"] = column(preds, found, "labels", len(boxes))
        detections["value"] = column(preds, found, "scores", len(boxes))
        return rows

    def _upright(self, boxes: Any) -> Floats:
        """As x, y, w, h. An untrained detector's inverted boxes become empty, so that they hit nothing."""
        given = as_array("boxes", boxes, np.float64)
        if given.ndim != 2 or given.shape[1] != 4:
            return given
        return np.maximum(to_xywh(given, self.box_format), (-np.inf, -np.inf, 0, 0))

    def _evaluate(self, rows: np.ndarray) -> Evaluation:
        rows = _each_image_once(rows)
        kind = rows["kind"]
        images, image_index = rows[kind == _IMAGE], np.cumsum(kind == _IMAGE) - 1
        is_truth = (kind == _PERSON) | (kind == _CROWD)
        label, truth = self._label(rows), rows[is_truth]
        labels, classes = np.unique(np.append(truth["label"], label), return_inverse=True)
        annotations = Annotations.from_arrays(
            range(len(images)),
            image_index[is_truth],
            truth["box"],
            box_format="xywh",
            ignore=truth["kind"] == _CROWD,
            classes=classes[:-1],
            class_names=[f"label {each:.0f}" for each in labels],
            visibility=truth["value"],
            image_sizes=images["box"][:, :2],
            source="target",
        )
        found = (kind == _DETECTION) & (rows["label"] == label)
        detections = Detections(
            image_index[found], rows["box"][found], rows["value"][found], box_format="xywh"
        )
        scored = [annotations.class_names[classes[-1]]]
        return evaluate(
            annotations, detections, self.protocol, [self.subset], iou=self.iou, classes=scored, check=False
        )

    def _label(self, rows: np.ndarray) -> int:
        if self.label is not None:
            return self.label
        true, predicted = (
            np.unique(rows["label"][rows["kind"] == kind]).astype(int).tolist()
            for kind in (_PERSON, _DETECTION)
        )
        if len(true) > 1:
            raise UserError(f"the targets have the labels {true}; choose one with MissRate(label=...)")
        if true and predicted and true[0] not in predicted:
            raise UserError(
                f"the targets have the label {true[0]}, but the predictions only {predicted}; number them "
                f"alike, or confirm with MissRate(label={true[0]})"
            )
        return true[0] if true else 0


_NOTHING: dict[str, Any] = {"boxes": [], "scores": [], "labels": []}


def _each_image_once(rows: np.ndarray) -> np.ndarray:
    """The images in order of id, without the repeats that `DistributedSampler` pads with.

    They stay as they are unless all have ids, and those of one id have the same annotations.
    """
    starts = np.flatnonzero(rows["kind"] == _IMAGE)
    ids = rows["label"][starts]
    if np.isnan(ids).any() or (np.diff(ids) > 0).all():
        return rows
    by_id: dict[float, np.ndarray] = {}
    for image_id, image in zip(ids.tolist(), np.split(rows, starts[1:]), strict=True):
        first = by_id.setdefault(image_id, image)
        if (
            first is not image
            and len({each[each["kind"] != _DETECTION].tobytes() for each in (first, image)}) > 1
        ):
            return rows
    return np.concatenate([by_id[image_id] for image_id in sorted(by_id)])
