"""YOLO: a `data.yaml` with a text file of labels for each image, and predictions saved in the same way."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import msgspec
import numpy as np

from reploss.datasets.arrays import LARGEST_SHARE, Floats, Ints, Place, are_corners, whole_numbers
from reploss.datasets.fields import is_number
from reploss.datasets.images import IMAGE_SUFFIXES, image_size
from reploss.datasets.source import Format, Reader, Source, choose_split
from reploss.datasets.structures import Annotations, Detections
from reploss.errors import UserError
from reploss.files import files_in, read_start, read_text

MAX_CLASSES = 100_000
MAX_YAML_BYTES = 2**20

_DEPTH = 6
_NAME_LISTS = ("classes.txt", "obj.names")
_SPLITS = ("train", "val", "valid", "validation", "test")
_Name = str | int | float | bool
_Places = str | list[str] | None


class _Data(msgspec.Struct):
    names: list[_Name] | dict[int, _Name] | None = None
    nc: int = 0
    path: str | None = None
    kpt_shape: list[int] | None = None
    train: _Places = None
    val: _Places = None
    valid: _Places = None
    validation: _Places = None
    test: _Places = None


def _read_yaml(path: Path) -> _Data:
    import yaml  # Scoring other formats should not wait for it.

    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MiB")
    try:
        return msgspec.convert(yaml.safe_load(read_text(path)), _Data, strict=False)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None


def _yaml_file(source: Source) -> Path | None:
    files = source.files((".yaml", ".yml")) if source.path.is_dir() else [source.path]
    for file in sorted(files, key=lambda file: file.stem != "data"):
        keys = {line.partition(":")[0].strip() for line in read_start(file).splitlines() if ":" in line}
        if keys & {"names", "nc"} and keys & set(_SPLITS):
            return file
    return None


def _read_truth(source: Source) -> Annotations:
    file = _yaml_file(source) or (None if source.path.is_dir() else source.path)
    if file is None:
        return _read_folder(source)
    data = _read_yaml(file)
    names = dict(enumerate(data.names)) if isinstance(data.names, list) else data.names
    names = names or {index: str(index) for index in range(min(data.nc, MAX_CLASSES))}
    if not names or sorted(names) != list(range(len(names))):
        raise UserError(f"{file}: its names must number the classes from 0")
    places = {name: getattr(data, name) for name in _SPLITS if getattr(data, name)}
    # `path` is often that of the machine where the data set was made.
    here = file.absolute().parent
    roots = [here / data.path, Path(data.path).absolute(), here] if data.path else [here]

    def located(split: str) -> list[Path | None]:
        return [_find(place, roots) for place in np.atleast_1d(places[split]).tolist()]

    split = choose_split(file, [name for name in places if any(located(name))] or places, source.split)
    found = list(filter(None, located(split)))
    if len(found) < len(located(split)):
        raise UserError(f"{file}: the images of {split}, {places[split]}, are not in {roots[0]}")
    images = [image for place in found for image in _images_at(place, roots)]
    class_names = [str(names[index]) for index in range(len(names))]
    return replace(_assemble(file, images, class_names, bool(data.kpt_shape)), split=split)


def _find(place: str, roots: Sequence[Path]) -> Path | None:
    """Roboflow begins its paths with ../, and CVAT with data/, though neither is there."""
    place = place.strip().replace("\\", "/")
    spellings = dict.fromkeys([place.removeprefix("../"), place, place.removeprefix("data/")])
    paths = (os.path.normpath(root / spelling) for spelling in spellings for root in roots)
    return next((Path(path) for path in paths if os.path.exists(path)), None)  # noqa: PTH110 (never raises)


def _images_at(place: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir():
        yield from files_in(place, IMAGE_SUFFIXES, _DEPTH)
        return
    for number, line in enumerate(read_text(place).splitlines(), 1):
        if line.strip():
            if not (image := _find(line, [place.parent, *roots])):
                raise UserError(f"{place}: line {number}: there is no image {line.strip()[:200]}")
            yield image


def _swapped(path: Path, old: str, new: str) -> Path:
    """The path with its last folder of one name renamed."""
    before, found, after = f"{path.as_posix()}/".rpartition(f"/{old}/")
    return Path(f"{before}/{new}/{after}") if found else path


def _read_folder(source: Source) -> Annotations:
    """Images and labels without a data.yaml. The path is either folder, or holds both."""
    folder = source.path.absolute()
    images = folder / "images" if (folder / "images").is_dir() else _swapped(folder, "labels", "images")
    if not images.is_dir():
        raise UserError(f"{source.path}: labels are shares of their images, which are not in {images}")
    split = None
    if splits := [name for name in _SPLITS if (images / name).is_dir()]:
        split = choose_split(source.path, splits, source.split)
    names, keypoints = None, False
    for above in (_swapped(images, "images", "labels"), folder, *folder.parents[:2]):
        if not names and (file := _yaml_file(Source(above)) if above.is_dir() else None):
            data = _read_yaml(file)
            listed, keypoints = data.names or [], bool(data.kpt_shape)
            names = [
                str(name)
                for _, name in sorted(listed.items() if isinstance(listed, dict) else enumerate(listed))
            ]
        for file in (above / name for name in _NAME_LISTS if not names and (above / name).is_file()):
            names = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    files = files_in(images / (split or ""), IMAGE_SUFFIXES, _DEPTH)
    return replace(_assemble(source.path, files, names, keypoints), split=split)


def _assemble(source: Path, images: Sequence[Path], names: list[str] | None, keypoints: bool) -> Annotations:
    images = sorted(set(images))
    if not images:
        raise UserError(f"{source}: its split has no images")
    labels = [_swapped(image.parent, "images", "labels") / f"{image.stem}.txt" for image in images]
    # As in Ultralytics, a missing file is an empty image, and a repeated row counts once.
    tables = [_rows_of(file) if file.exists() else None for file in labels]
    if all(table is None for table in tables):
        raise UserError(f"{source}: no image has a file of labels, such as {labels[0]}")
    unique = [list({tuple(row): (at, row) for at, row in table or ()}.values()) for table in tables]
    index, rows, place = _joined(labels, unique)
    boxes = [row[:5] if keypoints else _around(row) if len(row) > 6 and len(row) % 2 else row for row in rows]
    values = _numbers(boxes, 5, "class, centre x, centre y, width and height", place)
    if are_corners(1000 * values[:, 1:], np.zeros(len(values), np.int64)):
        raise UserError(f"{source}: the boxes look like corners, not centre, width and height; convert them")
    classes = whole_numbers(values[:, 0], "class", place)
    names = names or [str(number) for number in range(min(int(classes.max(initial=0)) + 1, MAX_CLASSES))]
    for row in np.flatnonzero((classes < 0) | (classes >= len(names)))[:1].tolist():
        raise UserError(
            f"{place(row)}: the class {classes[row]} is not among the {len(names)} that are named"
        )
    folder = Path(os.path.commonpath([image.parent for image in images]))
    file_names = [image.relative_to(folder).as_posix() for image in images]
    stems = [name.rpartition(".")[0] for name in file_names]
    sizes = np.array([image_size(image) for image in images])
    annotations = Annotations.from_arrays(
        stems if len(set(stems)) == len(stems) else file_names,
        index,
        values[:, 1:] * np.tile(sizes[index], 2),
        box_format="cxcywh",
        classes=classes,
        class_names=names,  # Their ids count from 1, as in Ultralytics' predictions.json.
        file_names=file_names,
        image_sizes=sizes,
        source=str(source),
        place=place,
    )
    return replace(annotations, image_folder=folder)


def _rows_of(file: Path) -> list[tuple[int, list[str]]]:
    """Each row's line number and values."""
    lines = enumerate(map(str.split, read_text(file).splitlines()), 1)
    return [(number, row) for number, row in lines if row and not row[0].startswith("#")]


