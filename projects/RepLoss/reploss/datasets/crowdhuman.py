"""CrowdHuman's .odgt files: one JSON record a line, for annotations and for detections."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from reploss.datasets.jsonfile import NO_BOX, Box, Pixels, box_array, decode
from reploss.datasets.structures import Annotations, Detections, ImageId, Place
from reploss.errors import UserError
from reploss.files import PathLike, read_text


class _Extra(msgspec.Struct, gc=False):
    ignore: bool | int = 0


class _Truth(msgspec.Struct, gc=False):
    tag: str
    fbox: Box
    vbox: Box | None = None
    extra: _Extra | None = None


class _Detection(msgspec.Struct, gc=False):
    box: Box
    score: float


class _Record(msgspec.Struct):
    id: int | str = msgspec.field(name="ID")
    width: Pixels = 0
    height: Pixels = 0


class _TruthRecord(_Record):
    gtboxes: list[_Truth] | None = None


class _DetectionRecord(_Record):
    dtboxes: list[_Detection] | None = None


R = TypeVar("R", bound=_Record)


def _read_records(path: PathLike, kind: type[R], key: str) -> tuple[list[R], list[int], Place]:
    """The records, how many boxes each has, and a way to name a box's place."""
    lines = [
        (number, line) for number, line in enumerate(read_text(Path(path)).splitlines(), 1) if line.strip()
    ]
    records, seen = [], set()
    for number, line in lines:
        record = decode(line, kind, f"{path}: line {number}")
        if getattr(record, key) is None:
            raise UserError(f"{path}: line {number}: no {key}; are --gt and --dt swapped?")
        if record.id in seen:
            raise UserError(f"{path}: line {number}: a second line for the image {record.id!r}")
        seen.add(record.id)
        records.append(record)
    counts = [len(getattr(record, key)) for record in records]
    numbers = [number for number, _ in lines]

    def place(row: int) -> str:
        position = int(np.searchsorted(np.cumsum(counts), row, "right"))
        return f"{path}: line {numbers[position]}, box {row - sum(counts[:position]) + 1}"

    return records, counts, place


def read_crowdhuman(path: PathLike) -> Annotations:
    """`annotation_<split>.odgt`, with full-body boxes. File names are relative to `Images`.

    The official files store no image sizes, which scoring needs. Detections in .odgt form bring them;
    otherwise add them with `with_image_sizes`.
    """
    records, counts, place = _read_records(path, _TruthRecord, "gtboxes")
    rows = [row for record in records for row in record.gtboxes or ()]
    return Annotations.from_arrays(
        [record.id for record in records],
        np.repeat(np.arange(len(records)), counts),
        box_array([row.fbox for row in rows]),
        visible_boxes=box_array(
            [row.vbox if row.vbox and min(row.vbox[2:]) >= 0 else NO_BOX for row in rows]
        ),
        ignore=[row.tag.strip().lower() != "person" or bool(row.extra and row.extra.ignore) for row in rows],
        class_names=("person",),
        file_names=[f"{record.id}.jpg" for record in records],
        image_sizes=[(record.width, record.height) for record in records],
        source=str(path),
        place=place,
    )


def read_crowdhuman_results(path: PathLike, image_ids: Sequence[ImageId] = ()) -> Detections:
    """Lines of `ID`, `width`, `height` and `dtboxes`. If there are any, each of `image_ids` needs one."""
    records, counts, place = _read_records(path, _DetectionRecord, "dtboxes")
    rows = [row for record in records for row in record.dtboxes or ()]
    ids = [record.id for record in records]
    present, expected = set(map(str, ids)), list(map(str, image_ids))
    if present and present < set(expected):
        missing = next(image_id for image_id in expected if image_id not in present)
        raise UserError(
            f"{path}: no line for the image {missing!r} ({len(ids):,} of {len(expected):,} images have one); "
            "is the file cut short? An image without detections needs an empty dtboxes"
        )
    return Detections(
        np.repeat(np.array(ids, dtype=object), counts),
        box_array([row.box for row in rows]),
        [row.score for row in rows],
        image_sizes={record.id: (record.width, record.height) for record in records},
        place=place,
    )
