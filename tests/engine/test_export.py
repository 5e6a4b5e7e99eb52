import json

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from PIL import Image

from reploss.errors import UserError
from reploss.inference import Prediction
from reploss.inference.export import compare_predictions, export_onnx
from reploss.inference.resizing import resize, resized_shape
from reploss.integrations.onnx import open_graph, trace
from reploss.modeling.suppression import Suppression
from tests.engine.commands import refusal, reploss
from tests.engine.predicting import on_cpu, with_head


@pytest.fixture
def checkpoint(trained):
    return trained / "model_final.pth"


@pytest.fixture
def street(many_scenes):
    return min(many_scenes.glob("*/leftImg8bit/val/*/*.png"))


def run(path, picture):
    return onnxruntime.InferenceSession(path).run(None, {"image": np.asarray(picture)})


def assert_gives_the_predictors_boxes(path, predictor, street):
    """The surest few, whose order rounding cannot change."""
    for size in ((384, 192), (1001, 377), (150, 161)):
        picture = Image.open(street).resize(size)
        expected, found = predictor(picture), Prediction(*run(path, picture))
        assert len(expected) >= 3 and abs(len(found) - len(expected)) <= 0.02 * len(expected)
        for column, values in vars(expected[:3]).items():
            if values is not None:
                np.testing.assert_allclose(getattr(found[:3], column), values, atol=0.005)


@pytest.mark.parametrize("head", ["reploss", "cascade", "retinanet"])
def test_each_head_gives_the_predictors_boxes_at_any_size(trained, street, tmp_path, head):
    checkpoint, out = with_head(trained, head), tmp_path / "model.onnx"
    assert reploss("export", checkpoint, "--out", out, "--set", "TEST.DTYPE", "bfloat16") == 0
    assert_gives_the_predictors_boxes(out, on_cpu(checkpoint), street)
    session = onnxruntime.InferenceSession(out)
    assert [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()] == [
        ("image", "tensor(uint8)", ["height", "width", 3]),
        ("boxes", "tensor(float)", ["count", 4]),
        ("scores", "tensor(float)", ["count"]),
        ("classes", "tensor(int64)", ["count"]),
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == ["pedestrian"]


def test_part_scores_soft_nms_bgr_and_two_levels_are_exported(trained_parts, street, tmp_path):
    checkpoint, out = trained_parts / "model_final.pth", tmp_path / "model.onnx"
    overrides = ["MODEL.ROI_HEADS.NMS_METHOD", "linear", "INPUT.FORMAT", "BGR", "MODEL.CLIP_BOXES", True]
    overrides += ["MODEL.ROI_HEADS.IN_FEATURES", ["p3", "p4"], "MODEL.ROI_HEADS.SECOND_LOOK", True]
    export_onnx(checkpoint, out, overrides=overrides)
    assert_gives_the_predictors_boxes(out, on_cpu(checkpoint, *overrides), street)


def test_a_picture_without_people_gives_no_rows(checkpoint, street, tmp_path):
    overrides = ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.7]
    checks = export_onnx(checkpoint, tmp_path / "a.onnx", overrides=overrides, check_on=[street])
    assert (384, 192) in [each.size for each in checks]
    outputs = run(tmp_path / "a.onnx", Image.new("RGB", (300, 200), "grey"))
    assert [each.shape for each in outputs] == [(0, 4), (0,), (0,)]


def test_the_graph_resizes_to_the_bit_as_the_predictor_does():
    class Resize(torch.nn.Module):
        def forward(self, image):
            return resize(image, resized_shape(torch._shape_as_tensor(image)[:2], 60, 101))

    example = torch.zeros(5, 7, 3, dtype=torch.uint8)
    graph = open_graph(trace(Resize(), example, {"image": ("h", "w", 3)}, {"resized": (3, "y", "x")}, {}))
    random = np.random.default_rng(0)
    for shape in [(1, 1), (60, 101), (120, 125), (8, 13), *random.integers(5, 400, (100, 2))]:
        pixels = random.integers(256, size=(*shape, 3), dtype=np.uint8)
        expected = ResizeShortestEdge([60, 60], 101).get_transform(pixels).apply_image(pixels)
        assert np.array_equal(graph(pixels)[0].transpose(1, 2, 0), expected), shape


def test_a_graph_that_fixes_a_size_is_not_written(checkpoint, tmp_path, monkeypatch):
    def by_width(self, candidates, suppress=Suppression.__call__):
        found = suppress(self, candidates)
        found.pred_boxes.tensor += int(candidates.image_size[1]) / 100
        return found

    monkeypatch.setattr(Suppression, "__call__", by_width)
    with pytest.raises(UserError, match="boxes differ"):
        export_onnx(checkpoint, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1.0, "finds 0 boxes"),
        ("MODEL.META_ARCHITECTURE", "GeneralizedRCNN", "MODEL.META_ARCHITECTURE GeneralizedRCNN"),
        ("MODEL.ROI_HEADS.NAME", "StandardROIHeads", "MODEL.ROI_HEADS.NAME StandardROIHeads"),
        ("MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIPool", "POOLER_TYPE ROIPool"),
        ("INPUT.FORMAT", "YUV-BT.601", "INPUT.FORMAT YUV"),
    ],
)
def test_what_cannot_be_exported_or_checked_is_named(checkpoint, tmp_path, capsys, key, value, cause):
    assert cause in refusal(capsys, "export", checkpoint, "--out", tmp_path / "a.onnx", "--set", key, value)
    assert not list(tmp_path.iterdir())


def test_hub_models_and_other_peoples_files_are_refused(checkpoint, tmp_path, capsys):
    (tmp_path / "a.onnx").write_text("mine")
    assert "no record" in refusal(capsys, "export", checkpoint, "--out", tmp_path / "a.onnx")
    assert ".onnx" in refusal(capsys, "export", checkpoint, "--out", checkpoint, "--overwrite")
    assert "transformers model" in refusal(capsys, "export", "hf://facebook/detr-resnet-50")


def test_the_comparison_sees_every_kind_of_difference():
    boxes, scores, classes = np.arange(12.0).reshape(3, 4), np.array([0.9, 0.8, 0.7]), np.zeros(3, int)
    expected, one = Prediction(boxes, scores, classes), np.array([0, 0, 1])
    assert compare_predictions(expected, expected[::-1], (9, 9)).unmatched == 0
    for found in (
        expected[:2],
        expected[np.array([0, 1, 2, 2])],
        Prediction(boxes + 0.2 * one[:, None], scores, classes),
        Prediction(boxes, scores + 0.001 * one, classes),
        Prediction(boxes, np.where(one, np.nan, scores), classes),
        Prediction(boxes, scores, one),
    ):
        assert compare_predictions(expected, found, (9, 9)).unmatched == 1
