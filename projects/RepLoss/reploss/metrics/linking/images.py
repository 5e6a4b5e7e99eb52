"""One rule for a whole file ties its detections to images."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reploss.datasets.arrays import runs_of
from reploss.datasets.images import IMAGE_SUFFIXES
from reploss.datasets.structures import MAX_BOXES_PER_IMAGE, Annotations, Detections, ImageId, Ints
from reploss.errors import UserError
from reploss.metrics.linking.evidence import Fit, in_pixels, surest

IMAGE_KEYS = {"id": "image id", "file": "file name"}
_UNKNOWN, _AMBIGUOUS = -1, -2
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$")


def _positions(
    column: NDArray[Any], rule: Callable[[list[ImageId]], list[int]]
) -> tuple[Ints, list[ImageId]]:
    """Each row's position under a rule that sees every distinct key once, and those keys."""
    starts, lengths = runs_of(column)
    keys = column[starts].tolist()
    distinct = list(dict.fromkeys(keys))
    found = dict(zip(distinct, rule(distinct), strict=True))
    return np.repeat(np.array([found[key] for key in keys], dtype=np.int64), lengths), distinct


def link_images(annotations: Annotations, detections: Detections, image_key: str | None) -> tuple[Ints, str]:
    """[D] Each detection's position among the images, and the rule that gave it."""
    if image_key not in (None, *IMAGE_KEYS):
        raise UserError(f"`image_key` must be one of {', '.join(IMAGE_KEYS)}, not {image_key!r}")
    tied_by = detections.origin.tied_by
    linked, key = _by_one_rule(annotations, detections, "id" if tied_by else image_key)
    counts = np.bincount(linked, minlength=1)
    if counts.max() > MAX_BOXES_PER_IMAGE:
        raise UserError(
            f"{detections.place(int(np.argmax(linked == counts.argmax())))}: this image has "
            f"{counts.max():,} detections, past the limit of {MAX_BOXES_PER_IMAGE:,}"
        )
    return linked, tied_by or IMAGE_KEYS[key]


def _by_one_rule(annotations: Annotations, detections: Detections, stated: str | None) -> tuple[Ints, str]:
    files = _Files(annotations)
    by_id, ids = _positions(detections.image_ids, lambda keys: positions_of_ids(annotations, keys))
    ids_fit = by_id.min(initial=0) >= 0
    has_names = detections.file_names is not None and files.are_named
    if stated == "id" or (ids_fit and not stated and not has_names and not files.could_be(ids)):
        return _complete(by_id, "id", annotations, detections, detections.image_ids), "id"
    names = detections.file_names if has_names and detections.file_names is not None else detections.image_ids
    by_file, _ = _positions(names, files.positions)
    files_fit = by_file.min(initial=0) >= 0

    def fit(image_index: Ints) -> Fit:
        rows = surest(detections, annotations)
        images = image_index[rows]
        return Fit.of(annotations, images, in_pixels(detections.boxes[rows], detections, annotations, images))

    if files_fit and files.in_other_folder and not stated and fit(by_file).share < 0.25:
        raise UserError(
            f"{detections.origin.source}: {files.in_other_folder}, and few boxes match; "
            'if those are the same image, say so with `image_key="file"`'
        )
    if stated == "file" or (files_fit and (has_names or not ids_fit)):
        return _complete(by_file, "file", annotations, detections, names), "file"
    if has_names:
        # Where only a folder would tell two files apart, their ids may.
        if ids_fit and files.agree(names, by_id) and not _ids_repeat_stems(names, detections.image_ids):
            return by_id, "id"
        advice = '; to go by the image ids alone, say `image_key="id"`' if ids_fit else ""
        return _complete(by_file, "file", annotations, detections, names, advice), "file"
    if not ids_fit:
        nearer = (by_file, "file") if (by_file != _UNKNOWN).sum() > (by_id >= 0).sum() else (by_id, "id")
        return _complete(*nearer, annotations, detections, names), nearer[1]
    if not files_fit or np.array_equal(by_id, by_file):
        return by_id, "id"
    as_ids, as_files = fit(by_id), fit(by_file)
    if as_ids.beats(as_files) or as_files.beats(as_ids):
        return (by_id, "id") if as_ids.beats(as_files) else (by_file, "file")
    row = int(np.argmax(by_id != by_file))
    raise UserError(
        f"{detections.place(row)}: {names.item(row)!r} may be the id of "
        f"{annotations.file_names[by_id[row]]} or the name of {annotations.file_names[by_file[row]]}, and "
        'every row fits both ways; choose with `image_key="id"` or `image_key="file"`'
    )


def _ids_repeat_stems(names: NDArray[Any], ids: NDArray[Any]) -> bool:
    """As Ultralytics' do, and then they say no more than the names."""
    pairs = set(zip(names.tolist(), ids.tolist(), strict=True))
    return all(_parts(name)[0] == _parts(image_id)[0] for name, image_id in pairs)


def _complete(
    linked: Ints,
    key: str,
    annotations: Annotations,
    detections: Detections,
    given: NDArray[Any],
    advice: str = "",
) -> Ints:
    if linked.min(initial=0) >= 0:
        return linked
    row = int(np.argmax(linked < 0))
    value = given.item(row)
    start = f"{detections.place(row)}: the {IMAGE_KEYS[key]} {_as_number(value) if key == 'id' else value!r}"
    if linked[row] == _AMBIGUOUS:
        raise UserError(f"{start} does not single out an image of {annotations.source}; give its folder too")
    known = annotations.image_ids if key == "id" else annotations.file_names
    advice = advice or _off_by_one_hint(given, annotations.image_ids)
    raise UserError(
        f"{start} is not in {annotations.source}, whose {key}s run from {known[0]!r} to {known[-1]!r}{advice}"
    )


