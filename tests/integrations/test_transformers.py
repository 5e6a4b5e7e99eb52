import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from reploss import cli
from reploss.errors import UserError
from reploss.inference import Predictor

NOISE = np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """An untrained detector whose queries find every class."""
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    labels = {0: "car", 1: "Pedestrian", 2: "dog"}
    config = transformers.YolosConfig(**sizes, image_size=[64, 64], id2label=labels, initializer_range=0.5)
    model = transformers.YolosForObjectDetection(config)
    torch.nn.init.normal_(model.vit.embeddings.detection_tokens, std=5)
    model.save_pretrained(folder)
    transformers.YolosImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)
    return folder


def test_detr_finds_people_without_detectron2(real_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in [*sys.modules, "detectron2"]:
        if name.startswith(("detectron2", "reploss.inference.checkpoint")):
            monkeypatch.setitem(sys.modules, name, None)
    scene = real_data / "mot/scenes/test/TUD-Campus"
    first_frame = [row for row in (scene / "gt/gt.txt").read_text().split() if row.startswith("1,")]
    (tmp_path / "gt").mkdir()
    (tmp_path / "gt/gt.txt").write_text("\n".join(first_frame))
    assert cli.main(["predict", "hf://facebook/detr-resnet-50", str(scene / "img1/000001.jpg")]) == 0
    capsys.readouterr()
    assert cli.main(["eval", "--gt", ".", "--dt", "predictions/detections.json", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["subsets"]["all"]["ap"] > 60
    assert (tmp_path / "predictions/pictures/000001.jpg").is_file()


def test_only_people_are_found_unless_classes_are_named(tiny):
    everything = Predictor(tiny, classes=["car", "person", "dog"])(NOISE)
    people = Predictor(tiny)(NOISE)
    assert len(everything) == 100 > len(people) > 0 and (np.diff(everything.scores) <= 0).all()
    assert np.array_equal(people.boxes, everything.boxes[everything.classes == 1])
    with pytest.raises(UserError, match="no class 'cat'; it has car, Pedestrian, dog"):
        Predictor(tiny, classes=["cat"])
    with pytest.raises(UserError, match="needs a checkpoint of RepLoss's"):
        Predictor(tiny).around_nms(NOISE)


def test_pickled_or_missing_weights_are_refused(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    weights = load_file(tiny / "model.safetensors")
    save_file(
        {name: each for name, each in weights.items() if "bbox" not in name}, folder / "model.safetensors"
    )
    with pytest.raises(UserError, match="lacks weights such as bbox_predictor"):
        Predictor(folder)
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        Predictor(folder)


def test_a_models_own_code_is_not_run(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": own}))
    with pytest.raises(UserError, match="not a detector that transformers itself can run"):
        Predictor(folder)
    assert not (tmp_path / "ran").exists()
