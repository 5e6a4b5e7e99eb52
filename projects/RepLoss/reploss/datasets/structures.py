"""The two structures that every reader returns. Boxes are x, y, w, h in float64."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reploss.errors import UserError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
ImageId = int | str
Place = Callable[[int], str]
"""Says where a row came from, such as "dt.txt: line 7", for error messages."""

MAX_COORDINATE = 1e7
MAX_BOXES_PER_IMAGE = 100_000


def as_boxes(values: ArrayLike, place: Place) -> Floats:
    """`values` as [N, 4] float64, refusing NaN, negative sizes and absurd coordinates."""
    boxes = np.asarray(values, dtype=np.float64)
    if boxes.size == 0:
        return boxes.reshape(0, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise UserError(f"boxes must have shape [N, 4] (x, y, w, h), not {list(boxes.shape)}")
    if np.abs(boxes).max() <= MAX_COORDINATE and min(boxes[:, 2].min(), boxes[:, 3].min()) >= 0:
        return boxes
    for bad, cause in (
        (~np.isfinite(boxes), "is not finite"),
        (boxes[:, 2:] < 0, "has a negative width or height"),
        (np.abs(boxes) > MAX_COORDINATE, f"is past the limit of {MAX_COORDINATE:,.0f} pixels"),
    ):
        if bad.any():
            row = int(bad.any(axis=1).argmax())
            raise UserError(f"{place(row)}: the box {boxes[row].tolist()} {cause}")
    return boxes


def _column(name: str, values: ArrayLike, rows: int, dtype: Any = None) -> NDArray[Any]:
    column = np.asarray(values, dtype=dtype)
    if column.shape != (rows,):
        raise UserError(f"{name} must have shape [{rows}], not {list(column.shape)}")
    return column


def visible_share(boxes: Floats, visible_boxes: Floats) -> Floats:
    """Visible area over full area; 0 for a box without area, NaN without a visible box."""
    with np.errstate(all="ignore"):  # Readers call this before absurd boxes are refused by name.
        area = boxes[:, 2] * boxes[:, 3]
        return visible_boxes[:, 2] * visible_boxes[:, 3] / np.where(area > 0, area, np.inf)


@dataclass(frozen=True, eq=False)
class Annotations:
    """The ground truth of I images and N boxes, as flat arrays with the boxes grouped by image.

    Get one from a reader or from `Annotations.from_arrays`.
    """

    image_ids: Sequence[ImageId]
    """[I] The ids that detections refer to."""
    file_names: Sequence[str]
    """[I] Relative to the data set's image folder."""
    image_sizes: Ints
    """[I, 2] Width and height; 0 where the annotations do not say."""
    class_names: tuple[str, ...]
    """The classes that a detector outputs."""
    category_ids: tuple[int, ...]
    """Each class's id in a COCO results list."""
    image_index: Ints
    """[N] Each box's position among the images, never decreasing."""
    boxes: Floats
    """[N, 4] Full boxes, which may cross the image's edge."""
    visible_boxes: Floats
    """[N, 4] NaN where none is annotated."""
    classes: Ints
    """[N] Index into `class_names`."""
    ignore: Bools
    """[N] Never a target: an ignore region, a rider, a group, or a difficult object of VOC."""
    is_region: Bools
    """[N] Marks an area or a group, not one person or object. Implies `ignore`."""
    heights: Floats
    """[N] The height that subsets test."""
    visibility: Floats
    """[N] The visibility that subsets test; NaN where unknown."""
    source: str = "the annotations"
    year: int | None = None
    """PASCAL VOC's edition, which decides how its AP is computed."""
    sequences: Ints | None = None
    """[I] The video that each image is a frame of, its frames in order of time. None for photographs."""

    @classmethod
    def from_arrays(
        cls,
        image_ids: Sequence[ImageId],
        image_index: ArrayLike,
        boxes: ArrayLike,
        *,
        visible_boxes: ArrayLike | None = None,
        ignore: ArrayLike | None = None,
        is_region: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        class_names: Sequence[str] = ("pedestrian",),
        category_ids: Sequence[int] | None = None,
        heights: ArrayLike | None = None,
        visibility: ArrayLike | None = None,
        file_names: Sequence[str] | None = None,
        image_sizes: ArrayLike | None = None,
        source: str = "the annotations",
        place: Place | None = None,
    ) -> "Annotations":
        """Check the arrays, fill in what is left out, and group the boxes by image.

        `image_ids` lists every image, empty ones too, and `image_index` gives each box's position
        in that list. `image_sizes` is one (width, height) for all images or one for each.
        """
        ids = image_ids.tolist() if hasattr(image_ids, "tolist") else list(image_ids)
        if not ids:
            raise UserError(f"{source}: no images")
        if len(set(ids)) < len(ids):
            repeated = Counter(ids).most_common(1)[0][0]
            raise UserError(f"{source}: the image {repeated!r} is listed more than once")
        where = place or (lambda row: f"{source}: box {row + 1}")
        full = as_boxes(boxes, where)
        rows = len(full)

        def column(name: str, values: ArrayLike | None, default: Any, dtype: Any) -> NDArray[Any]:
            filled = np.broadcast_to(default, rows) if values is None else values
            return _column(name, filled, rows, dtype)

        index = column("image_index", image_index, 0, np.int64)
        labels = column("classes", classes, 0, np.int64)
        for name, values, count in (("image_index", index, len(ids)), ("classes", labels, len(class_names))):
            if rows and (values.min() < 0 or values.max() >= count):
                raise UserError(f"{source}: {name} must lie in 0..{count - 1}")
        if rows and np.bincount(index).max() > MAX_BOXES_PER_IMAGE:
            raise UserError(f"{source}: an image has more than the limit of {MAX_BOXES_PER_IMAGE:,} boxes")
        visible = np.full((rows, 4), np.nan)
        if visible_boxes is not None and rows:
            visible = np.asarray(visible_boxes, dtype=np.float64)
            if visible.shape != full.shape:
                raise UserError(f"visible_boxes must have shape [{rows}, 4], not {list(visible.shape)}")
            as_boxes(np.where(np.isnan(visible).all(axis=1, keepdims=True), 0, visible), where)
        ignored = column("ignore", ignore, False, bool)
        sizes = np.asarray(0 if image_sizes is None else image_sizes, dtype=np.int64)
        ungrouped = cls(
            image_ids=ids,
            file_names=[str(image_id) for image_id in ids] if file_names is None else list(file_names),
            image_sizes=np.broadcast_to(sizes, (len(ids), 2)).copy(),
            class_names=tuple(class_names),
            category_ids=tuple(range(1, len(class_names) + 1) if category_ids is None else category_ids),
            image_index=index,
            boxes=full,
            visible_boxes=visible,
            classes=labels,
            ignore=ignored,
            is_region=column("is_region", is_region, ignored, bool) & ignored,
            heights=column("heights", heights, full[:, 3], np.float64),
            visibility=column("visibility", visibility, visible_share(full, visible), np.float64),
            source=source,
        )
        return ungrouped.take(np.argsort(index, kind="stable"))

    @property
    def num_images(self) -> int:
        return len(self.image_ids)

    def box_slices(self) -> Iterator[slice]:
        """For each image in turn, the slice of the per-box arrays that belongs to it."""
        bounds = np.searchsorted(self.image_index, np.arange(self.num_images + 1)).tolist()
        return map(slice, bounds[:-1], bounds[1:])

    def take(self, rows: Ints | Bools) -> "Annotations":
        """The same images with only these boxes."""
        return replace(self, **{name: getattr(self, name)[rows] for name in _BOX_FIELDS})

    def take_images(self, positions: ArrayLike) -> "Annotations":
        """Only the images at these positions, in their present order and with their ids."""
        kept = np.unique(np.asarray(positions, dtype=np.int64))
        remaining = self.take(np.isin(self.image_index, kept))
        return replace(
            remaining,
            image_ids=[self.image_ids[position] for position in kept],
            file_names=[self.file_names[position] for position in kept],
            image_sizes=self.image_sizes[kept],
            image_index=np.searchsorted(kept, remaining.image_index),
        )


