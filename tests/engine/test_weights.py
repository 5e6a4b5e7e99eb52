import os
import pickle
import re
from functools import reduce

import numpy as np
import pytest
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from torch.testing import assert_close

from reploss.engine.models import build_detector
from reploss.engine.weights import load_weights, local_path
from reploss.errors import UserError
from tests.modeling.builders import config

RESNET18 = {"MODEL.RESNETS.DEPTH": 18, "MODEL.RESNETS.RES2_OUT_CHANNELS": 64, "MODEL.ROI_BOX_HEAD.FC_DIM": 8}
PARTS = {"MODEL.ORCNN.PART_POOLING": True}


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def load(path, cfg, **options):
    model = build_detector(cfg)
    load_weights(cfg, model, str(path), **options)
    return model


def saved(tmp_path, options):
    model = build_detector(config(options))
    torch.save({"model": model.state_dict()}, tmp_path / "model.pth")
    return model


@pytest.mark.parametrize(
    ("made_with", "opened_with", "message"),
    [
        ({}, PARTS, "missing from it"),
        (PARTS, {}, "no place"),
        ({}, {"MODEL.ROI_HEADS.NUM_CLASSES": 2}, "another shape"),
    ],
)
def test_heads_that_do_not_fit_are_refused_for_scoring_but_may_be_fine_tuned(
    made_with, opened_with, message, tmp_path
):
    source = saved(tmp_path, made_with)
    with pytest.raises(UserError, match=f"{message}.*roi_heads"):
        load(tmp_path / "model.pth", config(opened_with), whole=True)
    model = load(tmp_path / "model.pth", config(opened_with), whole=False)
    assert model.backbone.bottom_up.stem.conv1.weight.equal(source.backbone.bottom_up.stem.conv1.weight)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (lambda: torchvision.models.resnet18().state_dict(), {"MODEL.RESNETS.DEPTH": 34}, "missing from it"),
        (lambda: torchvision.models.resnet34().state_dict(), {}, "no place"),
        (lambda: {"encoder.weight": torch.zeros(1)}, {}, "missing from it"),
        (
            lambda: torchvision.models.resnet18().state_dict(),
            {"INPUT.FORMAT": "BGR"},
            "needs INPUT.FORMAT RGB",
        ),
        (lambda: [1, 2], {}, "no model weights"),
    ],
    ids=["too shallow", "too deep", "unrelated", "BGR", "not weights"],
)
def test_weights_that_would_leave_the_backbone_wrong_are_refused(weights, options, message, tmp_path):
    torch.save(weights(), tmp_path / "weights.pth")
    with pytest.raises(UserError, match=message):
        load(tmp_path / "weights.pth", config(RESNET18 | options, "Models/R50_FPN.yaml"), whole=False)


def test_a_checkpoint_with_batch_norm_may_be_fine_tuned_frozen(tmp_path):
    source = saved(tmp_path, {}).backbone.bottom_up.stem.conv1
    frozen = load(tmp_path / "model.pth", config({"MODEL.BACKBONE.FREEZE_AT": 4}), whole=False)
    weight = frozen.backbone.bottom_up.stem.conv1.weight
    assert weight.equal(source.weight) and not weight.requires_grad


def test_a_truncated_checkpoint_is_named(tmp_path):
    saved(tmp_path, {})
    os.truncate(tmp_path / "model.pth", 5000)
    with pytest.raises(UserError, match=r"model\.pth: damaged"):
        load(tmp_path / "model.pth", config(), whole=True)


@pytest.mark.parametrize("name", ["model.pth", "model.pkl", "model.pyth", "model.PKL"])
def test_a_checkpoint_runs_no_code(name, tmp_path):
    (tmp_path / name).write_bytes(pickle.dumps({"model": MakesAFolder(tmp_path / "ran")}, protocol=2))
    with pytest.raises(UserError, match=name):
        load(tmp_path / name, config(), whole=True)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_opens_when_trusted(tmp_path):
    weights = {name: tensor.numpy() for name, tensor in saved(tmp_path, {}).state_dict().items()}
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"model": weights, "__author__": "a test"}))
    model = load(tmp_path / "model.pkl", config(), whole=True, trust_pickle=True)
    assert all((tensor.numpy() == weights[name]).all() for name, tensor in model.state_dict().items())


