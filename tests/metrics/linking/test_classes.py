import pytest

from reploss.datasets import read_annotations
from reploss.errors import UserError
from tests.datasets.samples import odgt, write
from tests.datasets.street import PEOPLE, ROWS, is_perfect, lines, results, scored, truth


def labelled(field, person, car, rows=ROWS):
    return results(rows=rows, more=lambda _, label: {field: person if label == "person" else car})


@pytest.mark.parametrize(
    "field",
    ["class_name", "label", "category", "Class", "name", "type", "cls", "pred_label", "objet détecté"],
)
@pytest.mark.parametrize(("person", "car"), [("person", "car"), ("Pedestrian", "traffic light")])
def test_a_class_by_name_is_found_under_any_field(tmp_path, field, person, car):
    rows = labelled(field, person, car)
    table = [("image_id", "x", "y", "w", "h", "score", field)]
    table += [(row["image_id"], *row["bbox"], row["score"], row[field]) for row in rows]
    for content in (rows, lines(table), odgt(*rows)):
        evaluation = scored(tmp_path, truth(), content)
        assert is_perfect(evaluation) and evaluation.reading.left_out == {"of other classes": 12}


@pytest.mark.parametrize("field", ["category_id", "class", "label", "cls_id", "type", "tag"])
@pytest.mark.parametrize(
    ("categories", "person", "car"),
    [
        ({1: "person"}, 1, 3),
        ({1: "person"}, 0, 2),
        ({1: "person"}, 0, 1),
        ({1: "person"}, "1", "3"),
        ({0: "person", 1: "car"}, 0, 1),
        ({0: "person", 1: "car"}, 1, 2),
        ({1: "car", 2: "person"}, 1, 0),
        ({0: "objects", 1: "person", 2: "car"}, 0, 1),
        ({0: "objects", 1: "person", 2: "car"}, 1, 2),
        ({0: "person", 1: "Person"}, 1, 3),
        ({0: "person", 1: "person", 2: "car"}, 0, 1),
    ],
)
def test_numbers_are_counted_as_the_file_shows(tmp_path, field, categories, person, car):
    gt = truth(categories={key: name.lower() for key, name in categories.items()})
    evaluation = scored(tmp_path, gt, labelled(field, person, car))
    assert is_perfect(evaluation) and evaluation.reading.dt_classes == (int(person),)


@pytest.mark.parametrize(
    ("categories", "person", "car", "message"),
    [
        ({1: "car", 2: "person"}, 1, 2, "far better by its class 1 than by 2"),
        ({1: "person"}, 15, 1, "far better by its class 15 than by 1"),
        ({1: "person"}, 15, 7, "no category id that is scored"),
        ({1: "person"}, "Fußgänger", "Auto", "no class that is scored"),
    ],
)
def test_classes_that_cannot_be_placed_are_refused_until_they_are_named(
    tmp_path, categories, person, car, message
):
    gt, found = truth(categories=categories), labelled("category_id", person, car)
    with pytest.raises(UserError, match=f"{message}.*`dt_classes`"):
        scored(tmp_path, gt, found)
    assert is_perfect(scored(tmp_path, gt, found, dt_classes=[person]))


def test_a_name_counts_for_more_than_a_number(tmp_path):
    found = results(rows=ROWS, more=lambda _, label: {"class": int(label == "car"), "name": label})
    assert is_perfect(scored(tmp_path, truth(), found))


@pytest.mark.parametrize("late", [{"label": "car"}, {"category": {"id": 3}}])
def test_a_class_that_only_one_row_has_is_not_dropped(tmp_path, late):
    found = results()
    found[-1] |= late
    with pytest.raises(UserError, match=r"detection 1: .*(label|category)"):
        scored(tmp_path, truth(), found)


@pytest.mark.parametrize("field", ["tag", "label"])
def test_crowdhumans_lines_keep_their_classes(tmp_path, field):
    records = [
        {
            "ID": f"f{at}",
            "dtboxes": [{"box": b, "score": s, field: name} for image, name, b, s in ROWS if image == at],
        }
        for at in range(12)
    ]
    assert is_perfect(scored(tmp_path, truth(), odgt(*records)))


