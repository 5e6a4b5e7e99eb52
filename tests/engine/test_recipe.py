"""`reploss train --data`."""

import json
import time

import numpy as np
import pytest
import torch
import yaml
from detectron2.data import DatasetCatalog
from PIL import Image
from torch.testing import assert_close

from reploss.engine import CrowdMapper, build_detector, build_optimizer, load_config, register_datasets
from reploss.engine.recipe import schedule
from reploss.engine.recipe.fitting import fit_config
from reploss.engine.recipe.run import MODELS, best_threshold
from reploss.errors import UserError
from reploss.metrics import Curve
from tests.engine.commands import refusal, reploss
from tests.engine.test_datasets import write_yolo
from tests.engine.test_training import checkpoint

SMALL = ["MODEL.WEIGHTS", "", "MODEL.RESNETS.DEPTH", "18", "MODEL.RESNETS.RES2_OUT_CHANNELS", "64"]


def write_coco(folder, boxes, count=10, size=(400, 300), names=("car", "person")):
    folder.mkdir(exist_ok=True)
    images, annotations = [], []
    for number in range(count):
        Image.new("RGB", size, "grey").save(folder / f"frame{number + 1}.jpg")
        images.append({"id": number, "file_name": f"frame{number + 1}.jpg"})
        annotations += [{"image_id": number, "category_id": len(names), "bbox": box} for box in boxes]
        annotations.append({"image_id": number, "category_id": 1, "bbox": [0, 0, 200, 20]})
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    content = {"images": images[::-1], "annotations": annotations, "categories": categories}
    (folder / "export.json").write_text(json.dumps(content))
    return folder / "export.json"


def fitted(path, *overrides):
    cfg = fit_config(path, None, MODELS["cpu"], overrides)
    register_datasets(cfg)
    return cfg


def files_of(name):
    return {record["file_name"].rpartition("/")[2] for record in DatasetCatalog.get(name)}


def test_the_size_and_anchors_follow_the_peoples_boxes(tmp_path):
    small = fitted(write_coco(tmp_path / "small", [[10, 10, 10, 25], [90, 10, 24, 60]]))
    large = fitted(write_coco(tmp_path / "large", [[-30, 10, 80, 200], [90, 10, 200, 100]]))
    assert (small.INPUT.MIN_SIZE_TEST, large.INPUT.MIN_SIZE_TEST) == (544, 224)
    sizes = np.ravel(small.MODEL.ANCHOR_GENERATOR.SIZES)
    assert sizes[[0, -1]] == pytest.approx(0.88 * 544 / 300 * np.sqrt([250, 1440]), abs=0.1)
    assert small.MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS == [[2.5]]
    assert {0.5, 2.5} <= set(large.MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS[0])
    assert (small.MODEL.CLIP_BOXES, large.MODEL.CLIP_BOXES) == (True, False)
    assert small.DATASETS.CLASSES == ("person",)


def test_an_override_stands_and_the_anchors_follow_it(tmp_path):
    cfg = fitted(write_coco(tmp_path, [[10, 10, 20, 50]]), "INPUT.MIN_SIZE_TEST", 600)
    assert cfg.INPUT.MIN_SIZE_TEST == 600 and cfg.MODEL.ANCHOR_GENERATOR.SIZES[0][0] == pytest.approx(55.7)


def test_every_training_image_is_one_patch(tmp_path):
    cfg = fitted(write_coco(tmp_path, [[10, 10, 12, 30]]))
    images = [CrowdMapper(cfg, True)(record)["image"] for record in DatasetCatalog.get("custom_train")]
    assert {image.shape[1:] for image in images} == {cfg.INPUT.PATCH_SIZE}


@pytest.mark.parametrize(("empty", "left_out"), [(1, False), (4, True)])
def test_images_without_people_are_left_out_only_if_they_are_many(empty, left_out, tmp_path):
    path = write_coco(tmp_path, [[10, 10, 20, 50]])
    content = json.loads(path.read_text())
    kept = [each for each in content["annotations"] if each["image_id"] >= empty]
    path.write_text(json.dumps(content | {"annotations": kept}))
    assert fitted(path).DATALOADER.FILTER_EMPTY_ANNOTATIONS is left_out


def test_without_a_validation_split_the_last_frames_are_held_out(tmp_path):
    fitted(write_coco(tmp_path, [[10, 10, 20, 50]]))
    assert files_of("custom_val") == {"frame9.jpg", "frame10.jpg"} and len(files_of("custom_train")) == 8


def test_each_video_gives_its_end(real_data):
    fitted(real_data / "mot/scenes/val")
    train, val = (
        [each["file_name"].split("/")[-3::2] for each in DatasetCatalog.get(f"custom_{name}")]
        for name in ("train", "val")
    )
    assert len(train) + len(val) == 167 and len({video for video, _ in val}) == 7
    assert all(frame > other for video, frame in val for own, other in train if own == video)


