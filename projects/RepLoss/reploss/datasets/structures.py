"""The two structures that every reader returns. Boxes are x, y, w, h in float64."""

import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reploss.datasets.arrays import (
    Bools,
    Floats,
    Ints,
    Place,
    are_corners,
    are_shares,
    as_array,
    as_boxes,
    as_column,
    stable_order,
    to_xywh,
    whole_numbers,
)
from reploss.errors import UserError

ImageId = int | str

MAX_BOXES_PER_IMAGE = 100_000
PERSON_NAMES = ("person", "pedestrian", "persons", "pedestrians", "pedestrain", "human", "people")
"""What data sets call the class of people, the likeliest first. The misspelling is Pedestron's."""


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Names that differ only in case, in width or in what is typed around them are one class's."""
    return unicodedata.normalize("NFKC", name).casefold().strip(" \t\r\n\0.,;\"'")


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
    declared_classes: Mapping[int, int]
    """Each category id in the order declared, with its index into `class_names`. Namesakes share one."""
    source: str = "the annotations"
    format: str = "arrays"
    protocol: str = "generic"
    """The protocol that the format implies."""
    split: str | None = None
    """The split that was read, where the path holds several."""
    image_folder: Path | None = None
    """The folder that `file_names` start from, where the format knows it."""
    notes: tuple[str, ...] = ()
    """What a reader of the scores should know about these annotations."""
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
        box_format: str | None = None,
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
        sequences: ArrayLike | None = None,
        source: str = "the annotations",
        place: Place | None = None,
    ) -> "Annotations":
        """Check the arrays, fill in what is left out, and group the boxes by image.

        `image_ids` lists every image, empty ones too, and `image_index` gives each box's position
        in that list. `image_sizes` is one (width, height) for all images or one for each.
        `sequences` names or numbers each image's video. Classes of one name become one class.

        `box_format` is "xywh", "xyxy" or "cxcywh". Without it boxes are "xywh", and are refused if they are
        plainly corners or shares of the image.
        """
        ids: list[Any] = image_ids.tolist() if hasattr(image_ids, "tolist") else list(image_ids)
        ids = [each.tolist() for each in ids] if ids and hasattr(ids[0], "tolist") else ids
        if not ids:
            raise UserError(f"{source}: no images")
        if len(set(ids)) < len(ids):
            repeated = Counter(ids).most_common(1)[0][0]
            raise UserError(f"{source}: the image {repeated!r} is listed more than once")
        where = place or (lambda row: f"{source}: box {row + 1}")
        full = as_boxes(boxes, where, box_format or "xywh")
        rows = len(full)

        def column(name: str, values: ArrayLike | None, default: Any, dtype: Any) -> NDArray[Any]:
            filled = np.broadcast_to(default, rows) if values is None else values
            return as_column(name, filled, rows, dtype)

        index = column("image_index", image_index, 0, np.int64)
        labels = column("classes", classes, 0, np.int64)
        for name, values, count in (("image_index", index, len(ids)), ("classes", labels, len(class_names))):
            if rows and (values.min() < 0 or values.max() >= count):
                raise UserError(f"{source}: {name} must lie in 0..{count - 1}")
        if rows and np.bincount(index).max() > MAX_BOXES_PER_IMAGE:
            raise UserError(f"{source}: an image has more than the limit of {MAX_BOXES_PER_IMAGE:,} boxes")
        visible = np.full((rows, 4), np.nan)
        if visible_boxes is not None and rows:
            visible = as_array("visible_boxes", visible_boxes, np.float64)
            if visible.shape != full.shape:
                raise UserError(f"visible_boxes must have shape [{rows}, 4], not {list(visible.shape)}")
            visible = to_xywh(visible, box_format or "xywh")
            as_boxes(np.where(np.isnan(visible).all(axis=1, keepdims=True), 0, visible), where)
        ignored = column("ignore", ignore, False, bool)
        sizes = as_array("image_sizes", (0, 0) if image_sizes is None else image_sizes, np.int64)
        if sizes.shape not in ((2,), (len(ids), 2)):
            raise UserError(f"image_sizes must have shape [2] or [{len(ids)}, 2], not {list(sizes.shape)}")
        sizes = np.broadcast_to(sizes, (len(ids), 2)).copy()
        if box_format is None and (looks := _not_pixel_sizes(full, sizes[index, 0])):
            raise UserError(f"{source}: {looks}; say what they are with `box_format`")
        shown = column("visibility", visibility, visible_share(full, visible), np.float64)
        if visibility is not None and np.count_nonzero((shown > 5) & (shown <= 100)) > rows / 2:
            raise UserError(f"{source}: visibility is a share from 0 to 1, not a percentage")
        if sequences is not None:
            sequences = np.unique(as_column("sequences", sequences, len(ids)), return_inverse=True)[1]
        declared = range(1, len(class_names) + 1) if category_ids is None else category_ids
        kept, merged = _merge_namesakes(class_names, labels)
        ungrouped = cls(
            image_ids=ids,
            file_names=[str(image_id) for image_id in ids] if file_names is None else list(file_names),
            image_sizes=sizes,
            class_names=tuple(class_names[at] for at in kept),
            category_ids=tuple(declared[at] for at in kept),
            declared_classes=dict(zip(declared, merged, strict=True)),
            image_index=index,
            boxes=full,
            visible_boxes=visible,
            classes=np.take(merged, labels),
            ignore=ignored,
            is_region=column("is_region", is_region, ignored, bool) & ignored,
            heights=column("heights", heights, full[:, 3], np.float64),
            visibility=shown,
            source=source,
            sequences=sequences,
        )
        return ungrouped if (np.diff(index) >= 0).all() else ungrouped.take(stable_order(index))

    @property
    def num_images(self) -> int:
        return len(self.image_ids)

    def box_slices(self) -> Iterator[slice]:
        """For each image in turn, the slice of the per-box arrays that belongs to it."""
        bounds = np.searchsorted(self.image_index, np.arange(self.num_images + 1)).tolist()
        return map(slice, bounds[:-1], bounds[1:])

    def take(self, rows: Ints | Bools) -> "Annotations":
        """The same images with only these boxes."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(self, **{name: getattr(self, name).take(rows, axis=0) for name in _BOX_FIELDS})

    def with_sizes(self, sizes: Mapping[int, tuple[int, int]]) -> "Annotations":
        """The annotations, with unknown image sizes filled in from widths and heights by position."""
        given = np.zeros_like(self.image_sizes)
        given[list(sizes)] = np.reshape(list(sizes.values()), (-1, 2))
        return replace(self, image_sizes=np.where(self.image_sizes > 0, self.image_sizes, given))

    def require_pixels(self) -> None:
        """Raise a `UserError` if the boxes are plainly not left, top, width and height in pixels."""
        if looks := _not_pixel_sizes(self.boxes, self.image_sizes[self.image_index, 0]):
            raise UserError(f"{self.source}: {looks}; convert them")

    def require_sizes(self, image_index: Ints, reason: str) -> None:
        """Raise a `UserError` unless the sizes of these images are known."""
        unknown = ~self.image_sizes.all(axis=1)[image_index]
        if unknown.any():
            raise UserError(
                f"{reason}, but the size of {self.image_ids[image_index[unknown.argmax()]]!r} is unknown; "
                "give the pictures' folder as `images`, or the sizes in either file"
            )

    def take_images(self, positions: ArrayLike) -> "Annotations":
        """Only the images at these positions, in their present order and with their ids."""
        kept = np.unique(np.asarray(positions, dtype=np.int64))
        remaining = self.take(np.isin(self.image_index, kept))
        return replace(
            remaining,
            image_ids=[self.image_ids[position] for position in kept],
            file_names=[self.file_names[position] for position in kept],
            image_sizes=self.image_sizes[kept],
            sequences=None if self.sequences is None else self.sequences[kept],
            image_index=np.searchsorted(kept, remaining.image_index),
        )


_BOX_FIELDS = (
    "image_index", "boxes", "visible_boxes", "classes", "ignore", "is_region", "heights", "visibility",
)  # fmt: skip


def _not_pixel_sizes(boxes: Floats, image_widths: Ints) -> str | None:
    """What the boxes look like, if they are plainly not left, top, width and height in pixels."""
    if are_shares(boxes):
        return "the boxes look like shares of the image, not pixels"
    if are_corners(boxes, image_widths):
        return "the boxes look like corners (x1, y1, x2, y2), not left, top, width and height"
    return None


def _merge_namesakes(names: Sequence[str], labels: Ints) -> tuple[list[int], list[int]]:
    """For each distinct name the class that has most of its boxes, and for each class its name's index."""
    counts = np.bincount(labels, minlength=len(names)).tolist()
    fullest: dict[str, int] = {}
    for index, key in enumerate(map(class_key, names)):
        if key not in fullest or counts[index] > counts[fullest[key]]:
            fullest[key] = index
    position = {key: index for index, key in enumerate(fullest)}
    return list(fullest.values()), [position[class_key(name)] for name in names]


