"""Seeded damage to any file of a pair gives scores or a `UserError`, and never anything else."""

import random
import re

import pytest

from reploss.errors import UserError
from reploss.metrics import evaluate_files, format_table
from tests.datasets import test_cvat, test_mot, test_yolo
from tests.datasets.samples import odgt, write
from tests.datasets.street import ROWS, corners, lines, results, truth
from tests.datasets.test_damaged_files import damaged

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROUNDS = 60
WORDS = b'0 -1 1.5 1e30 1e999 99999999999999999999999 nan null true [] {} "" "x" x \xe2\x80\xa8 [1,2]'.split()


def pair(name, folder):
    def files(gt, dt):
        return write(folder / "gt", gt), write(folder / "dt", dt)

    labelled = results(
        rows=ROWS, more=lambda at, label: {"label": label, "file_name": f"f{at}.jpg", "tag": 1}
    )
    if name == "mot":
        return test_mot.sequence(folder / "gt"), write(folder / "dt.txt", test_mot.found())
    if name == "yolo":
        return test_yolo.data_set(folder), test_yolo.predictions(folder / "run")
    table = [(at + 1, *corners(box), score, 1 + (label == "car")) for at, label, box, score in ROWS]
    records = [
        {"ID": at + 1, "width": 9, "dtboxes": [{"box": b, "score": s, "tag": 1}]} for at, _, b, s in ROWS[::3]
    ]
    data_set = truth() | {"annotations": results(more=lambda *_: {"category_id": 1})}
    return {
        "coco": lambda: files(truth(), labelled),
        "data set": lambda: files(data_set, data_set),
        "text": lambda: files(truth(), "image,x1,y1,x2,y2,score,class\n" + lines(table)),
        "lines": lambda: files(truth(), odgt(*records)),
        "cvat": lambda: files(test_cvat.EXPORT, test_cvat.FOUND),
    }[name]()


def with_wrong_word(data, rng):
    word = rng.choice(list(re.finditer(rb'"[^"\n]*"|[-\w./]+', data)))
    return (
        data.replace(word[0], rng.choice(WORDS))
        if rng.random() < 0.3
        else data[: word.start()] + rng.choice(WORDS) + data[word.end() :]
    )


@pytest.mark.parametrize("name", ["coco", "data set", "text", "lines", "cvat", "mot", "yolo"])
def test_damage_never_raises_anything_else(tmp_path, name):
    rng, paths, refused = random.Random(0), pair(name, tmp_path), 0
    evaluate_files(*paths)
    files = sorted(
        file
        for file in tmp_path.rglob("*")
        if file.is_file() and file.suffix != ".png" and not file.stem.strip("0").isdigit()
    )
    for _ in range(ROUNDS):
        file = rng.choice(files)
        whole = file.read_bytes()
        file.write_bytes(rng.choice([damaged, with_wrong_word, with_wrong_word])(whole, rng))
        try:
            format_table(evaluate_files(*paths, subsets=["all"])[0])
        except UserError:
            refused += 1
        file.write_bytes(whole)
    assert ROUNDS / 3 < refused < ROUNDS
