"""Detections as JSON objects, one a box: COCO's results list, and others that name their fields."""

import json
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from reploss.datasets.fields import (
    MAX_FIELDS,
    NUMBER_ROLES,
    detections_from,
    find_roles,
    may_hold_classes,
    missing_field,
)
from reploss.datasets.jsonfile import Box, box_array, decode, decode_columns, id_array
from reploss.datasets.source import Source
from reploss.datasets.structures import Detections
from reploss.errors import UserError
from reploss.files import PathLike, as_text, read_bytes, write_atomically

_FIRST_OBJECT_BYTES = 2**18
_ROLE_TYPES = {"box": Box, "id": int | str, "file": int | str, "video": int | str}


class _Result(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: int | str
    bbox: Box
    score: float
    category_id: int | None = None
    category_name: str | None = None
    file_name: str | None = None


def read_coco_results(path: PathLike) -> Detections:
    """A COCO results list: objects of `image_id`, `bbox`, `score` and, optionally, `category_id`."""
    return read_objects(read_bytes(Path(path)), Source(Path(path))).noting(source=str(path), format="coco")


def read_objects(data: bytes, source: Source) -> Detections:
    """A JSON list of detections. No field is dropped unseen, even if only one object has it."""
    path = source.path
    try:
        start = data[:_FIRST_OBJECT_BYTES].decode(errors="replace")
        first = json.JSONDecoder().raw_decode(start, max(start.find("{"), 0))[0]
        if not isinstance(first, dict):
            raise ValueError
        fields = _columns(data, first, path)
    except (ValueError, RecursionError):  # The first object does not speak for all, or something is wrong.
        rows = decode(as_text(data, path), list[dict[str, Any]], path)
        if not rows:
            return Detections([], [], [])
        examples = {key: value for row in rows for key, value in row.items()}
        fields = _columns(data, examples, path)
    return detections_from(fields, source, lambda row: f"{path}: detection {row + 1}")


def _columns(data: bytes, example: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Every field of the objects, which have no other keys than the example. Unneeded ones are None."""
    roles = find_roles(list(example))
    if missing := missing_field(roles):
        raise UserError(f"{path}: the detections have {', '.join(list(example)[:10])}, but no {missing}")
    if len(example) > MAX_FIELDS:
        raise UserError(f"{path}: the detections have more than the limit of {MAX_FIELDS} fields")
    types: dict[str, Any] = {
        name: float if role in NUMBER_ROLES else _ROLE_TYPES[role] for role, name in roles.items()
    }
    # A mask's run lengths are an object too, and far the largest field.
    nested = [key for key, value in example.items() if isinstance(value, dict) and "counts" not in value]
    if any(map(may_hold_classes, example)):  # Then other objects hold attributes, and not the class.
        nested = [key for key in nested if key in types or may_hold_classes(key)]
    if roles.get("box") in nested:
        types[roles["box"]] = dict[str, float]
    wanted = {
        key
        for key, value in example.items()
        if key in types or may_hold_classes(key) or type(value) in (str, int) or key in nested
    }
    keys = {f"field{number}": key for number, key in enumerate(example)}
    definitions: list[Any] = [
        (slot, types[key]) if key in types else (slot, Any if key in wanted else msgspec.Raw, None)
        for slot, key in keys.items()
    ]
    row: Any = msgspec.defstruct(
        "Row", definitions, rename=keys, kw_only=True, gc=False, forbid_unknown_fields=True
    )

    def column(rows: list[Any], slot: str, kind: object) -> NDArray[Any]:
        values = map(attrgetter(slot), rows)
        if kind is Box:
            return box_array(list(values))
        if kind in (None, float, dict[str, float]):
            return np.fromiter(values, float if kind is float else object, len(rows))
        return id_array(list(values))

    def columns(rows: list[Any]) -> dict[str, NDArray[Any]]:
        return {key: column(rows, slot, types.get(key)) for slot, key in keys.items() if key in wanted}

    fields = dict.fromkeys(example) | decode_columns(data, row, path, columns)
    for key in nested:
        fields |= _inner_fields(fields.pop(key), key, key == roles.get("box"), path)
    return fields


def _inner_fields(objects: Any, key: str, is_box: bool, path: Path) -> dict[str, NDArray[Any]]:
    """An object's fields, as "attributes.class". Those of a box keep their own names, as "xmin"."""
    objects = [each if isinstance(each, dict) else {} for each in objects]
    names = list(dict.fromkeys(name for each in objects for name in each))
    if len(names) > MAX_FIELDS:
        raise UserError(f"{path}: the detections' {key} has more than the limit of {MAX_FIELDS} fields")
    if is_box and (missing := missing_field(find_roles([*names, "image_id", "score"]))):
        raise UserError(f"{path}: the detections' {key} has {', '.join(names[:10])}, which is no {missing}")
    return {
        name if is_box else f"{key}.{name}": np.fromiter(
            (each.get(name) for each in objects), float if is_box else object, len(objects)
        )
        for name in names
    }


def write_coco_results(path: PathLike, detections: Detections) -> None:
    """Write a COCO results list, atomically and without rounding. The category defaults to 1."""
    if detections.origin.in_shares:
        raise UserError(f"{detections.origin.source}: boxes in shares of the image cannot be COCO results")
    optional = [detections.category_ids, detections.class_names, detections.file_names]
    if detections.category_ids is None and detections.class_names is None:
        optional[0] = np.ones(len(detections), np.int64)
    columns = [detections.image_ids, detections.boxes, detections.scores, *optional]
    lists = [[None] * len(detections) if column is None else column.tolist() for column in columns]
    write_atomically(path, msgspec.json.encode(list(map(_Result, *lists))))