def _joined(
    files: Sequence[Path], tables: Sequence[list[tuple[int, list[str]]]]
) -> tuple[Ints, list[list[str]], Place]:
    """Each row's file, its values, and a way to name its line."""
    index = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    lines = [number for table in tables for number, _ in table]
    rows = [row for table in tables for _, row in table]
    return index, rows, lambda row: f"{files[index[row]]}: line {lines[row]}"


def _around(polygon: list[str]) -> list[str]:
    """The row of the box around a polygon."""
    if not all(map(is_number, polygon)):
        return polygon
    points = np.array(polygon[1:], dtype=np.float64).reshape(-1, 2)
    low, high = points.min(axis=0), points.max(axis=0)
    return [polygon[0], *map(str, (low + high) / 2), *map(str, high - low)]


def _numbers(rows: Sequence[list[str]], width: int, expected: str, place: Place) -> Floats:
    try:
        if set(map(len, rows)) - {width}:
            raise ValueError
        values = np.fromiter(map(float, chain.from_iterable(rows)), np.float64).reshape(-1, width)
    except ValueError:
        at = next(at for at, row in enumerate(rows) if len(row) != width or not all(map(is_number, row)))
        raise UserError(f"{place(at)}: expected {expected}, not {' '.join(rows[at])[:60]!r}") from None
    for row in np.flatnonzero((np.abs(values[:, 1:5]) > 5 * LARGEST_SHARE).any(axis=1))[:1].tolist():
        raise UserError(f"{place(row)}: the box {values[row, 1:5].tolist()} is not in shares of the image")
    return values


