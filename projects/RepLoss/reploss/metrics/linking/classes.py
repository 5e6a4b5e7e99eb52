"""One rule for a whole file ties its detections to classes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reploss.datasets.structures import PERSON_NAMES, Annotations, Detections, Ints, class_key
from reploss.errors import UserError
from reploss.metrics.linking.evidence import Fit, in_pixels, surest

Label = int | str
Placing = dict[Label, int]
"""For each of a file's labels that is scored, its index into the class names."""

_MOST_RIVALS = 100
_PLACEHOLDER = re.compile(r"(class|label)?[ _]?\d+")  # What a model calls classes whose names it lacks.


def link_classes(
    annotations: Annotations,
    detections: Detections,
    image_index: Ints,
    scored: Sequence[int],
    stated: Sequence[Label] | None,
    check: bool,
) -> tuple[Ints, Placing]:
    """[D] Each detection's index into the class names, or -1; and the rule."""
    by_name = detections.class_names is not None
    if detections.class_names is not None and detections.category_ids is not None:
        first = class_key(str(next(iter(detections.class_names), "")))
        says_nothing = _PLACEHOLDER.fullmatch(first) and first not in _named(annotations)
        by_name = not (all(str(label).isdigit() for label in stated) if stated else says_nothing)
    column = detections.class_names if by_name else detections.category_ids
    if column is None or not len(column):
        if len(detections) and stated:
            raise UserError(f"{detections.origin.source}: has no classes for `dt_classes` to choose from")
        annotated = [index for index in _with_targets(annotations) if index in scored] or scored
        if len(detections) and len(annotated) > 1:
            raise UserError(
                f"{detections.origin.source}: has no classes, but several are scored; name one in `classes`"
            )
        return np.full(len(detections), annotated[0]), {}
    labels = _Labels(annotations, detections, image_index, column, scored)
    if stated:
        placing = labels.as_stated(stated)
    elif by_name:
        placing = labels.by_name()
    else:
        placing = labels.by_number() if check else labels.restricted(annotations.declared_classes)
    if check and not stated and len(scored) > 1:
        labels.require_on_own_classes(placing, by_name)
    return labels.classes(placing), placing


