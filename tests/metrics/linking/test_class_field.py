"""A class under a name that does not give it away."""

import pytest

from reploss.errors import UserError
from tests.datasets.samples import odgt
from tests.datasets.street import PEOPLE, ROWS, corners, is_perfect, lines, results, scored, truth

NUMBERS = {"person": 4, "car": 7}


def crowdhuman_lines():
    boxes = [
        [{"box": b, "score": s, "cid": NUMBERS[c]} for i, c, b, s in ROWS if i == at] for at in range(12)
    ]
    return odgt(*({"ID": f"f{at}", "dtboxes": each} for at, each in enumerate(boxes)))


def mot_rows(track, more):
    return lines(
        [image + 1, track(row, label), box[0] + 1, box[1] + 1, *box[2:], score, *more(row, NUMBERS[label])]
        for row, (image, label, box, score) in enumerate(ROWS)
    )


@pytest.mark.parametrize(
    ("field", "dt"),
    [
        ("cid", results(rows=ROWS, more=lambda _, label: {"cid": NUMBERS[label]})),
        ("k", results(rows=ROWS, more=lambda _, label: {"category_id": 1, "k": str(NUMBERS[label])})),
        ("extra.k", results(rows=ROWS, more=lambda _, label: {"extra": {"k": NUMBERS[label]}})),
        ("cid", crowdhuman_lines()),
        ("column 7", "image,x,y,w,h,score,\n" + lines([i + 1, *b, s, NUMBERS[c]] for i, c, b, s in ROWS)),
        ("column 8", mot_rows(lambda row, _: row, lambda row, number: [number, row % 3])),
        ("column 10", mot_rows(lambda row, _: row, lambda _, number: [-1, -1, number])),
        ("column 2", mot_rows(lambda _, label: NUMBERS[label], lambda *_: [-1, -1, -1])),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_is_refused_until_its_value_is_named(tmp_path, field, dt):
    with pytest.raises(UserError, match=f"its {field} looks like a class, since boxes with 4 .*`dt_classes`"):
        scored(tmp_path, truth(), dt)
    assert is_perfect(scored(tmp_path, truth(), dt, dt_classes=["4"]))
    assert scored(tmp_path, truth(), dt, dt_classes=["4", "7"]).reading.detections == 36


@pytest.mark.parametrize(
    "more",
    [
        lambda image, _: {"camera": image % 2},
        lambda image, _: {"category_id": 1, "attributes": {"age_class": image % 3, "labels": ["a"]}},
        lambda _, label: {"track_id": NUMBERS[label]},
        lambda image, label: {"level": 2 if label == "car" else 3 + image % 2},
    ],
)
def test_other_fields_are_no_classes(tmp_path, more):
    assert scored(tmp_path, truth(), results(rows=ROWS, more=more)).reading.detections == 36


@pytest.mark.parametrize(
    "more",
    [
        lambda _, label: {"attributes": {"class": label}},
        lambda _, label: {"category": {"id": NUMBERS[label], "name": label}},
    ],
)
def test_a_class_inside_an_object(tmp_path, more):
    assert is_perfect(scored(tmp_path, truth(), results(rows=ROWS, more=more)))


def test_a_box_as_an_object(tmp_path):
    def named(*names):
        return results(rows=PEOPLE, form=lambda box: dict(zip(names, corners(box), strict=True)))

    assert is_perfect(scored(tmp_path, truth(), named("xmin", "ymin", "xmax", "ymax")))
    with pytest.raises(UserError, match="bbox has a, b, c, d, which is no box"):
        scored(tmp_path, truth(), named(*"abcd"))
