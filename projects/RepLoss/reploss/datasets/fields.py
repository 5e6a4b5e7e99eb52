"""What the named fields of detections mean, whether they head columns or are the keys of JSON objects."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reploss.datasets.arrays import Place
from reploss.datasets.images import IMAGE_SUFFIXES
from reploss.datasets.source import Source
from reploss.datasets.structures import PERSON_NAMES, Detections, class_key
from reploss.errors import UserError

MAX_FIELDS = 100

# Where a file has two spellings of one role, the earlier here wins.
_SPELLINGS = {
    "file": "filename imagepath imgpath filepath imagefile imagefilename imagename imgname imname file path",
    "id": "imageid imgid image img frameid frame framenumber frameno frameindex frameidx id",
    "video": "video videoname sequence sequencename seq seqname",
    "box": "bbox box xywh xyxy bboxxywh bboxxyxy bboxes boxes",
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
    if by_word.keys() >= {"x0", "y0", "x1", "y1"} and "x2" not in roles:
        roles |= {
            role: by_word[word] for role, word in zip(_BOXES["xyxy"], ("x0", "y0", "x1", "y1"), strict=True)
        }
    if "file" in roles and _word(roles.get("id", "")) == "id":  # That one numbers the rows.
        del roles["id"]
    if "image" in by_word and "file" not in roles and roles["id"] != by_word["image"]:
        roles["file"] = by_word["image"]
    if "name" in by_word and not roles.keys() & {"id", "file"}:
        roles["file"] = by_word["name"]
    # Beside corners or a whole box, a width and a height are often the image's.
    if "box" in roles and _word(roles.get("w", "")) == "width":
        del roles["w"]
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
    form = "xyxy" if _word(roles.get("box", "")).endswith("xyxy") else form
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
    unplaced = {name: others[name] for name in passed_over if others[name] is not None}
    return detections.changed(other_fields=unplaced).noting(passed_over=passed_over)


def class_columns(
    fields: Mapping[str, Any], source: Source, place: Place
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The `category_ids` and `class_names` that these fields hold, and the names of the other fields."""
    known = {*PERSON_NAMES, *map(class_key, source.truth.class_names if source.truth else ())}
    found: dict[str, tuple[int, str, NDArray[Any]]] = {}
    for name, values in sorted(fields.items(), key=lambda field: _class_field_rank(field[0])):
        values = values.tolist() if isinstance(values, np.ndarray) else values
        is_named_so = _CLASS_FIELD.match(_word(name))
        if not is_named_so and (values is None or not _reads_as_classes(name, values, known)):
            continue
        if (column := _as_classes(name, values, place)) is not None:
            # Of two fields, the one that tells more classes apart; an exporter often fixes the other.
            kind, count = "class_names" if column.dtype == object else "category_ids", len(set(values))
            if kind not in found or count > found[kind][0]:
                found[kind] = (count, name, column)
    if len(found) == 2 and found["class_names"][0] == 1 < found["category_ids"][0]:
        del found["class_names"]
    used = {name for _, name, _ in found.values()}
    columns = {kind: column for kind, (_, _, column) in found.items()}
    return columns, tuple(name for name in fields if name and name not in used)


def _class_field_rank(name: str) -> tuple[bool, ...]:
    word = _word(name)
    return not word.startswith("category"), not word.startswith("class"), not _CLASS_FIELD.match(word)


def _reads_as_classes(name: str, values: Sequence[Any], known: Collection[str]) -> bool:
    """Under any name, a field that says "person" holds classes. So may a "type" or a "tag" that varies."""
    distinct = {str(value).lower() for value in values if isinstance(value, str | int | float)}
    if any(class_key(value) in known and not is_number(value) for value in distinct):
        return True
    return may_hold_classes(name) and len(distinct) > 1 and not min(distinct).endswith(IMAGE_SUFFIXES)


def _as_classes(name: str, values: Sequence[Any], place: Place) -> NDArray[Any] | None:
    """Floats if every value is a number, and else text. None if the field is blank throughout."""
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