class _Labels:
    """The names or numbers that a file gives its classes, and the ways to read them."""

    def __init__(
        self,
        annotations: Annotations,
        detections: Detections,
        image_index: Ints,
        column: np.ndarray,
        scored: Sequence[int],
    ) -> None:
        self._truth, self._found, self._image_index, self._scored = (
            annotations,
            detections,
            image_index,
            scored,
        )
        self._has_objects = np.bincount(annotations.classes, minlength=len(annotations.class_names)) > 0
        self._labels: list[Any]
        if column.dtype == object:
            self._labels = list(dict.fromkeys(column.tolist()))
            number = {label: at for at, label in enumerate(self._labels)}
            self._codes = np.fromiter(map(number.__getitem__, column), np.int64, len(column))
        elif column.min() >= 0 and column.max() < len(column) + 1000:
            present = np.bincount(column) > 0
            self._labels, self._codes = np.flatnonzero(present).tolist(), (np.cumsum(present) - 1)[column]
        else:
            distinct, self._codes = np.unique(column, return_inverse=True)
            self._labels = distinct.tolist()

    def classes(self, placing: Mapping[Any, int]) -> Ints:
        return np.array([placing.get(label, -1) for label in self._labels])[self._codes]

    def restricted(self, placing: Mapping[Any, int]) -> Placing:
        """To the labels that the file has, and the classes that are scored."""
        labels = set(self._labels)
        return {label: index for label, index in placing.items() if label in labels and index in self._scored}

    def as_stated(self, stated: Sequence[Label]) -> Placing:
        if len(self._scored) not in (1, len(stated)):
            raise UserError(
                f"`dt_classes` needs one for each of the {len(self._scored)} classes that are scored"
            )
        wanted = {
            class_key(str(label)): self._scored[at % len(self._scored)] for at, label in enumerate(stated)
        }
        placing = {label: wanted[key] for label in self._labels if (key := class_key(str(label))) in wanted}
        if not placing:
            raise self._refusal(f"has none of the classes {', '.join(wanted)}")
        return placing

    def by_name(self) -> Placing:
        """A name is the class of that name. Failing that, any word for people is the class of people."""
        known = _named(self._truth)
        keys = {label: class_key(str(label)) for label in self._labels}
        people = _people(self._truth)
        if people is not None and class_key(self._truth.class_names[people]) not in keys.values():
            known |= dict.fromkeys(
                [name for name in PERSON_NAMES if name not in known and name in keys.values()], people
            )
        placing = self.restricted({label: known[key] for label, key in keys.items() if key in known})
        looked_for = {known.get(name) for name in self._found.origin.lists_classes}
        for index in self._scored if looked_for else ():
            if self._has_objects[index] and index not in looked_for:
                raise UserError(
                    f"{self._found.origin.source}: no comp4_det_test_{self._truth.class_names[index]}.txt; "
                    "to score fewer classes, name them with `classes`"
                )
        if not placing and not looked_for:
            raise self._refusal("has no class that is scored")
        return placing

    def by_number(self) -> Placing:
        """A number is a category id, unless the file shows that it counts the classes in another way."""
        declared, counts_from_zero = self._truth.declared_classes, self._found.origin.classes_from_zero
        if not self._has_objects[list(self._scored)].any():
            return self.restricted(declared)
        # An export's category 0 is often a root without objects, which models are not taught.
        used_ids = {self._truth.category_ids[index] for index in np.flatnonzero(self._has_objects)}
        by_id = {key: index for key, index in declared.items() if key or key in used_ids}
        from_zero, from_one = (dict(enumerate(by_id.values(), start)) for start in (0, 1))
        customary: Mapping[Any, int] = from_zero if counts_from_zero else by_id
        usual = self.restricted(customary)
        readings: list[Placing] = []
        for reading in (usual, *map(self.restricted, (by_id, from_zero, from_one))):
            if reading not in readings and self._has_objects[list(reading.values())].any():
                readings.append(reading)
        if usual in readings and (counts_from_zero or 0 in by_id or 0 not in self._labels):
            chosen = usual
        elif len(readings) == 1 and len(self._labels) == len(by_id) == 1:
            chosen = readings[0]
        elif best := self._clearly_best(readings):
            chosen = best
        elif len(readings) > 1 and len(self.restricted(declared)) == len(self._labels):
            chosen = self.restricted(declared)  # The root has the name of its child, and the file uses both.
        elif len(readings) > 1:
            raise self._refusal("may count its classes from 0 or from 1, and the boxes do not show which")
        elif not usual and self._fit(customary).hits:
            chosen = usual  # It found objects of other classes only.
        else:
            raise self._refusal("has no category id that is scored")
        self._require_no_better(chosen, readings)
        self._require_others_elsewhere(chosen)
        return chosen

    def require_on_own_classes(self, placing: Placing, by_name: bool) -> None:
        """Of several classes, each is found mostly by its own label. Names are believed where they fit."""
        rows = surest(self._found, self._truth)
        images = self._image_index[rows]
        boxes = in_pixels(self._found.boxes[rows], self._found, self._truth, images)
        lies_on, placed = Fit.of(self._truth, images, boxes).classes, self.classes(placing)[rows]
        codes, is_right = self._codes[rows], Fit.of(self._truth, images, boxes, placed).ious > 0
        wrong = np.isin(lies_on, self._scored) & ~is_right
        if by_name:
            wrong &= (placed < 0) & ~np.isin(lies_on, list(placing.values()))
        pairs = Counter(zip(codes[wrong].tolist(), lies_on[wrong].tolist(), strict=True))
        for (code, index), count in pairs.most_common():
            if count >= 4 * np.count_nonzero(is_right & ((codes == code) | (lies_on == index))) + 10:
                name = self._truth.class_names[index]
                raise self._refusal(f"its class {self._labels[code]} matches the annotations of {name}")

    def _clearly_best(self, readings: Sequence[Placing]) -> Placing | None:
        fits = [self._fit(reading) for reading in readings]
        for reading, fit in zip(readings, fits, strict=True):
            if fit.hits and all(fit.outnumbers(other) for other in fits if other is not fit):
                return reading
        return None

    def _require_no_better(self, chosen: Placing, readings: Sequence[Placing]) -> None:
        singles = (
            [{label: self._scored[0]} for label in self._labels[:_MOST_RIVALS]]
            if len(self._scored) == 1
            else []
        )
        rivals = [each for each in (*readings, *singles) if each != chosen and len(each) >= len(chosen)]
        if not rivals or (fit := self._fit(chosen)).is_good:
            return
        for rival in rivals:
            if self._fit(rival).outnumbers(fit, fewest=5):
                ours, theirs = (", ".join(map(str, each)) for each in (chosen, rival))
                how = (
                    "with its classes counted otherwise"
                    if ours == theirs
                    else f"by its class {theirs} than by {ours}"
                )
                raise self._refusal(f"matches far better {how}")

    def _require_others_elsewhere(self, chosen: Placing) -> None:
        """Numbers that stand for tracks or poses, not classes, would leave most of the people out."""
        others = {label: self._scored[0] for label in self._labels if label not in chosen}
        if len(self._scored) > 1 or not others:
            return
        targets = np.count_nonzero((self._truth.classes == self._scored[0]) & ~self._truth.ignore)
        if np.count_nonzero(self.classes(chosen) >= 0) <= targets / 2:
            fit = self._fit(others)
            if fit.is_good and fit.hits >= 5:
                raise self._refusal("has few detections of the class that is scored, and others that match")

    def _fit(self, placing: Mapping[Any, int]) -> Fit:
        classes = self.classes(placing)
        rows = surest(self._found, self._truth, classes >= 0)
        images = self._image_index[rows]
        boxes = in_pixels(self._found.boxes[rows], self._found, self._truth, images)
        return Fit.of(self._truth, images, boxes, classes[rows])

    def _refusal(self, problem: str) -> UserError:
        truth = self._truth
        wanted = [
            f"{truth.category_ids[i]} ({truth.class_names[i]})" for i in self._scored if self._has_objects[i]
        ]
        return UserError(
            f"{self._found.origin.source}: {problem}. It has {_listing(self._labels)}, and {truth.source} "
            f"scores {_listing(wanted)}; say which is meant with `dt_classes`"
        )