_BOX_FIELDS = (
    "image_index", "boxes", "visible_boxes", "classes", "ignore", "is_region", "heights", "visibility",
)  # fmt: skip


class Detections:
    """A detector's output for a whole data set, one row a box, in any order.

    Args:
        image_ids: [D] integers or strings, as in `Annotations.image_ids`.
        boxes: [D, 4] x, y, w, h in pixels.
        scores: [D] any finite numbers; higher is surer.
        category_ids: [D] as in `Annotations.category_ids`. Without them every row is of the scored class.
        image_sizes: width and height by image id, for a protocol that clips where annotations have no size.
        place: names a row in error messages.
    """

    def __init__(
        self,
        image_ids: ArrayLike,
        boxes: ArrayLike,
        scores: ArrayLike,
        category_ids: ArrayLike | None = None,
        *,
        image_sizes: Mapping[ImageId, tuple[int, int]] | None = None,
        place: Place = lambda row: f"detection {row + 1}",
    ) -> None:
        self.image_sizes, self.place = image_sizes or {}, place
        self.boxes: Floats = as_boxes(boxes, place)
        rows = len(self.boxes)
        self.scores: Floats = _column("scores", scores, rows, np.float64)
        if not np.isfinite(self.scores).all():
            row = int(np.isfinite(self.scores).argmin())
            raise UserError(f"{place(row)}: the score is {self.scores[row]}")
        # NumPy's own string arrays would pad every id to the longest.
        has_text = isinstance(image_ids, list) and str in set(map(type, image_ids))
        ids = _column("image_ids", image_ids, rows, object if has_text else None)
        self.image_ids: NDArray[Any] = whole_numbers(ids, "image id", place) if ids.dtype.kind == "f" else ids
        self.category_ids: Ints | None = None
        if category_ids is not None:
            categories = _column("category_ids", category_ids, rows, np.float64)
            self.category_ids = whole_numbers(categories, "category id", place)

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def joined(cls, parts: Sequence["Detections"], source: str | None = None) -> "Detections":
        """All the parts' rows in turn. Errors name `source`, or else the row's place in its part."""
        parts = [part for part in parts if len(part)]
        if not parts:
            return cls([], [], [])
        starts = np.cumsum([0, *map(len, parts)]).tolist()

        def place(row: int) -> str:
            part = bisect_right(starts, row) - 1
            return source or parts[part].place(row - starts[part])

        categories = [part.category_ids for part in parts if part.category_ids is not None]
        return cls(
            np.concatenate([part.image_ids for part in parts]),
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate(categories) if categories else None,
            image_sizes={key: size for part in parts for key, size in part.image_sizes.items()},
            place=place,
        )


def whole_numbers(values: Floats, name: str, place: Place) -> Ints:
    """Floats such as 1.000000 as integers, refusing any with a fraction."""
    bad = ~(np.abs(values) <= 2**53) | (values != np.round(values))
    if bad.any():
        row = int(bad.argmax())
        raise UserError(f"{place(row)}: the {name} {values[row]} is not a whole number below 2**53")
    return values.astype(np.int64)
