"""What a sweep works on: boxes that are tied to annotations, and a way to suppress them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from reploss.datasets import Annotations, Detections, read_annotations, read_detections, with_image_sizes
from reploss.errors import UserError
from reploss.files import PathLike
from reploss.inference.nms.suppression import Kept, Setting, Suppressor
from reploss.metrics import Evaluation, Protocol, Reading, Subset, evaluate, evaluate_files
from reploss.metrics.linking import Links, link, scored_classes

_LINKING = {"image_key", "dt_classes", "partial"}


@dataclass(frozen=True, eq=False)
class Candidates:
    """One detector's boxes on a data set, to be scored under any setting."""

    links: Links
    protocol: Protocol
    subsets: Sequence[str | Subset] | None
    iou: float
    suppress: Callable[[Setting], Kept]
    as_is: Kept
    """What a setting has to beat: what `configured` keeps, or without it every row."""
    configured: Setting | None = None
    """The setting in use now."""
    is_file: bool = False
    suppressed_at: float | None = None
    """The IoU of an NMS that the boxes have been through."""
    has_logits: bool = False

    @property
    def reading(self) -> Reading:
        return replace(self.links.reading, rules=tuple(self.protocol.rules_in_force()))

    @cached_property
    def _annotations(self) -> Annotations:
        """With positions for ids, which are the quickest to look up."""
        return replace(self.links.annotations, image_ids=range(self.links.annotations.num_images))

    def score(self, kept: Kept) -> Evaluation:
        links, annotations = self.links, self._annotations
        is_scored = links.class_index[kept.rows] >= 0
        rows = kept.rows[is_scored]
        categories = np.take(annotations.category_ids, links.class_index[rows])
        boxes = links.boxes.take(rows, axis=0)
        return evaluate(
            annotations,
            Detections(links.image_index[rows], boxes, kept.scores[is_scored], categories),
            self.protocol,
            self.subsets,
            iou=self.iou,
            classes=links.reading.classes,
            check=False,
        )


def read_candidates(
    gt: PathLike, dt: PathLike, subset: str | None, against: Setting | None, **options: Any
) -> Candidates:
    """`options` are those of `evaluate_files`."""
    # This refuses whatever `reploss eval` would, and settles the protocol.
    (whole,) = evaluate_files(gt, dt, subsets=subset and [subset], **options)
    if not whole.reading.detections:
        raise UserError(f"{dt}: has no detections to suppress")
    get, protocol = options.get, whole.protocol
    annotations = read_annotations(gt, protocol.name, get("split"), gt_format=whole.reading.gt_format)
    detections = read_detections(
        dt, annotations, get("classes"), dt_format=whole.reading.dt_format, box_format=get("box_format")
    )
    if get("images") and (protocol.clips_boxes or detections.origin.in_shares):
        annotations = with_image_sizes(annotations, options["images"])
    scored = scored_classes(annotations, get("classes"), protocol.per_class)
    links = link(annotations, detections, scored, **{key: options[key] for key in _LINKING & options.keys()})
    suppressor = Suppressor(detections, links.class_index >= 0)
    return Candidates(
        links,
        protocol,
        [next(iter(whole.subsets.values())).subset],
        whole.iou,
        suppressor,
        suppressor(against) if against else Kept(np.arange(len(detections)), detections.scores),
        against,
        is_file=True,
        suppressed_at=suppressor.suppressed_at(),
        has_logits=suppressor.has_logits,
    )