def test_a_caffe2_backbone_loads_as_detectron2_loads_it(tmp_path):
    cfg = config(RESNET18, "Models/R50_FPN.yaml")
    stock, blobs = build_detector(cfg), {"conv1_w_momentum": np.zeros(1)}
    # Caffe2's names, from those of the model.
    names = (
        (r"stem\.conv1\.norm\.", "res_conv1_bn_"),
        (r"stem\.conv1\.", "conv1_"),
        (r"\.conv1\.", "_branch2a_"),
        (r"\.conv2\.", "_branch2b_"),
        (r"\.shortcut\.", "_branch1_"),
        (r"norm\.", "bn_"),
        ("bn_weight", "bn_s"),
        ("weight", "w"),
        ("bias", "b"),
        (r"\.", "_"),
    )
    for name, tensor in stock.backbone.bottom_up.state_dict().items():
        if "running" not in name:
            name = reduce(lambda text, rule: re.sub(*rule, text), names, name)
            blobs[name] = torch.rand(tensor.shape).numpy()
    (tmp_path / "R-18.pkl").write_bytes(pickle.dumps({"blobs": blobs}))
    DetectionCheckpointer(stock).load(str(tmp_path / "R-18.pkl"))
    ours = load(tmp_path / "R-18.pkl", cfg, whole=False, trust_pickle=True)
    assert (ours.backbone.bottom_up.stem.conv1.weight.numpy() == blobs["conv1_w"]).all()
    assert_close(*(each.backbone.bottom_up.state_dict() for each in (ours, stock)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: {"state_dict": weights, "epoch": 3},
        lambda weights: (
            {f"model.backbone.conv_encoder.model.{name}": each for name, each in weights.items()}
            | {"model.query.weight": torch.zeros(1)}
        ),
    ],
    ids=["state_dict", "inside DETR"],
)
def test_a_resnet_is_found_wherever_another_program_saved_it(wrap, tmp_path):
    resnet = torchvision.models.resnet18()
    torch.save(wrap(resnet.state_dict()), tmp_path / "other.pth")
    model = load(tmp_path / "other.pth", config(RESNET18, "Models/R50_FPN.yaml"))
    assert model.backbone.bottom_up.res4[1].conv2.weight.equal(resnet.layer3[1].conv2.weight)


@pytest.mark.parametrize("file", ["reploss_small", "cascade_small", "retinanet_small"])
@pytest.mark.parametrize(("names", "person"), [(None, 0), (["car", "Person", "dog"], 1)])
def test_a_detector_of_many_classes_keeps_its_outputs_for_people(file, names, person, tmp_path):
    count = len(names or range(80))
    many = {"MODEL.ROI_HEADS.NUM_CLASSES": count, "MODEL.RETINANET.NUM_CLASSES": count}
    source = build_detector(config(many, f"Demo/{file}.yaml"))
    torch.save({"model": source.state_dict(), "class_names": names}, tmp_path / "many.pth")
    model = load(tmp_path / "many.pth", config(file=f"Demo/{file}.yaml"))
    if file == "retinanet_small":
        maps = [torch.rand(1, 32, 2, 2)] * 2
        assert_close(model.head(maps)[0][0], source.head(maps)[0][0].view(1, 3, count, 2, 2)[:, :, person])
        return
    ours, theirs = (each.roi_heads.box_predictor for each in (model, source))
    ours, theirs = (ours[2], theirs[2]) if file == "cascade_small" else (ours, theirs)
    features = torch.rand(5, 256)
    logits, deltas = theirs(features)
    deltas = deltas.view(5, -1, 4)
    assert_close(ours(features), (logits[:, [person, count]], deltas[:, person % deltas.shape[1]]))


def test_weights_in_the_cache_need_no_hub(tmp_path, monkeypatch):
    model = tmp_path / "models--owner--name"
    (cached := model / "snapshots/abc/model.safetensors").parent.mkdir(parents=True)
    cached.touch()
    (model / "refs").mkdir()
    (model / "refs/main").write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("reploss.engine.weights.hf_hub_download", None)
    assert local_path("hf://owner/name") == cached