def positions_of_ids(annotations: Annotations, keys: Sequence[ImageId]) -> list[int]:
    """Ids as they are spelled; or, unless all are found so, all as the numbers that they spell."""
    exact = {image_id: position for position, image_id in enumerate(annotations.image_ids)}
    if all(key in exact for key in keys):
        return [exact[key] for key in keys]
    numbers: dict[ImageId, int] = {}
    for position, number in enumerate(map(_as_number, annotations.image_ids)):
        numbers[number] = _AMBIGUOUS if number in numbers else position
    return [numbers.get(_as_number(key), _UNKNOWN) for key in keys]


def _as_number(image_id: ImageId) -> ImageId:
    """7 for "7", "000007" and "7.000000", and 2008000001 for VOC's "2008_000001"; other text as it is."""
    if not isinstance(image_id, str) or not image_id.lstrip(" -")[:1].isdigit():
        return image_id
    with suppress(ValueError):
        return int(image_id) if "_" not in image_id or re.fullmatch(r"20\d\d_\d{6}", image_id) else image_id
    with suppress(ValueError):
        if re.search("[.,]", image_id) and (number := float(image_id.replace(",", "."))).is_integer():
            return int(number)
    return image_id


def _off_by_one_hint(given: NDArray[Any], known: Sequence[ImageId]) -> str:
    ids = set(map(_as_number, set(given.tolist())))
    for shift, advice in ((1, "add 1 to each"), (-1, "subtract 1 from each")):
        if {image_id + shift if isinstance(image_id, int) else None for image_id in ids} <= set(known):
            return f"; the ids look off by one ({advice})"
    return ""


def _parts(name: ImageId) -> tuple[ImageId, ...]:
    """A path's stem and then its folders upwards, without what varies between spellings of one path."""
    *folders, stem = _SUFFIX.sub("", str(name).strip().casefold()).replace("\\", "/").rsplit("/", 32)
    # MOTChallenge has an img1 in every sequence, which people leave out.
    return _as_number(stem), *(folder for folder in reversed(folders) if folder not in ("", ".", "img1"))


class _Files:
    """Finds images by their files' names, with or without suffix, and with more folders or fewer."""

    def __init__(self, annotations: Annotations) -> None:
        self._names = annotations.file_names
        self.are_named = self._names[0] != str(annotations.image_ids[0]) or bool(
            _SUFFIX.search(self._names[0])
        )
        self.in_other_folder: str | None = None
        """Describes a name that was found though its folder is not the image's, if one was."""

    @cached_property
    def _by_tail(self) -> dict[tuple[ImageId, ...], list[tuple[int, int]]]:
        """For each end of a path, the images that end so, and how many parts their paths have."""
        by_tail = defaultdict(list)
        for position, parts in enumerate(map(_parts, self._names)):
            for length in range(1, len(parts) + 1):
                by_tail[parts[:length]].append((position, len(parts)))
        return by_tail

    def could_be(self, keys: Sequence[ImageId]) -> bool:
        """A quick look, which spares most data sets the reading of all their names."""
        if not keys or not isinstance(_as_number(keys[0]), int):
            return bool(keys)
        names = ".".join([*self._names, ""])
        ends = (_as_number(keys[0]), _as_number(keys[-1]))
        numbered = (isinstance(_parts(self._names[at])[0], int) for at in (0, len(self._names) // 2, -1))
        return any(numbered) and all(f"{key}." in names for key in ends)

    def positions(self, keys: Sequence[ImageId]) -> list[int]:
        # Where no name has a folder, the folders may have been lost, and then a namesake is as likely.
        keeps_folders = any("/" in str(key) or "\\" in str(key) for key in keys)
        if keeps_folders or not any("/" in name for name in self._names):
            for spell in (str, lambda name: name.rpartition(".")[0]):
                exact = {spell(name): position for position, name in enumerate(self._names)}
                if len(exact) == len(self._names) and all(key in exact for key in keys):
                    return [exact[key] for key in keys]
        paths = list(map(_parts, keys))
        found = [
            self._longest_match(key, parts, keeps_folders) for key, parts in zip(keys, paths, strict=True)
        ]
        # Two different paths are not one image.
        owner = dict(zip(found, paths, strict=True))
        return [
            at if at < 0 or owner[at] == parts else _AMBIGUOUS for at, parts in zip(found, paths, strict=True)
        ]

    def _longest_match(self, key: ImageId, parts: tuple[ImageId, ...], keeps_folders: bool) -> int:
        for length in range(len(parts), 0, -1):
            if images := self._by_tail.get(parts[:length]):
                whole = [image for image in images if image[1] == length]
                images = whole if whole and keeps_folders else images
                if len(images) > 1:
                    return _AMBIGUOUS
                position, size = images[0]
                if length < min(size, len(parts)):
                    self.in_other_folder = (
                        f"it has {key!r} where the annotations have {self._names[position]!r}"
                    )
                return position
        return _UNKNOWN

    def agree(self, names: NDArray[Any], positions: Ints) -> bool:
        """Whether each row's name is the end of its image's."""
        pairs = set(zip(names.tolist(), positions.tolist(), strict=True))
        return all(_parts(self._names[at])[: len(_parts(name))] == _parts(name) for name, at in pairs)
