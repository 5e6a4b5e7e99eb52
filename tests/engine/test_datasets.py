import json
import shutil
import tarfile

import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.structures import Boxes, Instances
from PIL import Image

from reploss.datasets import read_coco_results
from reploss.engine import CrowdEvaluator, load_config, register_datasets
from reploss.engine.data.splits import read_split
from tests.engine.commands import DEMO, refusal, reploss, result, train, train_words

# A recipe's data and rules, on a network and images that a test can afford.
TINY = {
    "MODEL.WEIGHTS": "",
    "MODEL.RESNETS.DEPTH": 18,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
    "MODEL.RESNETS.NORM": "BN",
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 8,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 20,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 5,
    "INPUT.MIN_SIZE_TRAIN": (64,),
    "INPUT.MIN_SIZE_TEST": 64,
    "SOLVER.IMS_PER_BATCH": 2,
    "DATALOADER.NUM_WORKERS": 0,
}


def place(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.symlink_to(source)


def registered(config, name, *overrides):
    """Registers a split whose images are not at hand, with empty files in their place."""
    cfg = load_config(config, overrides)
    split = read_split(cfg, name)
    for file in split.annotations.file_names:
        (split.images / file).parent.mkdir(parents=True, exist_ok=True)
        (split.images / file).touch()
    register_datasets(cfg, (name,))
    return cfg


def score(cfg, name, boxes_of):
    """The evaluator's results for a model that returns `boxes_of(record)`: x, y, w, h, score and class."""
    evaluator = CrowdEvaluator(cfg, name)
    for record in DatasetCatalog.get(name):
        rows = torch.tensor(boxes_of(record), dtype=torch.float64).reshape(-1, 6)
        boxes = Boxes(torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4]], dim=1))
        size = record["height"], record["width"]
        found = Instances(size, pred_boxes=boxes, scores=rows[:, 4], pred_classes=rows[:, 5].long())
        evaluator.process([record], [{"instances": found}])
    return evaluator.evaluate()


def its_targets(record):
    return [[*row["bbox"], 1, row["category_id"]] for row in record["annotations"] if not row["ignore"]]


def count_targets(name):
    return sum(len(its_targets(record)) for record in DatasetCatalog.get(name))


@pytest.fixture
def root(tmp_path, use_data):
    use_data(tmp_path / "data")
    return tmp_path / "data"


@pytest.mark.parametrize("form", ["annotations/anno_val.mat", "val_gt.json"])
def test_the_evaluator_gives_the_official_citypersons_table(form, real_data, root):
    place(real_data / "citypersons" / form, root / "citypersons" / form)
    (root / "citypersons/leftImg8bit/val").mkdir(parents=True)
    cfg = registered(
        "CityPersons/reploss_R50.yaml", "citypersons_val", "DATASETS.TRAIN", ("citypersons_val",)
    )
    csp = read_coco_results(real_data / "citypersons/detections/csp.json")

    def boxes_of(record):
        rows = csp.image_ids == record["image_id"]
        return [[*box, value, 0] for box, value in zip(csp.boxes[rows], csp.scores[rows], strict=True)]

    expected = [
        11.018895,
        15.955644,
        40.578214,
        36.514138,
        7.270186,
        10.425554,
        49.310232,
        10.477038,
        10.569288,
    ]
    scores = score(cfg, "citypersons_val", boxes_of)
    assert [each["mr"] for each in scores.values()] == pytest.approx(expected, abs=1e-6)

    records = DatasetCatalog.get("citypersons_val")
    assert len(records) == 500 and sum(len(record["annotations"]) for record in records) == 5795
    assert count_targets("citypersons_val") == 1579


def test_the_citypersons_test_split_gives_a_submission_file_and_no_score(trained, tmp_path):
    options = {"DATASETS.TEST": ("citypersons_test",), "MODEL.WEIGHTS": trained / "model_final.pth"}
    train(tmp_path, options, ["--eval-only"], trained / "config.yaml")
    (file,) = tmp_path.glob("inference/*/citypersons_test/*")
    rows = json.loads(file.read_text())
    assert {(row["image_id"], row["category_id"]) for row in rows} == {(1, 1), (2, 1)}
    assert set(rows[0]) == {"image_id", "category_id", "bbox", "score"}


@pytest.mark.parametrize(("name", "targets"), [("caltech_test", 1014), ("caltech_new_test", 847)])
def test_caltechs_own_targets_are_all_found_at_both_ious(name, targets, real_data, root):
    with tarfile.open(real_data / "caltech/annotations.tar.xz") as archive:
        archive.extractall(root / "caltech", filter="data")
    place(real_data / "caltech/new_annotations_test.json", root / "caltech/new_annotations_test.json")
    (root / "caltech/images").mkdir()
    cfg = registered(
        "Caltech/reploss_R50.yaml", name, "DATASETS.TRAIN", (name,), "TEST.SUBSETS", ("reasonable",)
    )
    assert len(DatasetCatalog.get(name)) == 4024 and count_targets(name) == targets
    scores = score(cfg, name, its_targets)
    assert list(scores) == ["reasonable", "reasonable@0.75"] and scores["reasonable"]["mr"] < 0.5


