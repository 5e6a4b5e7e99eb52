"""The Detectron2 side as a library: a user's data, head and trainer."""

import json

import pytest
import torch
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator

from reploss.datasets import read_citypersons
from reploss.engine import Trainer, load_config, register_datasets, score_checkpoint, train_detector
from reploss.errors import UserError
from reploss.inference import Predictor
from tests.conftest import ROOT
from tests.engine.commands import DEMO, SHORT, finish, refusal, reploss, result, start_python, train_words
from tests.engine.test_training import checkpoint, logged
from tests.modeling.builders import as_words


@pytest.fixture
def coco(many_scenes, tmp_path):
    """The validation scenes as a COCO export with masks, and its images' folder."""
    truth = read_citypersons(many_scenes / "citypersons/gtBboxCityPersons/val")
    images = [
        {"id": 7 * index, "file_name": name, "width": width, "height": height}
        for index, (name, (width, height)) in enumerate(
            zip(truth.file_names, truth.image_sizes.tolist(), strict=True)
        )
    ]
    rows = zip(truth.image_index.tolist(), truth.boxes.tolist(), truth.ignore.tolist(), strict=True)
    annotations = [
        {"id": number, "image_id": 7 * image, "category_id": 5, "bbox": [x, y, w, h], "iscrowd": int(ignore)}
        | {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]}
        for number, (image, (x, y, w, h), ignore) in enumerate(rows)
    ]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 5, "name": "person"}]}
    (tmp_path / "coco.json").write_text(json.dumps(content))
    return str(tmp_path / "coco.json"), str(many_scenes / "citypersons/leftImg8bit/val")


@pytest.fixture
def own_data(coco):
    register_coco_instances("own_val", {}, *coco)
    yield {"DATASETS.TRAIN": ("own_val",), "DATASETS.TEST": ("own_val",), "DATASETS.TRAIN_SUBSET": ""}
    DatasetCatalog.remove("own_val")
    MetadataCatalog.remove("own_val")


def config(folder, options):
    return load_config(DEMO, as_words(SHORT | {"OUTPUT_DIR": str(folder)} | options))


def test_the_recipe_for_ones_own_detectron2_code_trains_and_scores(coco, trained, tmp_path):
    options = SHORT | {
        "OUTPUT_DIR": tmp_path,
        "MODEL.WEIGHTS": trained / "model_final.pth",
        "MODEL.DROPOUT": 0.2,
    }
    finish(start_python(ROOT / "docs/examples/own_detectron2.py", *coco, *as_words(options)))
    assert logged(tmp_path)[0]["loss_rep_box"] > 0
    assert json.loads((tmp_path / "scores.json").read_text())["subsets"]["all"]["ap"] > 30


def test_a_data_set_that_a_user_registered_scores_as_its_file_does(coco, own_data, trained, tmp_path, capsys):
    score_checkpoint(config(tmp_path, own_data), trained / "model_final.pth")
    (scores,) = tmp_path.glob("inference/*/own_val/scores.json")
    scores, detections = json.loads(scores.read_text()), scores.with_name("detections.json")
    capsys.readouterr()
    assert (
        reploss("eval", "--protocol", scores["protocol"], "--gt", coco[0], "--dt", detections, "--json") == 0
    )
    assert json.loads(capsys.readouterr().out)["subsets"] == scores["subsets"]
    assert scores["subsets"]["all"]["ap"] > 30


@pytest.mark.parametrize("head", ["RepLossROIHeads", "RepLossCascadeROIHeads"])
def test_mask_rcnn_trains_with_reploss_and_gives_masks(head, coco, own_data, tmp_path):
    options = {
        "MODEL.MASK_ON": True,
        "MODEL.ROI_MASK_HEAD.CONV_DIM": 8,
        "MODEL.ROI_HEADS.NAME": head,
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
        "MODEL.RPN.POST_NMS_TOPK_TEST": 5,
        "TEST.EVAL_PERIOD": 2,
    }
    train_detector(config(tmp_path, own_data | options))
    losses = logged(tmp_path)[0]
    assert losses["loss_mask"] > 0 and losses.get("loss_rep_box", losses.get("loss_rep_box_stage0")) > 0
    assert checkpoint(tmp_path, "model_best.pth")["category_ids"] == [5]
    model = Predictor(tmp_path / "model_final.pth").model
    with torch.no_grad():
        found = model([{"image": torch.zeros(3, 64, 96), "height": 128, "width": 192}])[0]["instances"]
    assert len(found) and found.pred_masks.shape == (len(found), 128, 192)