@dataclass(frozen=True)
class Origin:
    """What a file of detections says beyond its rows."""

    source: str = "the detections"
    format: str = "arrays"
    box_format: str = "xywh"
    """The form that the boxes were given in."""
    box_format_is_stated: bool = False
    """Whether the user said so, and is to be believed."""
    in_shares: bool = False
    """Boxes are shares of their image's width and height, which scoring takes from the annotations."""
    classes_from_zero: bool = False
    """Category ids are places in a model's list of classes."""
    tied_by: str | None = None
    """How the reader found the annotations' own image ids, if it did."""
    lists_images: bool = False
    """`image_sizes` has every image that the detector saw, with or without detections."""
    lists_classes: tuple[str, ...] = ()
    """The classes that were looked for, where each has a file of its own."""
    lacks: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Each file that is missing, with the positions of its images in the annotations."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many rows the reader left out, by reason."""
    passed_over: tuple[str, ...] = ()
    """Fields that were not used."""


class Detections:
    """A detector's output for a whole data set, one row a box, in any order. Columns may be tensors.

    Args:
        image_ids: [D] integers or strings: ids as in `Annotations.image_ids`, or the images' files.
        boxes: [D, 4] in pixels. They are kept as x, y, w, h.
        scores: [D] any finite numbers; higher is surer.
        category_ids: [D] as in `Annotations.category_ids`. Without them every row is of the scored class.
        box_format: "xywh", "xyxy" or "cxcywh". Without it boxes are "xywh", and scoring refuses them if
            they are plainly not.
        class_names: [D] each row's class by name, which counts for more than its category id.
        file_names: [D] each row's image by its file, which counts for more than its image id.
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
        box_format: str | None = None,
        class_names: ArrayLike | None = None,
        file_names: ArrayLike | None = None,
        image_sizes: Mapping[ImageId, tuple[int, int]] | None = None,
        place: Place = lambda row: f"detection {row + 1}",
    ) -> None:
        self.image_sizes, self.place = image_sizes or {}, place
        self.origin = Origin(box_format=box_format or "xywh", box_format_is_stated=bool(box_format))
        self.boxes: Floats = as_boxes(boxes, place, self.origin.box_format)
        rows = len(self.boxes)
        self.scores: Floats = as_column("scores", scores, rows, np.float64)
        if not np.isfinite(self.scores).all():
            row = int(np.isfinite(self.scores).argmin())
            raise UserError(f"{place(row)}: the score is {self.scores[row]}")
        # NumPy's own string arrays would pad every id to the longest.
        has_text = isinstance(image_ids, list) and str in set(map(type, image_ids))
        ids = as_column("image_ids", image_ids, rows, object if has_text else None)
        self.image_ids: NDArray[Any] = whole_numbers(ids, "image id", place) if ids.dtype.kind == "f" else ids
        self.category_ids: Ints | None = None
        if category_ids is not None:
            categories = as_column("category_ids", category_ids, rows, np.float64)
            self.category_ids = whole_numbers(categories, "category id", place)
        self.class_names = (
            None if class_names is None else as_column("class_names", class_names, rows, object)
        )
        self.file_names = None if file_names is None else as_column("file_names", file_names, rows, object)
        self.other_fields: Mapping[str, NDArray[Any]] = {}
        """[D] each. A file's fields of unknown meaning, of which one may yet prove to be the class."""

    def __len__(self) -> int:
        return len(self.scores)

    def changed(self, **attributes: Any) -> "Detections":
        """A copy with these attributes replaced, unchecked."""
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    def noting(self, **facts: Any) -> "Detections":
        """The same rows, with these fields of `origin` set."""
        return self.changed(origin=replace(self.origin, **facts))

    def take(self, rows: Ints | Bools) -> "Detections":
        """Only these rows."""
        kept = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns = {name: column.take(kept, axis=0) for name, column in self._columns().items()}
        others = {name: column[kept] for name, column in self.other_fields.items()}
        return self.changed(**columns, other_fields=others, place=lambda row: self.place(int(kept[row])))

    def _columns(self) -> dict[str, NDArray[Any]]:
        names = ("image_ids", "boxes", "scores", "category_ids", "class_names", "file_names")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        """All the parts' rows in turn, with the origin of the first that has any."""
        sizes = {key: size for part in parts for key, size in part.image_sizes.items()}
        parts = [part for part in parts if len(part)] or [cls([], [], [])]
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        places = [part.place for part in parts]
        columns = [part._columns() for part in parts]
        for part, named in zip(parts, columns, strict=True):
            if differing := named.keys() ^ columns[0].keys():
                raise UserError(f"{part.place(0)}: only some of the parts have {min(differing)}")

        def place(row: int) -> str:
            part = bisect_right(starts, row) - 1
            return places[part](row - starts[part])

        whole = {name: np.concatenate([named[name] for named in columns]) for name in columns[0]}
        others = {
            name: np.concatenate([part.other_fields.get(name, np.full(len(part), -1)) for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part.other_fields)
        }
        return parts[0].changed(**whole, other_fields=others, image_sizes=sizes, place=place)