def _listing(values: Sequence[Label]) -> str:
    return ", ".join(str(value)[:40] for value in values[:8]) + ", ..." * (len(values) > 8)


def _with_targets(annotations: Annotations) -> list[int]:
    return np.flatnonzero(np.bincount(annotations.classes[~annotations.ignore])).tolist()


def _named(annotations: Annotations) -> dict[str, int]:
    """Each class by its name, but for the root without objects that an export puts at category 0."""
    has_root = (
        len(annotations.class_names) > 1 and annotations.category_ids[0] == 0 and 0 not in annotations.classes
    )
    return {
        class_key(name): index for index, name in enumerate(annotations.class_names) if index or not has_root
    }


def _people(annotations: Annotations) -> int | None:
    """The class of people: by its name, or else the only class, if that has just a number for a name."""
    known, used = _named(annotations), _with_targets(annotations)
    if len(known) == 1 and next(iter(known)).isdigit():
        return next(iter(known.values()))
    people = [known[name] for name in PERSON_NAMES if name in known]
    return min(people, key=lambda index: index not in used, default=None)


def scored_classes(annotations: Annotations, names: Sequence[str] | None, several: bool) -> list[int]:
    """The classes asked for. By default all if `several`, else the people, or the only one with targets."""
    known = _named(annotations)
    listing = ", ".join(annotations.class_names)
    if names:
        chosen = set()
        for name, key in zip(names, map(class_key, names), strict=True):
            index = known[key] if key in known else _people(annotations) if key in PERSON_NAMES else None
            if index is None:
                raise UserError(f"{annotations.source} has no class {name!r}; it has {listing}")
            chosen.add(index)
        if len(chosen) > 1 and not several:
            raise UserError("this protocol scores one class at a time")
        return sorted(chosen)
    if several or len(annotations.class_names) == 1:
        return list(range(len(annotations.class_names)))
    used = _with_targets(annotations)
    people = _people(annotations)
    if people is None and len(used) > 1:
        raise UserError(f"{annotations.source} has several classes ({listing}); choose one with `classes`")
    return used if len(used) == 1 and people is None else [people or 0]


def boxes_of_class(annotations: Annotations, index: int) -> Annotations:
    """The boxes of one class, and those of classes that mark nothing but ignore regions."""
    if len(annotations.class_names) == 1:
        return annotations
    has_objects = np.bincount(
        annotations.classes[~annotations.is_region], minlength=len(annotations.class_names)
    )
    return annotations.take((annotations.classes == index) | (has_objects == 0)[annotations.classes])
