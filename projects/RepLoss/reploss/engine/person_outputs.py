"""Lets a detector of one class start from the outputs for people in a detector of many."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from reploss.datasets.structures import PERSON_NAMES, class_key

COCO_CLASSES = 80  # Of which the first is people.


def keep_person_outputs(
    weights: dict[str, Tensor], own: Mapping[str, Tensor], class_names: Sequence[str] | None
) -> None:
    """Cuts the last layers in `weights` down to those of `own`. Without names, 80 classes are COCO's."""
    names = class_names or ["person", *[""] * (COCO_CLASSES - 1)]
    person = next((index for index, name in enumerate(names) if class_key(name) in PERSON_NAMES), None)
    if person is None:
        return
    classes = len(names)
    for name in weights.keys() & own.keys():
        if "cls_score" not in name and "bbox_pred" not in name:
            continue
        given, wanted = weights[name], len(own[name])
        if "roi_heads" not in name:  # RetinaNet has one score a class for each anchor.
            if "cls_score" in name and len(given) == classes * wanted:
                weights[name] = given[person::classes]
        elif "cls_score" in name and (len(given), wanted) == (classes + 1, 2):
            weights[name] = given[[person, classes]]
        elif "bbox_pred" in name and (len(given), wanted) == (4 * classes, 4):
            weights[name] = given[4 * person : 4 * person + 4]