def test_the_caltech_recipe_trains_on_every_third_frame_and_scores_every_thirtieth(root, tmp_path, capsys):
    folders = {0: "anno_train10x_alignedby_RotatedFilters", 6: "anno_test_1xnew"}
    frames = [(0, 2), (0, 5), (6, 29)]
    for number, frame in frames:
        text = root / f"caltech/{folders[number]}/set{number:02d}_V000_I{frame:05d}.txt"
        text.parent.mkdir(parents=True, exist_ok=True)
        text.write_text("% bbGt version=3\nperson 100 100 82 200 0 0 0 0 0 0 0\n")
    words = train_words(tmp_path / "run", TINY, config="Caltech/reploss_R50.yaml")
    assert "run `reploss prepare" in refusal(capsys, "train", *words)

    for number, frame in frames:
        image = root / f"caltech/images/set{number:02d}/V000/I{frame:05d}.jpg"
        image.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (640, 480), "grey").save(image)
    train(tmp_path / "run", TINY, config="Caltech/reploss_R50.yaml")
    assert count_targets("caltech_new_train10x") == 2
    scores = result(tmp_path / "run", "scores@0.75.json", "caltech_new_test")
    assert (scores["protocol"], scores["iou"], scores["images"]) == ("caltech_new", 0.75, 1)


@pytest.mark.parametrize(("classes", "count"), [((), 20), (("person",), 1)])
def test_the_voc_recipe_trains_and_scores_all_classes_or_a_few(classes, count, real_data, root, tmp_path):
    place(real_data / "voc/VOC2007", root / "VOCdevkit/VOC2007")
    options = {
        "DATASETS.TRAIN": ("voc_2007_trainval",),
        "DATASETS.CLASSES": classes,
        "MODEL.ROI_HEADS.NUM_CLASSES": count,
    }
    train(tmp_path, TINY | options, config="VOC/repgt_R101.yaml")
    crowd = result(tmp_path, dataset="voc_2007_test")["subsets"]["crowd"]
    assert len(crowd["classes"]) == count and crowd["targets"] > 45
    found = {row["category_id"] for row in result(tmp_path, "detections.json", "voc_2007_test")}
    assert found == ({15} if classes else set(range(1, 21)))
    perfect = score(load_config(tmp_path / "config.yaml"), "voc_2007_test", its_targets)
    assert perfect == {"all": {"ap": pytest.approx(100)}, "crowd": {"ap": pytest.approx(100)}}


def test_the_crowdhuman_recipe_trains_and_scores(real_data, root, tmp_path):
    record = json.loads((real_data / "crowdhuman/one_record.odgt").read_text())
    image = next((real_data / "crowdhuman/Images").iterdir())
    place(image, root / f"crowdhuman/Images/{record['ID']}.jpg")
    for split in ("train", "val"):
        place(real_data / "crowdhuman/one_record.odgt", root / f"crowdhuman/annotation_{split}.odgt")
    train(tmp_path, TINY, config="CrowdHuman/reploss_R50_FPN.yaml")
    scores = result(tmp_path, dataset="crowdhuman_val")["subsets"]["all"]
    assert scores["targets"] == count_targets("crowdhuman_train") > 0
    assert all(0 <= scores[metric] <= 100 for metric in ("ap", "mr", "ji"))


def custom(annotations, images):
    return {
        f"DATASETS.CUSTOM.{split}.{key}": str(path)
        for split in ("TRAIN", "VAL")
        for key, path in (("ANNOTATIONS", annotations), ("IMAGES", images))
    }


def test_a_users_own_data_needs_only_its_paths(real_data, tmp_path):
    paths = custom(real_data / "crowdhuman/ten_images_coco.json", real_data / "crowdhuman/Images")
    train(tmp_path, TINY | paths, config="Custom/reploss_R50_FPN.yaml")
    scores = result(tmp_path, dataset="custom_val")
    assert (
        scores["images"] == 10 and scores["subsets"]["all"]["targets"] == count_targets("custom_train") > 100
    )


