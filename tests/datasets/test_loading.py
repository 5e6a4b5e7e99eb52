import pytest

from reploss.datasets import read_annotations
from reploss.errors import UserError
from reploss.metrics import evaluate_files
from tests.datasets.samples import odgt, voc_xml, write
from tests.datasets.street import PEOPLE, centred, corners, is_perfect, lines, picture, results, scored, truth


def table(header, form):
    return header + "\n" + lines((f"f{image}.jpg", *form(box), score) for image, _, box, score in PEOPLE)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (results(), "coco"),
        (odgt(*results()), "coco"),
        ([{"path": f"f{at}.jpg", "conf": s, "xyxy": corners(box)} for at, _, box, s in PEOPLE], "coco"),
        (
            [
                {"ID": f"f{at}", "dtboxes": [{"box": b, "score": s} for i, _, b, s in PEOPLE if i == at]}
                for at in range(12)
            ],
            "crowdhuman",
        ),
        (table("file,xmin,ymin,xmax,ymax,confidence", corners), "text"),
        (table("image,x_center,y_center,width,height,conf", centred), "text"),
        (table("image_id,bbox,score", lambda box: [f'"{box}"']), "text"),
        (lines(((f"f{at}", s, x + 1, y + 1, x + w, y + h) for at, _, (x, y, w, h), s in PEOPLE), " "), "voc"),
    ],
)
def test_detections_are_recognised_by_their_content(tmp_path, content, name):
    for options in ({}, {"dt_format": name, "gt_format": "coco"}):
        evaluation = scored(tmp_path, truth(), content, iou=1, **options)
        assert is_perfect(evaluation) and evaluation.reading.dt_format == name


@pytest.mark.parametrize(
    "name", ["det_test_person.txt", "person.txt", "run-7-Person.txt", "out.txt", "det_train.txt"]
)
def test_vocs_columns_under_any_name_and_with_an_inverted_box(tmp_path, name):
    for at in range(12):
        objects = [("person", corners(box), 0) for image, _, box, _ in PEOPLE if image == at]
        write(tmp_path / f"gt/{at:06d}.xml", voc_xml(objects))
    rows = [(f"{at:06d}", score, *corners(box)) for at, _, box, score in PEOPLE]
    dt = write(tmp_path / name, lines([*rows, ("000002", 0.99, 150, 9, 180, 4)], " "))
    for classes in (None, ["person"]):
        assert evaluate_files(tmp_path / "gt", dt, classes=classes)[0].subsets["all"].ap == pytest.approx(96)


def test_a_classs_file_may_hold_any_scores(tmp_path):
    rows = [(f"f{at}", 100 * score - 70, *corners(box)) for at, _, box, score in PEOPLE]
    gt, dt = write(tmp_path / "gt.json", truth()), write(tmp_path / "person.txt", lines(rows))
    assert is_perfect(evaluate_files(gt, dt)[0])


def test_a_file_of_another_class_is_not_scored_as_people(tmp_path):
    dt = write(tmp_path / "det_test_car.txt", "f0 0.9 1 1 50 50\n")
    with pytest.raises(UserError, match=r"no comp4_det_test_person\.txt"):
        evaluate_files(write(tmp_path / "gt.json", truth()), dt)


@pytest.mark.parametrize(
    ("gt", "dt", "message"),
    [
        (results(), truth(), "are `gt` and `dt` swapped"),
        (table("file,x,y,w,h,score", list), truth(), "swapped"),
        (truth(), truth(), "dt: looks like COCO-style annotations, not detections$"),
        (results(), results(), "gt: looks like detections in COCO's JSON, not annotations$"),
        (truth(), "<html>Not found</html>", "dt: text that begins '<html>Not found.*`dt_format`"),
        ({"version": 5}, results(), "gt: text that begins"),
        (truth(), "[1, 2]", "dt: text that begins"),
        (truth(), b"\x80\x04pickle", "not UTF-8"),
    ],
    ids=range(8),
)
def test_an_error_says_what_the_file_looks_like(tmp_path, gt, dt, message):
    with pytest.raises(UserError, match=message):
        scored(tmp_path, gt, dt)


def test_a_header_is_not_overruled(tmp_path):
    with pytest.raises(UserError, match="says that it holds corners"):
        scored(tmp_path, truth(), table("file,x1,y1,x2,y2,score", corners), box_format="cxcywh")


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("{}/_annotations.coco.json", "{}"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}.json", "images"),
    ],
    ids=["roboflow", "cvat", "flat"],
)
def test_a_folder_of_coco_files_holds_splits(tmp_path, file, images):
    for split in ("train", "valid"):
        write(tmp_path / file.format(split), truth(f"{split}{{}}.png".format))
        picture(tmp_path / images.format(split) / f"{split}0.png")
    for asked, split in ((None, "valid"), ("val", "valid"), ("train", "train")):
        annotations = read_annotations(tmp_path, split=asked)
        assert (annotations.split, annotations.image_folder) == (split, tmp_path / images.format(split))


@pytest.mark.parametrize(
    ("path", "name", "protocol"),
    [
        ("citypersons/annotations/anno_val.mat", "citypersons", "citypersons"),
        ("citypersons/gtBboxCityPersons/val", "citypersons", "citypersons"),
        ("citypersons/val_gt.json", "citypersons", "citypersons"),
        ("caltech/new_annotations_test.json", "caltech_new", "caltech_new"),
        ("crowdhuman/converted_gt.odgt", "crowdhuman", "crowdhuman"),
        ("crowdhuman/ten_images_coco.json", "coco", "generic"),
        ("voc/VOC2007", "voc", "voc"),
        ("mot/scenes", "mot", "generic"),
    ],
)
def test_a_benchmarks_format_implies_its_protocol(real_data, path, name, protocol):
    annotations = read_annotations(real_data / path)
    assert (annotations.format, annotations.protocol) == (name, protocol)


def test_a_benchmarks_file_is_not_taken_for_a_split_of_its_folder(real_data):
    with pytest.raises(UserError, match="a folder of"):
        read_annotations(real_data / "caltech")
