"""Twelve images of two people and a car, for tests that a file is read as it was meant.

A perfect detector is surer of the cars than of the people, so that counting one as a person shows.
"""

import numpy as np
from PIL import Image

from reploss.metrics import evaluate_files
from tests.datasets.samples import write

SIZE = (640, 480)
_RANDOM = np.random.default_rng(0)
ROWS = [
    (image, name, [int(left + _RANDOM.integers(90)), int(_RANDOM.integers(60, 300)), *size], score)
    for image in range(12)
    for name, left, size, score in (
        ("person", 100, (48, 120), 0.8 - image / 100),
        ("person", 280, (48, 120), 0.6 - image / 100),
        ("car", 420, (120, 60), 0.95),
    )
]
"""Each object's image from 0, class, box and score."""
PEOPLE = [row for row in ROWS if row[1] == "person"]


def corners(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def centred(box):
    return [box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3]]


def shares(box):
    return (np.divide(box, SIZE * 2)).tolist()


def truth(name="f{}.jpg".format, image_id=lambda image: image + 1, categories=None, form=list):
    """COCO-style annotations of those classes that `categories`, names by id, has."""
    categories = categories or {1: "person"}
    number = {label: category for category, label in categories.items()}
    return {
        "images": [
            {"id": image_id(at), "file_name": name(at), "width": 640, "height": 480} for at in range(12)
        ],
        "categories": [{"id": category, "name": label} for category, label in categories.items()],
        "annotations": [
            {"image_id": image_id(image), "category_id": number[label], "bbox": form(box)}
            for image, label, box, _ in ROWS
            if label in number
        ],
    }


def results(image_id=lambda image: image + 1, rows=PEOPLE, form=list, more=lambda image, label: {}):
    return [
        {"image_id": image_id(image), "bbox": form(box), "score": score, **more(image, label)}
        for image, label, box, score in rows
    ]


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def picture(path, size=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size).save(path)


def scored(folder, gt, dt, **options):
    """The evaluation of two files with this content. They have no suffix to go by."""
    return evaluate_files(write(folder / "gt", gt), write(folder / "dt", dt), **options)[0]


def is_perfect(evaluation):
    result = evaluation.subsets["all"]
    return (result.targets, result.mr or 0, round(result.ap, 6), evaluation.reading.detections) == (
        24,
        0,
        100,
        24,
    )