def test_a_data_set_of_predictions_goes_by_its_own_names(tmp_path):
    found = truth(image_id=lambda image: 12 - image, categories={1: "car", 2: "person"})
    for entry, (_, _, _, score) in zip(found["annotations"], ROWS, strict=True):
        entry |= {"score": score, "id": 7, "segmentation": [], "iscrowd": 0}
    evaluation = scored(tmp_path, truth(), found)
    assert is_perfect(evaluation) and evaluation.reading.passed_over == ("id", "segmentation", "iscrowd")


def test_classes_of_one_name_are_one_class(tmp_path):
    gt = truth(categories={0: "Person ", 1: "person", 5: "person"})
    gt["annotations"][0]["category_id"] = 1
    annotations = read_annotations(write(tmp_path / "gt.json", gt))
    assert (annotations.class_names, annotations.category_ids) == (("person",), (5,))
    found = results(more=lambda image, _: {"category_id": (1, 5)[image % 2]})
    assert is_perfect(scored(tmp_path, gt, found))


def test_a_detector_that_hits_nothing_is_still_scored(tmp_path):
    for number in (0, 1):
        found = results(rows=PEOPLE, form=lambda _: [5, 5, 20, 50], more=lambda *_, n=number: {"label": n})
        assert scored(tmp_path, truth(), found).subsets["all"].mr == 100


def test_a_file_may_use_both_a_root_and_its_namesake(tmp_path):
    found = results(more=lambda image, _: {"category_id": image % 2})
    assert is_perfect(scored(tmp_path, truth(categories={0: "person", 1: "person"}), found))


def test_of_two_class_fields_the_one_that_varies_counts(tmp_path):
    found = results(rows=ROWS, more=lambda _, label: {"category_id": 1, "label": 2 * (label == "car")})
    assert is_perfect(scored(tmp_path, truth(), found))


def test_track_numbers_are_not_taken_for_classes(tmp_path):
    with pytest.raises(UserError, match="others that match"):
        scored(tmp_path, truth(), results(more=lambda image, _: {"label": image + 1}))


@pytest.mark.parametrize("child", ["pedestrian", "0", "Ｐerson."])  # noqa: RUF001
@pytest.mark.parametrize("classes", [None, ["people"]])
def test_a_root_that_is_named_for_people_is_not_their_class(tmp_path, child, classes):
    gt = truth() | {"categories": [{"id": 0, "name": "people"}, {"id": 1, "name": child}]}
    assert is_perfect(scored(tmp_path, gt, labelled("name", "person", "car"), classes=classes))


def test_a_column_of_words_is_the_class_without_a_header(tmp_path):
    for rows in (
        [(at + 1, *box, s, name) for at, name, box, s in ROWS],
        [(f"f{at}", name, *box, s) for at, name, box, s in ROWS],
    ):
        assert is_perfect(scored(tmp_path, truth(), lines(rows, " ")))


def test_names_that_only_repeat_the_numbers_say_nothing(tmp_path):
    def both(_, label):
        return {"label": f"LABEL_{int(label == 'car')}", "class_id": int(label == "car")}

    assert is_perfect(scored(tmp_path, truth(), results(rows=ROWS, more=both)))


@pytest.mark.parametrize(
    ("key", "person", "car"), [("category_id", 1, 2), ("category_id", 1, 3), ("label", "person", "auto")]
)
def test_several_classes_that_a_model_labels_in_its_own_way(tmp_path, key, person, car):
    gt = truth(categories={1: "car", 2: "person"})
    dt = results(rows=ROWS, more=lambda _, label: {key: person if label == "person" else car})
    with pytest.raises(
        UserError, match=r"matches (the annotations of|far better with its classes) .*`dt_classes`"
    ):
        scored(tmp_path, gt, dt, protocol="voc")
    evaluation = scored(tmp_path, gt, dt, protocol="voc", dt_classes=[car, person])
    assert evaluation.subsets["all"].ap == pytest.approx(100)


def test_a_model_that_found_only_other_classes_misses_everyone(tmp_path):
    dt = results(rows=[row for row in ROWS if row[1] == "car"], more=lambda *_: {"category_id": 2})
    evaluation = scored(tmp_path, truth(categories={1: "person", 2: "car"}), dt)
    assert (evaluation.subsets["all"].mr, evaluation.reading.left_out) == (100, {"of other classes": 12})