@pytest.mark.parametrize(
    ("splits", "sizes"), [({"train": 5, "val": 2}, (5, 2)), ({"train": 5, "test": 3}, (4, 1))]
)
def test_a_validation_split_is_used_and_a_test_split_never(splits, sizes, tmp_path):
    fitted(write_yolo(tmp_path, splits))
    assert (len(files_of("custom_train")), len(files_of("custom_val"))) == sizes


def test_vocs_trainval_is_parted_and_its_test_split_left_alone(real_data):
    fitted(real_data / "voc/VOC2007")
    assert (len(files_of("custom_train")), len(files_of("custom_val"))) == (72, 18)


def test_a_validation_split_of_training_images_is_not_believed(tmp_path):
    data = write_yolo(tmp_path, {"train": 5})
    content = yaml.safe_load(data.read_text())
    data.write_text(yaml.safe_dump(content | {"val": content["train"]}))
    fitted(data)
    assert (len(files_of("custom_train")), len(files_of("custom_val"))) == (4, 1)


def test_the_steps_fit_the_time(tmp_path, monkeypatch):
    cfg = fitted(write_coco(tmp_path, [[10, 10, 20, 50]]), *SMALL)
    timings = iter([0.5 * cfg.SOLVER.REPLAY, 1.0] * 2)
    monkeypatch.setattr(schedule, "_seconds_each", lambda work, _: (work(), next(timings))[1])
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    assert schedule.steps_until(600, cfg) == int((600 - 2.12 - schedule.REPORT_SECONDS) / 0.53)
    with pytest.raises(UserError, match="raise --minutes"):
        schedule.steps_until(6, cfg)


def test_it_ends_with_all_that_a_user_needs_and_its_config_repeats_the_run(tmp_path, capsys):
    data, out = write_yolo(tmp_path / "my data", {"train": 3, "val": 2}), tmp_path / "my run"
    failing = ["MODEL.WEIGHTS", "absent.pth", "SOLVER.MAX_ITER", 3]
    assert "no such checkpoint" in refusal(capsys, "train", "--data", data, "--out", out, *failing)
    assert reploss("train", "--data", data, "--out", out, *SMALL, "SOLVER.MAX_ITER", 3) == 0
    text = capsys.readouterr().out
    assert "MR-2" in text and f"reploss predict '{out}/model_final.pth' IMAGES" in text
    assert (out / "report/index.html").exists() and (out / "threshold.json").exists()
    assert load_config(out / "config.yaml").SOLVER.MAX_ITER == 3
    assert reploss("train", "--config-file", out / "config.yaml", "OUTPUT_DIR", tmp_path / "again") == 0
    assert_close(checkpoint(tmp_path / "again")["model"], checkpoint(out)["model"], rtol=0, atol=0)
    assert reploss("train", "--config-file", out / "config.yaml", "--resume", "SOLVER.MAX_ITER", 4) == 0
    spread = ["--num-gpus", 2, "OUTPUT_DIR", tmp_path / "spread"]
    assert reploss("train", "--config-file", out / "config.yaml", *spread) == 0
    assert "not an empty folder" in refusal(capsys, "train", "--data", data, "--out", out)


def test_the_threshold_is_that_of_the_best_f1():
    curve = Curve(np.array([0.9, 0.8, 0.7, 0.3, 0.2, 0.1]), np.array([1, 0, 1, 0, 0, 0], dtype=bool), 3, 1)
    best = best_threshold(curve)
    assert (best.score, best.precision, best.recall) == pytest.approx((0.51, 200 / 3, 200 / 3))
    assert best_threshold(Curve(np.array([0.9]), np.array([False]), 3, 1)) is None


@pytest.mark.parametrize(
    ("names", "count", "words", "message"),
    [
        (("car", "dog"), 10, [], "DATASETS.CLASSES"),
        (("car", "person"), 1, [], "too few images"),
        (("car", "person"), 10, ["--minutes", 0], "--minutes must be above 0"),
        (("car", "person"), 10, ["--images", "nowhere"], "--images is"),
        (("car", "person"), 10, ["--resume"], "give the config.yaml"),
    ],
)
def test_a_mistake_gives_one_line(names, count, words, message, tmp_path, capsys):
    data = write_coco(tmp_path, [[10, 10, 20, 50]], count, names=names)
    assert message in refusal(capsys, "train", "--data", data, "--out", tmp_path / "out", *words)


def test_the_backbone_learns_at_its_own_rate():
    cfg = load_config(MODELS["cuda"], ["SOLVER.BASE_LR", 1, "SOLVER.BACKBONE_LR_FACTOR", 0.25])
    model = build_detector(cfg)
    optimizer = build_optimizer(cfg, model)
    rates = {each: group["lr"] for group in optimizer.param_groups for each in group["params"]}
    assert isinstance(optimizer, torch.optim.AdamW)
    for name, each in model.named_parameters():
        assert rates.get(each) == ((0.25 if "bottom_up" in name else 1) if each.requires_grad else None), name
