import numpy as np
import pytest
import torch

from reploss.datasets import NoSuchSplitError, read_annotations, read_detections
from reploss.errors import UserError
from reploss.metrics import evaluate_files
from tests.datasets.samples import write
from tests.datasets.street import ROWS, centred, corners, is_perfect, lines, picture, shares, truth

NAMES = ["car", "person"]


def labels(folder, tail=lambda score: (), form=lambda box: shares(centred(box)), names=NAMES):
    for at in range(12):
        rows = [
            (names.index(name), *form(box), *tail(score)) for image, name, box, score in ROWS if image == at
        ]
        write(folder / f"{at}.txt", lines(rows, " "))
    return folder


def predictions(folder, **options):
    return labels(folder, lambda score: (score,), **options)


def data_set(root, images="images/val", **options):
    for at in range(13):  # The last has no labels.
        picture(root / images / f"{at}.png")
    labels(root / images.replace("images", "labels"), **options)
    return write(root / "data.yaml", f"train: gone\nval: {images}\nnames: {NAMES}\n")


@pytest.mark.parametrize(
    ("images", "text"),
    [
        (
            "images/val",
            "path: /content/gone\nval: images/val\nnames:\n  1: person\n  0: car\ndownload: rm -r .",
        ),
        ("valid/images", "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['car', 'person']"),
        ("images/val", "\ufeffval: [images\\val]\r\nnames: [car, Person]\r\n"),
        ("images/train", "names:\n  0: car\n  1: person\npath: .\ntrain: train.txt\n"),
    ],
    ids=["ultralytics", "roboflow", "windows", "cvat"],
)
def test_data_sets_as_they_are_exported(tmp_path, images, text):
    write(data_set(tmp_path / "set", images), text)
    write(tmp_path / "set/train.txt", "".join(f"data/images/train/{at}.png\n" for at in range(13)))
    for gt in ("set/data.yaml", "set"):
        (evaluation,) = evaluate_files(tmp_path / gt, predictions(tmp_path / "run/labels").parent, iou=0.99)
        assert is_perfect(evaluation) and evaluation.images == 13
    assert read_annotations(tmp_path / "set").image_folder == tmp_path / "set" / images


@pytest.mark.parametrize("gt", ["labels/val", "images/val", "."])
def test_folders_without_a_data_yaml(tmp_path, gt):
    data_set(tmp_path / "set").unlink()
    write(tmp_path / "set/classes.txt", "car\nperson\n")
    assert is_perfect(evaluate_files(tmp_path / "set" / gt, predictions(tmp_path / "run"))[0])


def test_polygons_become_boxes_and_each_image_has_its_own_size(tmp_path):
    file = data_set(tmp_path, form=lambda box: np.array(shares(corners(box)))[[0, 1, 2, 1, 2, 3]])
    picture(tmp_path / "images/val/0.png", (320, 960))
    np.testing.assert_allclose(read_annotations(file).boxes[0], np.multiply(ROWS[0][2], (0.5, 2, 0.5, 2)))
    with pytest.raises(NoSuchSplitError, match="choose from val"):
        read_annotations(file, split="train")


def test_what_ultralytics_writes(tmp_path):
    from ultralytics.engine.results import Results
    from ultralytics.models.yolo.detect import DetectionValidator

    file, validator = data_set(tmp_path), DetectionValidator(save_dir=tmp_path / "val")
    validator.jdict, validator.class_map = [], [1, 2]
    for at in range(12):
        rows = torch.tensor(
            [[*corners(box), score, NAMES.index(name)] for i, name, box, score in ROWS if i == at]
        )
        result = Results(np.zeros((480, 640, 3), np.uint8), f"{at}.png", dict(enumerate(NAMES)), boxes=rows)
        result.save_txt(tmp_path / f"run/labels/{at}.txt", save_conf=True)
        result.save_txt(tmp_path / f"unscored/labels/{at}.txt")
        found = {"bboxes": rows[:, :4], "conf": rows[:, 4], "cls": rows[:, 5]}
        validator.pred_to_json(found, {"im_file": f"/x/{at}.png"})
    listed = write(tmp_path / "predictions.json", validator.jdict)
    exported = write(
        tmp_path / "gt.json", truth("{}.png".format, categories={0: "all", 1: "car", 2: "person"})
    )
    for gt in (file, exported):
        assert all(map(is_perfect, evaluate_files(gt, tmp_path / "run", listed)))
    with pytest.raises(UserError, match="save_conf=True"):
        evaluate_files(file, tmp_path / "unscored")


def test_a_model_with_other_classes_is_refused_until_they_are_named(tmp_path):
    file, run = data_set(tmp_path), predictions(tmp_path / "run", names=["person", "car"])
    with pytest.raises(UserError, match="far better by its class 0 than by 1"):
        evaluate_files(file, run)
    assert is_perfect(evaluate_files(file, run, dt_classes=["0"])[0])


def test_predictions_are_read_without_truth(tmp_path):
    found = read_detections(predictions(tmp_path))
    assert found.origin.in_shares and found.image_ids[0] == "0"
    np.testing.assert_allclose(found.boxes[0], shares(ROWS[0][2]))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("labels/val/3.txt", "\n0 0.5 0.5 0.1", r"3\.txt: line 2: expected class"),
        ("labels/val/3.txt", "2 0.5 0.5 0.1 0.1", "the class 2 is not among the 2"),
        ("labels/val/3.txt", "0 320 240 40 100", "not in shares"),
        ("run/3.txt", "0 0.5 0.5 0.1 nan 1", "line 1: .*not finite"),
        ("run/99.txt", "0 0.5 0.5 0.1 0.1 1", "'99' is not in"),
        ("data.yaml", "val: gone\nnames: [a]", "the images of val, gone, are not in"),
        ("data.yaml", "val: [\nnames: [a]", r"data\.yaml: .*line 2"),
        ("data.yaml", "val: images/val\nnames: !!python/object/apply:os.getcwd []", "constructor"),
    ],
)
def test_bad_files_are_refused(tmp_path, file, text, message):
    gt, dt = data_set(tmp_path), predictions(tmp_path / "run")
    write(tmp_path / file, text)
    with pytest.raises(UserError, match=message):
        evaluate_files(gt, dt)


def test_a_folder_of_poses_takes_its_shape_from_the_data_yaml(tmp_path):
    yaml = data_set(tmp_path / "set", tail=lambda _: (0.5, 0.5) * 17)
    write(yaml, yaml.read_text() + "kpt_shape: [17, 2]\n")
    assert is_perfect(evaluate_files(tmp_path / "set/labels/val", predictions(tmp_path / "run"))[0])


def test_track_ids_are_no_confidences(tmp_path):
    with pytest.raises(UserError, match="a track's id, not a confidence"):
        read_detections(labels(tmp_path, lambda score: (round(10 * score),)))


def test_labels_as_corners_are_refused(tmp_path):
    with pytest.raises(UserError, match="look like corners, not centre"):
        read_annotations(data_set(tmp_path, form=lambda box: shares(corners(box))))