def _text_files(source: Source) -> list[Path]:
    return [file for file in source.files(".txt", _DEPTH) if file.name not in _NAME_LISTS]


def _read_detections(source: Source) -> Detections:
    # Ultralytics saves them in the labels folder of a run.
    folder = source.path / "labels" if (source.path / "labels").is_dir() else source.path
    files = _text_files(Source(folder))
    index, rows, place = _joined(files, [_rows_of(file) for file in files])
    if rows and len(rows[0]) == 5:
        raise UserError(f"{place(0)}: no confidence; in Ultralytics, predict with save_conf=True")
    rows = [row[:6] if len(row) == 7 and row[6].isdigit() else row for row in rows]  # A tracker adds its id.
    values = _numbers(rows, 6, "class, centre x, centre y, width, height and confidence", place)
    if values[:, 5].max(initial=0) > 1 and not (values[:, 5] % 1).any():
        raise UserError(f"{folder}: rows end in a track's id, not a confidence; track with save_conf=True")
    skipped = len(folder.as_posix()) + 1 if folder.parts else 0
    names = np.array([file.as_posix()[skipped:-4] for file in files], dtype=object)[index]
    detections = Detections(
        names,
        values[:, 1:5],
        values[:, 5],
        values[:, 0],
        box_format=source.box_format or "cxcywh",
        file_names=names,
        place=place,
    )
    return detections.noting(in_shares=True, classes_from_zero=True)


def _first_row(source: Source) -> list[str]:
    """Of the first of a folder's files that begins as labels do."""
    starts = (read_start(file).strip().partition("\n")[0].split() for file in _text_files(source))
    rows = islice(filter(None, starts), 20)
    numeric = (row for row in rows if len(row) >= 5 and all(map(is_number, row)))
    return next((row for row in numeric if max(map(float, row[1:5])) <= LARGEST_SHARE), [])


def _holds_truth(source: Source) -> object:
    if _yaml_file(source):
        return True
    labels = _swapped(source.path.absolute(), "images", "labels")
    return labels.is_dir() and len(_first_row(Source(labels))) % 2


def _holds_detections(source: Source) -> bool:
    return source.path.is_dir() and not _yaml_file(source) and len(_first_row(source)) >= 5


FORMAT = Format(
    Reader("a YOLO data set", _holds_truth, _read_truth),
    Reader("YOLO's predictions", _holds_detections, _read_detections),
)