def test_several_classes_keep_their_ids_and_their_order_is_checked(scenes, tmp_path, capsys):
    shutil.copy(next(scenes.glob("*/leftImg8bit/val/*/*.png")), tmp_path / "street.png")

    def write(names):
        content = {
            "images": [{"id": "street", "file_name": "street.png"}],
            "categories": [{"id": number, "name": name} for number, name in zip((3, 7), names, strict=True)],
            "annotations": [
                {"image_id": "street", "category_id": n, "bbox": [20 * n, 9, 40, 99]} for n in (3, 7, 7)
            ],
        }
        (tmp_path / "own.json").write_text(json.dumps(content))

    write(["car", "person"])
    options = custom(tmp_path / "own.json", tmp_path) | {
        "DATASETS.TRAIN": ("custom_train",),
        "DATASETS.TEST": ("custom_val",),
        "DATASETS.TRAIN_SUBSET": "",
        "MODEL.ROI_HEADS.NUM_CLASSES": 2,
    }
    train(tmp_path, options, config=DEMO)
    assert {row["category_id"] for row in result(tmp_path, "detections.json", "custom_val")} == {3, 7}
    assert result(tmp_path, dataset="custom_val")["subsets"]["all"]["targets"] == 2

    write(["person", "car"])
    words = train_words(tmp_path, options, ["--eval-only", "--resume"])
    assert "the checkpoint detects ['car', 'person']" in refusal(capsys, "train", *words)


OWN = {
    "DATASETS.TRAIN": ("custom_train",),
    "DATASETS.TEST": ("custom_val",),
    "DATASETS.TRAIN_SUBSET": "",
    "TEST.EVAL_PERIOD": 2,
}


def own(path, protocol=""):
    paths = {f"DATASETS.CUSTOM.{split}.ANNOTATIONS": path for split in ("TRAIN", "VAL")}
    return OWN | paths | {"DATASETS.CUSTOM.PROTOCOL": protocol}


def test_a_folder_of_mot_splits_needs_only_its_path(real_data, tmp_path, capsys):
    scenes = real_data / "mot/scenes"
    train(tmp_path, own(scenes) | {"INPUT.MIN_SIZE_TEST": 64, "MODEL.RPN.POST_NMS_TOPK_TEST": 5})
    scores = result(tmp_path, dataset="custom_val")
    assert (scores["protocol"], scores["images"], len(DatasetCatalog.get("custom_train"))) == (
        "generic",
        167,
        419,
    )
    capsys.readouterr()
    found = tmp_path / "inference/model_final/custom_val/detections.json"
    assert reploss("eval", "--gt", scenes, "--dt", found, "--json") == 0
    assert json.loads(capsys.readouterr().out)["subsets"] == scores["subsets"]


def write_yolo(folder, splits):
    for split, count in splits.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (200, 100), "grey").save(folder / f"images/{split}/{number}.jpg")
            (folder / f"labels/{split}/{number}.txt").write_text("0 0.5 0.5 0.1 0.6\n")
    places = "".join(f"{split}: images/{split}\n" for split in splits)
    (folder / "data.yaml").write_text(f"{places}names: [person]\n")
    return folder / "data.yaml"


def test_a_yolo_data_set_trains_on_one_split_and_scores_the_other(tmp_path):
    train(tmp_path, own(write_yolo(tmp_path / "yolo", {"train": 3, "val": 2})))
    records = DatasetCatalog.get("custom_train")
    assert len(records) == 3 and records[0]["annotations"][0]["bbox"] == pytest.approx([90, 20, 20, 60])
    assert result(tmp_path, dataset="custom_val")["images"] == 2 and (tmp_path / "model_best.pth").exists()


def test_one_split_never_stands_in_for_another(tmp_path, capsys):
    options = own(write_yolo(tmp_path / "yolo", {"val": 2}))
    assert "train" in refusal(capsys, "train", *train_words(tmp_path, options))


@pytest.mark.parametrize("used", [(1, 1), (0, 1)])
def test_classes_of_one_name_are_one_class(used, tmp_path):
    Image.new("RGB", (200, 100), "grey").save(tmp_path / "a.jpg")
    content = {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 0, "name": "people", "supercategory": "none"}, {"id": 1, "name": "people"}],
        "annotations": [
            {"image_id": 0, "category_id": each, "bbox": [50 * place, 9, 30, 70]}
            for place, each in enumerate(used)
        ],
    }
    (tmp_path / "export.json").write_text(json.dumps(content))
    train(tmp_path, own(tmp_path / "export.json", "crowdhuman"))
    assert (
        result(tmp_path, dataset="custom_val")["subsets"]["all"]["targets"]
        == count_targets("custom_train")
        == 2
    )
    assert (tmp_path / "model_best.pth").exists()


def test_a_validation_set_with_nothing_to_score_is_refused_before_training(tmp_path, capsys):
    assert "nothing to score" in refusal(
        capsys, "train", *train_words(tmp_path, {"TEST.SUBSETS": ("height=900:",)})
    )
