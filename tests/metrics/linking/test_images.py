import pytest

from reploss.errors import UserError
from tests.datasets.street import PEOPLE, is_perfect, lines, results, scored, truth


def rotated(image):
    return (image + 4) % 12 + 1


def two_cameras(image):
    return f"cam{image // 6}/I{image % 6}.jpg"


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("f{}.jpg".format, "f{}".format),
        ("f{}.jpg".format, "F{}.PNG".format),
        ("f{}.jpg".format, "/data/val/f{}.jpg".format),
        ("images/f{}.jpg".format, "C:\\Users\\é\\val\\f{}.jpg".format),
        ("images\\f{}.jpg".format, "./images/f{}.jpg".format),
        ("f{}_jpg.rf.0a.jpg".format, "f{}_jpg.rf.0a".format),
        (lambda image: f"{image + 100:06d}.jpg", lambda image: image + 100),
        (lambda image: f"{image + 1:02d}.jpg", lambda image: f"{image + 1:02d}"),
        (lambda image: f"{image + 1}.jpg", lambda image: image + 1),
        (lambda image: f"{image + 1}.jpg", rotated),
        ("{:06d}.jpg".format, lambda image: f"{rotated(image):06d}"),
        (two_cameras, lambda image: two_cameras(image)[:-4]),
        (two_cameras, lambda image: f"/data/{two_cameras(image)}"),
        (lambda image: two_cameras(image).removeprefix("cam0/"),) * 2,
        (
            lambda image: two_cameras(image).removeprefix("cam0/"),
            lambda image: "./" + two_cameras(image).removeprefix("cam0/"),
        ),
        (
            lambda image: two_cameras(image).removeprefix("cam0/"),
            lambda image: "/d/" + two_cameras(image).removeprefix("cam0/"),
        ),
        (lambda image: f"{image // 2}.{('jpg', 'png')[image % 2]}",) * 2,
    ],
)
def test_one_rule_ties_every_row_to_its_image(tmp_path, name, key):
    gt = truth(name, rotated)
    assert is_perfect(scored(tmp_path, gt, results(key)))
    assert is_perfect(
        scored(tmp_path, gt, lines((key(image), *box, score) for image, _, box, score in PEOPLE))
    )


@pytest.mark.parametrize("field", ["file_name", "filename", "img_path", "image"])
def test_a_file_name_counts_for_more_than_an_id(tmp_path, field):
    found = results(more=lambda image, _: {field: f"f{image}.jpg"})
    evaluation = scored(tmp_path, truth(image_id=rotated), found)
    assert is_perfect(evaluation) and evaluation.reading.images_by == "file name"


def test_names_of_other_images_are_refused_though_the_ids_fit(tmp_path):
    found = results(more=lambda image, _: {"file_name": f"other{image}.jpg"})
    with pytest.raises(UserError, match=r"'other0.jpg' is not in .*`image_key=\"id\"`"):
        scored(tmp_path, truth(), found)
    assert is_perfect(scored(tmp_path, truth(), found, image_key="id"))


def test_ids_tell_namesakes_apart_unless_they_are_the_stems(tmp_path):
    def bare(image, _):
        return {"file_name": f"{image % 6 + 1}.jpg"}

    gt = truth(lambda image: f"cam{image // 6}/{image % 6 + 1}.jpg")
    assert is_perfect(scored(tmp_path, gt, results(more=bare)))
    with pytest.raises(UserError, match="does not single out an image"):
        scored(tmp_path, gt, results(lambda image: image % 6 + 1, more=bare))


def test_two_readings_that_the_boxes_cannot_part_are_refused(tmp_path):
    gt = truth(lambda image: f"{image + 1}.jpg", rotated, form=lambda _: [10, 10, 40, 100])
    found = results(form=lambda _: [10, 10, 40, 100])
    with pytest.raises(UserError, match=r"fits both ways.*`image_key=\"file\"`"):
        scored(tmp_path, gt, found)
    assert all(is_perfect(scored(tmp_path, gt, found, image_key=key)) for key in ("id", "file"))


@pytest.mark.parametrize(
    ("gt", "key", "message"),
    [
        (truth(), lambda image: image + 1 if image else "f0.jpg", "'f0.jpg' is not in"),
        (truth("cam0/I{}.jpg".format), two_cameras, "does not single out"),
        (truth("val/{}.jpg".format), lambda image: f"train/{11 - image}.jpg", "few boxes match"),
    ],
)
def test_rows_that_need_two_rules_or_are_of_other_images_are_refused(tmp_path, gt, key, message):
    with pytest.raises(UserError, match=message):
        scored(tmp_path, gt, results(key))


def test_ids_off_by_one_are_refused_even_if_all_exist(tmp_path):
    with pytest.raises(UserError, match="off by one"):
        scored(tmp_path, truth(), results(lambda image: image + 2, PEOPLE[:-2]))


def test_bare_names_are_not_all_taken_for_the_top_folders(tmp_path):
    gt = truth(lambda image: two_cameras(image).removeprefix("cam0/"))
    with pytest.raises(UserError, match="does not single out an image"):
        scored(tmp_path, gt, results(lambda image: f"I{image % 6}.jpg"))
