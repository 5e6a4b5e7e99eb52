"""What the named fields of detections mean, whether they head columns or are the keys of JSON objects."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reploss.datasets.arrays import Place
from reploss.datasets.source import Source
from reploss.datasets.structures import PERSON_NAMES, Detections, class_key
from reploss.errors import UserError

MAX_FIELDS = 100

# Where a file has two spellings of one role, the earlier here wins.
_SPELLINGS = {
    "file": "filename imagepath imgpath filepath imagefile imagefilename imagename imgname imname file path",
    "id": "imageid imgid image img frameid frame framenumber frameno id",
    "video": "video videoname sequence sequencename seq seqname",
    "box": "bbox box xywh xyxy bboxes boxes",
    "x": "x x1 xmin left bboxx bboxleft bbleft x0 xtl",
    "y": "y y1 ymin top bboxy bboxtop bbtop y0 ytl",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "w": "w bboxw bboxwidth bbwidth boxw boxwidth width",
    "h": "h bboxh bboxheight bbheight boxh boxheight height",
    "x2": "x2 xmax right xbr",
    "y2": "y2 ymax bottom ybr",
    "score": "score scores conf confidence confidencescore prob probability detscore classscore clsscore",
}
_BOXES = {"xyxy": ("x", "y", "x2", "y2"), "cxcywh": ("cx", "cy", "w", "h"), "xywh": ("x", "y", "w", "h")}
NUMBER_ROLES = {"score", *(role for roles in _BOXES.values() for role in roles)}

_CLASS_FIELD = re.compile(r"(?!super|sub).*(categ|[ck]las|label|cls|^cat(id)?$)(?!.*(score|conf|prob))")
_PERHAPS_CLASS_FIELD = re.compile(r"c|name|tag|kind|(object|obj)?type(id)?|object(name)?|pred(iction)?")


def _word(name: str) -> str:
    return re.sub(r"\W|_", "", name.lower())


def find_roles(names: Sequence[str]) -> dict[str, str]:
    """For each role that a field has, that field's name."""
    return dict(_roles(tuple(names)))


@lru_cache  # A folder's files all have the same.
def _roles(names: tuple[str, ...]) -> Mapping[str, str]:
    by_word = {_word(name): name for name in reversed(names)}
    roles = {}
    for role, spellings in _SPELLINGS.items():
        if found := [by_word[word] for word in spellings.split() if word in by_word]:
            roles[role] = found[0]
    if "file" in roles and _word(roles.get("id", "")) == "id":  # That one numbers the rows.
        del roles["id"]
    if "image" in by_word and "file" not in roles and roles["id"] != by_word["image"]:
        roles["file"] = by_word["image"]
    if "name" in by_word and not roles.keys() & {"id", "file"}:
        roles["file"] = by_word["name"]
    # Beside corners, a width and a height are often the image's.
    box = next((each for each in (*_BOXES.values(), ("box",)) if roles.keys() >= set(each)), None)
    unused = (NUMBER_ROLES | {"box"}) - {"score", *box} if box else set()
    return {role: name for role, name in roles.items() if role not in unused}


def missing_field(roles: Mapping[str, str]) -> str | None:
    """The first thing that detections need, and these fields lack."""
    needs = {
        "image (image_id or file_name)": roles.keys() & {"id", "file"},
        "box (bbox; x, y, w, h; x1, y1, x2, y2; or cx, cy, w, h)": "box" in roles or _named_form(roles),
        "score": "score" in roles,
    }
    return next((name for name, found in needs.items() if not found), None)


def _named_form(roles: Mapping[str, str]) -> str | None:
    return next((form for form, needed in _BOXES.items() if roles.keys() >= set(needed)), None)


def may_hold_classes(name: str) -> bool:
    return bool(_CLASS_FIELD.match(_word(name)) or _PERHAPS_CLASS_FIELD.fullmatch(_word(name)))


def detections_from(fields: Mapping[str, Any], source: Source, place: Place) -> Detections:
    """Detections from columns by name. A column that holds nothing of use may be None."""
    roles = find_roles(list(fields))
    columns = {role: fields[name] for role, name in roles.items()}
    form = _named_form(roles)
    boxes = np.column_stack([columns[role] for role in _BOXES[form]]) if form else columns["box"]
    form = "xyxy" if _word(roles.get("box", "")) == "xyxy" else form
    image_ids, file_names = columns["id" if "id" in roles else "file"], columns.get("file")
    if "video" in roles and file_names is None and _word(roles["id"]).startswith("frame"):
        image_ids = file_names = [
            f"{video}/{at}" for video, at in zip(columns["video"], image_ids, strict=True)
        ]
    else:
        roles.pop("video", None)
    others = {name: values for name, values in fields.items() if name not in roles.values()}
    classes, passed_over = class_columns(others, source, place)
    detections = Detections(
        image_ids,
        boxes,
        columns["score"],
        **classes,
        box_format=source.box_format if form in (None, "xywh") else form,
        file_names=file_names,
        place=place,
    )
    return detections.noting(passed_over=passed_over)


def class_columns(
    fields: Mapping[str, Any], source: Source, place: Place
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The `category_ids` and `class_names` that these fields hold, and the names of the other fields."""
    known = {*PERSON_NAMES, *map(class_key, source.truth.class_names if source.truth else ())}
    named = sorted((name for name in fields if _CLASS_FIELD.match(_word(name))), key=_class_field_rank)
    found: dict[bool, tuple[str, NDArray[Any]]] = {}
    for name in named:
        column = _as_classes(name, fields[name], place)
        if column is not None:
            found.setdefault(column.dtype == object, (name, column))
    for name, values in fields.items():
        likely = may_hold_classes(name)
        if name in named or values is None or True in found or (found and not likely):
            continue
        distinct = {str(value) for value in values if isinstance(value, str | int | float)}
        # Under any name, a field that says "person" holds classes.
        if known & {class_key(value) for value in distinct if not is_number(value)} or (
            likely and not found and len(distinct) > 1
        ):
            column = _as_classes(name, values, place)
            if column is not None:
                found.setdefault(column.dtype == object, (name, column))
    columns = {"class_names" if is_text else "category_ids": column for is_text, (_, column) in found.items()}
    return columns, tuple(name for name in fields if name and name not in dict(found.values()))


def _class_field_rank(name: str) -> tuple[bool, ...]:
    word = _word(name)
    return not word.startswith("category"), not word.startswith(("class", "pred", "det"))


def _as_classes(name: str, column: Any, place: Place) -> NDArray[Any] | None:
    """Floats if every value is a number, and else text. None if the field is blank throughout."""
    values = column if isinstance(column, list) else column.tolist()
    try:
        distinct = set(values)
    except TypeError:
        raise UserError(f"{place(0)}: the {name} must be a name or a number") from None
    if distinct <= {None, ""}:
        return None
    if distinct & {None, ""}:
        row = next(row for row, value in enumerate(values) if value in (None, ""))
        raise UserError(f"{place(row)}: no {name}, though other detections have one")
    if not all(is_number(str(value)) for value in distinct):
        return np.array(list(map(str, values)), dtype=object)
    numbers = {value: float(str(value)) for value in distinct}
    if len(numbers) == 1:
        return np.full(len(values), numbers.popitem()[1])
    return np.fromiter(map(numbers.__getitem__, values), np.float64, len(values))


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
