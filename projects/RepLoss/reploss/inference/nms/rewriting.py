"""A file of detections again, without some rows and with new scores. All else stays as it was."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from reploss.datasets.fields import find_roles, is_number
from reploss.datasets.structures import Detections
from reploss.datasets.textrows import TextTable, is_row
from reploss.errors import UserError
from reploss.files import read_text
from reploss.inference.nms.suppression import Kept

JSON_FORMATS = ("coco", "crowdhuman")
_SCORE_COLUMNS = {"text": 5, "caltech": 5, "yolo": 5, "mot": 6, "voc": 1}

_Edits = Iterator[tuple[float, float | None]]
"""Each row's score, and its new one; None drops the row."""
_Fields = dict[str, msgspec.Raw]


def rewritten(path: Path, detections: Detections, kept: Kept) -> dict[Path, bytes]:
    """The new content of each file that has rows. `detections` are all of `path`'s, in the order read."""
    new = np.full(len(detections), None)
    new[kept.rows] = kept.scores
    edits = zip(detections.scores.tolist(), new.tolist(), strict=True)
    kind = detections.origin.format
    if kind in JSON_FORMATS:
        return {path: (_coco if kind == "coco" else _crowdhuman)(read_text(path).strip(), edits)}
    files, row = {}, 0
    while row < len(detections):
        name, _, first = detections.place(row).rpartition(": line ")
        file = Path(name)
        lines = read_text(file).splitlines(keepends=True)
        rows = [at for at in range(int(first) - 1, len(lines)) if is_row(lines[at].strip())]
        score = _score_pattern(file, kind)
        for at, (old, value) in zip(rows, islice(edits, len(rows)), strict=True):
            if value != old:
                lines[at] = "" if value is None else _rescored(lines[at], score, old, value, file, at)
        with file.open("rb") as original:  # Excel needs its byte-order mark back.
            mark = codecs.BOM_UTF8 * (original.read(3) == codecs.BOM_UTF8)
        files[file], row = mark + "".join(lines).encode(), row + len(rows)
    return files


def _score_pattern(file: Path, kind: str) -> re.Pattern[str]:
    """Matches the start of a row, with the score as its group."""
    column, separator, commas = _SCORE_COLUMNS[kind], None, False
    if kind != "yolo":
        table = TextTable.of(file)
        separator, commas = table.separator, table.mixes_commas
        if kind != "mot" and table.header and (name := find_roles(table.header).get("score")):
            column = table.header.index(name)
    if separator:
        before = f'(?: *"(?:[^"]|"")*")?[^{separator}]*{separator}'
        return re.compile(rf'(?:{before}){{{column}}}[ "]*([^\s"{separator}]+)')
    gap = r"\s," if commas else r"\s"
    return re.compile(
        rf'[{gap}]*(?:(?:"[^"]*"|[^{gap}]+)[{gap}]+){{{column}}}"?([^{gap};"]+?),?(?![^{gap};"])'
    )


def _rescored(line: str, pattern: re.Pattern[str], old: float, new: float, file: Path, at: int) -> str:
    match = pattern.match(line)
    if not match or not is_number(score := match[1].replace(",", ".")) or float(score) != old:
        raise UserError(f"{file}: line {at + 1}: cannot tell which value is the score, to replace it")
    text = repr(new).replace(".", ",") if "," in match[1] else repr(new)
    return line[: match.start(1)] + text + line[match.end(1) :]


def _objects(rows: Any, edits: _Edits) -> list[Any]:
    kept: list[Any] = []
    for row, (old, new) in zip(rows, islice(edits, len(rows)), strict=True):
        if new == old:
            kept.append(row)
        elif new is not None:
            fields = msgspec.json.decode(row, type=_Fields)
            kept.append(fields | {"score" if "score" in fields else find_roles(list(fields))["score"]: new})
    return kept


def _inside(text: str, key: str, edits: _Edits) -> bytes:
    """An object that holds a list of detections."""
    fields = msgspec.json.decode(text, type=_Fields)
    rows = msgspec.json.decode(fields[key], type=list[msgspec.Raw])
    return msgspec.json.encode(fields | {key: _objects(rows, edits)})


def _coco(text: str, edits: _Edits) -> bytes:
    if text.startswith("["):
        return msgspec.json.encode(_objects(msgspec.json.decode(text, type=list[msgspec.Raw]), edits))
    if '"annotations"' in text:
        return _inside(text, "annotations", edits)
    return msgspec.json.Encoder().encode_lines(
        _objects(msgspec.json.Decoder(msgspec.Raw).decode_lines(text), edits)
    )


def _crowdhuman(text: str, edits: _Edits) -> bytes:
    return b"".join(_inside(line, "dtboxes", edits) + b"\n" for line in text.splitlines() if line.strip())
