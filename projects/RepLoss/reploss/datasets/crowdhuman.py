"""CrowdHuman's .odgt files: one JSON record a line, for annotations and for detections."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from reploss.datasets.fields import MAX_FIELDS, class_columns
from reploss.datasets.jsonfile import NO_BOX, Box, Pixels, box_array, decode
from reploss.datasets.source import Format, Reader, Source
from reploss.datasets.structures import Annotations, Detections, Place, class_key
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
    tag: int | str | None = None


class _PlainDetection(_Detection, forbid_unknown_fields=True):
    pass


class _Record(msgspec.Struct):
    id: int | str = msgspec.field(name="ID")
    width: Pixels | None = 0
    height: Pixels | None = 0


class _TruthRecord(_Record):
    gtboxes: list[_Truth] | None = None


class _DetectionRecord[D](_Record):
    dtboxes: list[D] | None = None


def _read_records[R: _Record](path: PathLike, kind: type[R], key: str) -> tuple[list[R], list[int], Place]:
    """The records, how many boxes each has, and a way to name a box's place."""
    text = read_text(Path(path))
    is_list = text.lstrip().startswith("[")
    texts = (
        [bytes(raw).decode() for raw in decode(text, list[msgspec.Raw], path)]
        if is_list
        else text.splitlines()
    )
    lines = [
        (f"{'record' if is_list else 'line'} {at}", line) for at, line in enumerate(texts, 1) if line.strip()
    ]
    records, seen = [], set()
    for where, line in lines:
        record = decode(line, kind, f"{path}: {where}")
        if getattr(record, key) is None:
            raise UserError(f"{path}: {where}: no {key}")
        if record.id in seen:
            raise UserError(f"{path}: {where}: a second line for the image {record.id!r}")
        seen.add(record.id)
        records.append(record)
    counts = [len(getattr(record, key)) for record in records]
    places = [where for where, _ in lines]

    def place(row: int) -> str:
        position = int(np.searchsorted(np.cumsum(counts), row, "right"))
        return f"{path}: {places[position]}, box {row - sum(counts[:position]) + 1}"

    return records, counts, place


def read_crowdhuman(path: PathLike) -> Annotations:
    """`annotation_<split>.odgt`, with full-body boxes. File names are relative to `Images`.

    The official files store no image sizes, which scoring needs. Detections in .odgt form bring them;
    otherwise add them with `with_image_sizes`.
    """
    records, counts, place = _read_records(path, _TruthRecord, "gtboxes")
    rows = [row for record in records for row in record.gtboxes or ()]
    annotations = Annotations.from_arrays(
        [record.id for record in records],
        np.repeat(np.arange(len(records)), counts),
        box_array([row.fbox for row in rows]),
        box_format="xywh",
        visible_boxes=box_array(
            [row.vbox if row.vbox and min(row.vbox[2:]) >= 0 else NO_BOX for row in rows]
        ),
        ignore=[class_key(row.tag) != "person" or bool(row.extra and row.extra.ignore) for row in rows],
        class_names=("person",),
        file_names=[f"{record.id}.jpg" for record in records],
        image_sizes=[(record.width or 0, record.height or 0) for record in records],
        source=str(path),
        place=place,
    )
    images = Path(path).parent / "Images"
    return replace(
        annotations,
        format="crowdhuman",
        protocol="crowdhuman",
        image_folder=images if images.is_dir() else None,
    )


def read_crowdhuman_results(path: PathLike) -> Detections:
    """Lines of `ID`, `width`, `height` and `dtboxes`, whose `tag` is the class."""
    return _read_detections(Source(Path(path))).noting(source=str(path), format="crowdhuman")


def _read_detections(source: Source) -> Detections:
    others: dict[str, Any] = {}
    records: list[_DetectionRecord[Any]]
    try:
        records, counts, place = _read_records(source.path, _DetectionRecord[_PlainDetection], "dtboxes")
    except UserError:  # Perhaps a box has further fields, and one of those may be its class.
        records, counts, place = _read_records(source.path, _DetectionRecord[_Detection], "dtboxes")
        untyped = _read_records(source.path, _DetectionRecord[dict[str, Any]], "dtboxes")[0]
        loose = [row for record in untyped for row in record.dtboxes or ()]
        keys = list(dict.fromkeys(key for row in loose for key in row if key not in ("box", "score")))
        others = {key: [row.get(key) for row in loose] for key in keys[:MAX_FIELDS]}
    rows = [row for record in records for row in record.dtboxes or ()]
    classes, passed_over = class_columns(others or {"tag": [row.tag for row in rows]}, source, place)
    detections = Detections(
        np.repeat(np.array([record.id for record in records], dtype=object), counts),
        box_array([row.box for row in rows]),
        [row.score for row in rows],
        **classes,
        box_format=source.box_format,
        image_sizes={record.id: (record.width or 0, record.height or 0) for record in records},
        place=place,
    )
    unplaced = {key: np.fromiter(others[key], object, len(rows)) for key in passed_over if others}
    return detections.changed(other_fields=unplaced).noting(
        lists_images=True, passed_over=passed_over if others else ()
    )


def _has(source: Source, key: str) -> bool:
    return source.start.startswith(("{", "[")) and (
        f'"{key}"' in source.start or ('"ID"' in source.start and source.has_key(key))
    )


FORMAT = Format(
    Reader(
        "CrowdHuman's annotations",
        lambda source: _has(source, "gtboxes"),
        lambda source: read_crowdhuman(source.path),
    ),
    Reader("detections in CrowdHuman's lines", lambda source: _has(source, "dtboxes"), _read_detections),
)
