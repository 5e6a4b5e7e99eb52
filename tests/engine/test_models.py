"""An option that is on either acts or is refused, judged on the built model."""

import pytest
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads

from reploss.engine import build_detector
from reploss.errors import UserError
from reploss.modeling import CrowdLoss, RepLossROIHeads
from tests.engine.commands import refusal, train_words
from tests.modeling import builders as make
from tests.modeling.builders import CROWD, NO_REPULSION

HEADS = "MODEL.ROI_HEADS.NAME"
CASCADE, RETINANET = "Demo/cascade_small.yaml", "Demo/retinanet_small.yaml"


@ROI_HEADS_REGISTRY.register()
class SubclassedHeads(RepLossROIHeads):
    pass


@ROI_HEADS_REGISTRY.register()
class ForgetfulHeads(StandardROIHeads):
    def __init__(self, cfg, input_shape):
        super().__init__(cfg, input_shape)
        self.crowd_loss = CrowdLoss(cfg)


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        (RETINANET, {"MODEL.META_ARCHITECTURE": "RetinaNet"}, "ALPHA does nothing.* to RepLossRetinaNet$"),
        (CASCADE, {HEADS: "CascadeROIHeads"}, "ALPHA does nothing.* to RepLossCascadeROIHeads$"),
        (CASCADE, {HEADS: "StandardROIHeads"}, "ALPHA does nothing.* to RepLossROIHeads$"),
        (CASCADE, {"MODEL.META_ARCHITECTURE": "ProposalNetwork"}, "ALPHA does nothing"),
        (CASCADE, {"MODEL.ORCNN.PART_POOLING": True}, "PART_POOLING does nothing.* acts on it$"),
        (CASCADE, {"MODEL.ROI_HEADS.OHEM": True}, "OHEM does nothing"),
        (CASCADE, {"MODEL.RESNETS.OUTPUT_STRIDE": 16}, "OUTPUT_STRIDE does nothing"),
        (RETINANET, {"MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT": 1}, "RPN_COMPACTNESS_WEIGHT does nothing"),
        (RETINANET, {"MODEL.ORCNN.SCALE_COMPENSATION": True}, "SCALE_COMPENSATION does nothing"),
        (RETINANET, {"MODEL.MASK_ON": True}, "MASK_ON does nothing"),
        (
            CASCADE,
            NO_REPULSION | {HEADS: "StandardROIHeads", "MODEL.ROI_HEADS.NMS_METHOD": "linear"},
            "NMS_METHOD does nothing.*set it to hard",
        ),
        (
            CASCADE,
            {"MODEL.ANCHOR_GENERATOR.NAME": "DefaultAnchorGenerator", "MODEL.ORCNN.DENSE_ANCHORS_BELOW": 9},
            "to DenseAnchorGenerator$",
        ),
        (CASCADE, {"MODEL.ROI_HEADS.IN_FEATURES": ["p5"]}, "it has no 'p5'"),
        ("Models/R50.yaml", {"MODEL.FPN.IN_FEATURES": ["res4"]}, "it has no 'res4'"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused_with_advice_that_holds(file, options, message):
    with pytest.raises(UserError, match=message):
        build_detector(make.config(options, file))


def test_a_model_that_was_trained_without_its_option_still_opens_for_scoring():
    cfg = make.config({"MODEL.META_ARCHITECTURE": "RetinaNet"}, RETINANET)
    assert type(build_detector(cfg, for_training=False)).__name__ == "RetinaNet"


def test_a_subclass_of_our_head_repels():
    model = build_detector(make.config({HEADS: "SubclassedHeads"}))
    assert make.run(model, make.batch([make.targets(CROWD)]))["loss_rep_gt"] > 0


def test_a_head_that_never_calls_its_crowd_loss_is_refused_at_the_first_step(tmp_path, capsys):
    assert "returns no loss_rep_gt" in refusal(
        capsys, "train", *train_words(tmp_path, {HEADS: "ForgetfulHeads"})
    )


def test_a_pyramid_may_end_before_res5():
    stages = ["res2", "res3", "res4"]
    options = {
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
        "MODEL.RESNETS.NORM": "BN",
        "MODEL.RESNETS.OUT_FEATURES": stages,
        "MODEL.FPN.IN_FEATURES": stages,
        "MODEL.FPN.OUT_CHANNELS": 8,
        "MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4", "p5"],
        "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3", "p4"],
        "MODEL.ANCHOR_GENERATOR.SIZES": [[16], [32], [64], [128]],
    }
    model, inputs = (
        build_detector(make.config(options, "Models/R50_FPN.yaml")),
        make.batch([make.targets(CROWD)]),
    )
    assert model.backbone(model.preprocess_image(inputs).tensor)["p5"].shape[-2:] == (4, 6)
    assert sum(make.run(model, inputs).values()).isfinite()


def test_a_subclass_whose_forward_box_would_never_run_is_refused():
    class OldHook(RepLossROIHeads):
        def _forward_box(self, features, proposals):
            return super()._forward_box(features, proposals)

    with pytest.raises(UserError, match="replace box_losses and candidates"):
        OldHook(make.config(), {"p3": ShapeSpec(channels=8, stride=8)})
