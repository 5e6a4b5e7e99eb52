import numpy as np
import pytest
import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.structures import pairwise_iou

from reploss.datasets import Annotations
from reploss.engine.config import SHIPPED_CONFIGS, flatten
from reploss.engine.evaluator import to_detections
from reploss.engine.models import build_detector
from reploss.metrics import evaluate
from tests.modeling import builders as make
from tests.modeling.builders import CROWD, ORCNN, PAIR

SIZE = (64, 64)
PEOPLE = [[6, 4, 28, 58], [18, 6, 40, 60]]
EVERYTHING = [[-4000, -4000, 4000, 4000]]
FEW_ROIS = {
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 12,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 12,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
}
CONFIGS = sorted(
    path.relative_to(SHIPPED_CONFIGS).as_posix()
    for path in SHIPPED_CONFIGS.glob("*/*.yaml")
    if path.name != "Base.yaml"
)


def distinct_models():
    """Configs that differ only in data, scale or schedule build the same model, which is run once."""
    groups = {}
    for file in CONFIGS:
        groups.setdefault(repr(sorted(flatten(make.config(file=file).MODEL))), []).append(file)
    return list(groups.values())


def untrained(cfg):
    """Without pretrained statistics, frozen normalisation lets a deep ResNet's features explode."""
    torch.manual_seed(0)
    model = build_detector(cfg)
    for module in model.modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.weight.fill_(0.3)
    return model


def assert_trains(model, losses):
    assert all(loss.isfinite() for loss in losses.values()), losses
    for name, gradient in make.gradients(model, losses).items():
        assert gradient is not None and gradient.sum().isfinite(), name


@pytest.mark.parametrize("files", distinct_models(), ids=" ".join)
def test_every_shipped_config_trains_and_detects(files):
    model = untrained(make.config(FEW_ROIS, files[0]))
    for people, ignored in ((PEOPLE, [[44, 0, 64, 64]]), ([], []), ([], EVERYTHING)):
        inputs = make.batch([make.targets(people, ignored, size=SIZE)])
        losses = make.run(model, inputs)
        assert_trains(model, losses)
        assert (sum(losses.values()) == 0) == (ignored is EVERYTHING)
    with torch.no_grad():
        found = model.eval()(inputs)[0]["instances"]
    assert len(found) > 0 and found.pred_boxes.tensor.isfinite().all() and found.scores.isfinite().all()


def test_no_two_recipes_share_an_output_folder():
    recipes = [file for file in CONFIGS if not file.startswith("Models/")]
    assert [make.config(file=file).OUTPUT_DIR for file in recipes] == [
        f"output/{file[:-5]}" for file in recipes
    ]


def test_every_option_combines_on_a_pyramid_with_uneven_images():
    model = untrained(
        make.config(
            FEW_ROIS | ORCNN | {"MODEL.ROI_HEADS.OHEM": True},
            "Models/R50_FPN.yaml",
        )
    )
    images = [make.targets(CROWD), make.targets([], EVERYTHING, size=(64, 96))]
    # An untrained RPN finds nobody, which would leave the head's terms at zero.
    near = [make.jittered(CROWD), make.proposals(PEOPLE, (64, 96))]
    model.proposal_generator.register_forward_hook(lambda _, inputs, outputs: (near, outputs[1]))
    losses = make.run(model, make.batch(images))
    assert {"loss_rep_gt", "loss_rep_box", "loss_com", "loss_rpn_com", "loss_occ"} < set(losses)
    assert all(loss > 0 for loss in losses.values())
    assert_trains(model, losses)


@pytest.mark.parametrize("ohem", [False, True])
def test_bfloat16_autocast_gives_nearly_the_float32_losses_and_every_gradient(ohem):
    model = untrained(make.config(ORCNN | {"MODEL.ROI_HEADS.OHEM": ohem}))
    inputs = make.batch([make.targets(CROWD), make.targets(PAIR)])
    with torch.autocast("cpu", torch.bfloat16):
        losses = make.run(model, inputs)
    assert_trains(model, losses)
    assert sum(losses.values()).item() == pytest.approx(sum(make.run(model, inputs).values()).item(), rel=0.1)


@pytest.mark.parametrize("file", ["CityPersons/reploss_R50.yaml", "CrowdHuman/reploss_R50_FPN.yaml"])
def test_400_people_pass_every_cap(file):
    """A recipe's limits on the small backbone, with an RPN that knows the answer as a trained one would."""
    size = (640, 1280)
    people = [[x, y, x + 24, y + 58] for y in range(2, 640, 64) for x in range(3, 1280, 32)]
    crowd = make.targets(people, size=size)
    caps = {
        key: value
        for key, value in flatten(make.config(file=file))
        if any(word in key for word in ("TOPK", "THRESH_TEST", "DETECTIONS_PER_IMAGE"))
    }
    inputs = make.batch([crowd])
    assert len(crowd) == 400
    model = untrained(make.config(caps))
    assert_trains(model, make.run(model, inputs))

    model = untrained(make.config(caps | make.ONE_LEVEL))
    rpn, grid = model.proposal_generator, (size[0] // 8, size[1] // 8)
    (anchors,) = rpn.anchor_generator([torch.empty(1, 1, *grid)])
    iou, person = pairwise_iou(crowd.gt_boxes, anchors).max(dim=0)
    deltas = rpn.box2box_transform.get_deltas(anchors.tensor, crowd.gt_boxes.tensor[person])
    # Some 45 anchors fire for each person, and some people score below all the anchors of others.
    logits = (iou > 0.3) * (1 + person / 400) + iou / 1000
    answer = [[each.view(1, *grid, -1).permute(0, 3, 1, 2).contiguous()] for each in (logits, deltas)]
    rpn.rpn_head.register_forward_hook(lambda *_: answer)
    torch.nn.init.zeros_(model.roi_heads.box_predictor.bbox_pred.weight)
    with torch.no_grad():
        found = model.eval()(inputs)[0]["instances"]

    corners = np.array(people)
    truth = Annotations.from_arrays(
        [1], [0] * 400, np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    )
    (result,) = evaluate(truth, to_detections([(1, found)], [1]), subsets=["height=50:"]).subsets.values()
    assert (result.targets, result.curve.recall[-1]) == (400, 1)