def test_masks_on_data_without_them_are_refused(tmp_path, capsys):
    line = refusal(capsys, "train", *train_words(tmp_path, {"MODEL.MASK_ON": True}))
    assert "needs a segmentation for each target" in line


def test_a_subclass_replaces_the_loader_and_the_evaluator(tmp_path):
    class Counter(DatasetEvaluator):
        images = 0

        def process(self, inputs, outputs):
            self.images += len(outputs)

        def evaluate(self):
            return {"bbox": {"AP": self.images}}

    batches = []

    class OwnTrainer(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return (batches.append(batch) or batch for batch in super().build_train_loader(cfg))

        @classmethod
        def build_evaluator(cls, cfg, dataset_name, folder):
            return Counter()

    cfg = config(tmp_path, {"TEST.EVAL_PERIOD": 1})
    cfg.freeze()
    assert train_detector(cfg, trainer=OwnTrainer) == {"citypersons_val": {"bbox": {"AP": 5}}}
    assert len(batches) == 2 and checkpoint(tmp_path, "model_best.pth")["validation_error"] == 95


def test_detectron2s_own_mapper_reads_our_records():
    cfg = config("unused", {"INPUT.RANDOM_FLIP": "none"})
    register_datasets(cfg)
    record = DatasetCatalog.get("citypersons_train")[0]
    people = [each for each in record["annotations"] if not each["iscrowd"]]
    assert len(DatasetMapper(cfg, True)(record)["instances"]) == len(people) > 0


def test_the_configs_root_comes_before_the_environments(scenes, tmp_path, use_data):
    use_data(tmp_path / "nowhere")
    train_detector(config(tmp_path, {"DATASETS.ROOT": str(scenes)}))
    assert result(tmp_path)["images"] == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"MODEL.ROI_HEADS.NUM_CLASSES": 2}, "NUM_CLASSES is 2; set it to 1$"),
        ({"DATASETS.TRAIN_SUBSET": "height=50:"}, "TRAIN_SUBSET does nothing on own_val"),
        ({"DATASETS.CLASSES": ("person",)}, "CLASSES does nothing on own_val"),
    ],
)
def test_options_that_do_not_fit_a_users_data_set_are_refused(options, message, own_data):
    with pytest.raises(UserError, match=message):
        register_datasets(config("unused", own_data | options))


def test_a_users_data_set_keeps_one_of_our_names():
    records = [{"annotations": [{"category_id": 1}]}]
    DatasetCatalog.register("inria_train", lambda: records)
    try:
        with pytest.raises(UserError, match="category_id of 1, but they count from 0"):
            register_datasets(config("unused", {}), ("inria_train",))
        assert DatasetCatalog.get("inria_train") is records
    finally:
        DatasetCatalog.remove("inria_train")


def test_the_manuals_subclass_scores_our_data_by_cocos_rules_in_a_folder_of_its_own(tmp_path):
    class OwnTrainer(Trainer):
        @classmethod
        def build_evaluator(cls, cfg, dataset_name, folder):
            return COCOEvaluator(dataset_name, output_dir=str(folder))

    cfg = config(tmp_path, {})
    assert train_detector(cfg, trainer=OwnTrainer)["citypersons_val"]["bbox"]["AP"] >= 0
    score_checkpoint(cfg, tmp_path / "model_final.pth")
    assert len(list(tmp_path.glob("inference/*/citypersons_val"))) == 2


def test_scores_that_are_nan_flat_or_words_neither_crash_nor_freeze_the_best(tmp_path, monkeypatch):
    scores = iter([{"bbox": {"AP": float("nan")}}, {"count": 3.0, "note": "none"}, {"AP": 30.0}])
    monkeypatch.setattr(Trainer, "_score_on", lambda *_: next(scores))
    train_detector(config(tmp_path, {"TEST.EVAL_PERIOD": 1, "SOLVER.MAX_ITER": 3}))
    assert checkpoint(tmp_path, "model_best.pth")["validation_error"] == 70
