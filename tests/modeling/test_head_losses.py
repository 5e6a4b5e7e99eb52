import pytest
import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import pairwise_iou
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from reploss.engine.models import build_detector
from reploss.modeling import crowd_loss
from reploss.modeling.box_coding import decode, encode
from reploss_kernels import repulsion_loss
from tests.modeling import builders as make
from tests.modeling.builders import CROWD, NO_REPULSION, PAIR

THREE_CLASSES = {"MODEL.ROI_HEADS.NUM_CLASSES": 3}


def image_predictions(head, rois, targets):
    """For each image: its positives' RoIs, deltas and people, worked out without the head's batching."""
    maps = [make.features(len(rois))["p3"]]
    _, deltas = head.box_predictor(head.box_head(head.box_pooler(maps, [r.proposal_boxes for r in rois])))
    for each, people, rows in zip(rois, targets, deltas.split([len(each) for each in rois]), strict=True):
        positives = [row for row in range(len(each)) if each.gt_classes[row] < head.num_classes]
        if positives:
            first = [4 * int(each.gt_classes[row]) % rows.shape[1] for row in positives]
            own = torch.stack([rows[row, at : at + 4] for row, at in zip(positives, first, strict=True)])
            person = pairwise_iou(people.gt_boxes, each.proposal_boxes[positives]).argmax(dim=0)
            yield each.proposal_boxes.tensor[positives], own, person, people


@pytest.mark.parametrize("options", [{}, THREE_CLASSES])
def test_without_alpha_and_beta_the_losses_are_the_stock_heads(options):
    targets = [make.targets(CROWD), make.targets([]), make.targets(PAIR)]
    _, ours = make.run_head(make.head(options | NO_REPULSION), targets)
    stock = make.head(options | NO_REPULSION | {"MODEL.ROI_HEADS.NAME": "StandardROIHeads"})
    stock.box_pooler = make.head().box_pooler  # It rounds differently, and has a test of its own.
    assert_close(ours, make.run_head(stock, targets)[1], rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8},
        {"MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": (7.0, 9.0, 4.0, 6.0)},
        {"MODEL.ROI_HEADS.OHEM": True},
        THREE_CLASSES,
        THREE_CLASSES | {"MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True},
    ],
    ids=["uneven", "even", "weights", "ohem", "class-specific", "class-agnostic"],
)
def test_each_term_is_the_per_image_loss_weighted_by_positives_over_rois(options):
    weights = {"REPLOSS.ALPHA": 0.3, "REPLOSS.BETA": 0.7, "ORCNN.HEAD_COMPACTNESS_WEIGHT": 2}
    head = make.head(options | {f"MODEL.{key}": value for key, value in weights.items()})
    several = head.num_classes > 1
    targets = [
        make.targets(CROWD, classes=[2, 2, 1, 0] if several else None),
        make.targets([]),
        make.targets(PAIR, classes=[1, 1] if several else None),
    ]
    rois, losses = make.run_head(head, targets)

    transform, total = head.box_predictor.box2box_transform, sum(map(len, rois))
    expected = dict.fromkeys(("loss_rep_gt", "loss_rep_box", "loss_com"), 0)
    for boxes, deltas, person, people in image_predictions(head, rois, targets):
        truth = people.gt_boxes.tensor
        decoded = transform.apply_deltas(deltas, boxes)
        rep_gt, rep_box = repulsion_loss(
            decoded, truth, person, boxes, people.gt_classes, backend="reference"
        )
        residuals = deltas - transform.get_deltas(boxes, truth[person])
        means = [residuals[person == one].mean(dim=0) for one in person.unique() if (person == one).sum() > 1]
        com = sum(F.smooth_l1_loss(mean, torch.zeros(4), beta=0.25, reduction="sum") for mean in means)
        expected["loss_rep_gt"] += 0.3 * rep_gt * len(boxes) / total
        expected["loss_rep_box"] += 0.7 * rep_box * len(boxes) / total
        expected["loss_com"] += 2 * com / max(len(means), 1) * len(boxes) / total

    actual = {name: losses[name] for name in expected}
    assert all(value > 0 for value in actual.values())
    assert_close(actual, expected)
    layer = head.box_predictor.bbox_pred.weight
    assert_close(*(torch.autograd.grad(sum(each.values()), layer) for each in (actual, expected)))


def test_ignored_people_repel_only_with_the_switch_and_regions_never():
    def rep_gt(switch, ignored_class):
        targets = make.targets(PAIR[:1], ignored=PAIR[1:], ignored_classes=[ignored_class])
        _, losses = make.run_head(make.head({"MODEL.REPLOSS.REPEL_IGNORED_PEOPLE": switch}), [targets])
        return losses["loss_rep_gt"]

    assert rep_gt(True, 0) > 0
    assert rep_gt(False, 0) == 0
    assert rep_gt(True, make.NOT_A_PERSON) == 0


def test_the_decoder_matches_detectron2_past_the_scale_clamp():
    generator = torch.Generator().manual_seed(0)
    transform = Box2BoxTransform((10.0, 8.0, 5.0, 4.0))
    corners = 500 * torch.rand(200, 2, generator=generator) - 100
    boxes = torch.cat([corners, corners + 1 + 300 * torch.rand(200, 2, generator=generator)], dim=1)
    deltas = (15 * torch.randn(200, 4, generator=generator)).requires_grad_()
    assert (deltas[:, 2] / 5 > transform.scale_clamp).any()
    ours = decode(transform, deltas.view(2, 100, 4), boxes.view(2, 100, 4)).view(200, 4)
    stock = transform.apply_deltas(deltas, boxes)
    assert_close(ours, stock, rtol=1e-5, atol=1e-3)
    upstream = torch.randn(200, 4, generator=generator)
    assert_close(
        *(torch.autograd.grad(each, deltas, upstream) for each in (ours, stock)), rtol=1e-4, atol=1e-3
    )


def test_the_encoder_matches_detectron2():
    transform = Box2BoxTransform((10.0, 8.0, 5.0, 4.0))
    boxes, wanted = (make.jittered(CROWD, seed=seed).proposal_boxes.tensor for seed in (0, 1))
    assert_close(encode(transform, boxes, wanted), transform.get_deltas(boxes, wanted))


def one_step(options):
    torch.manual_seed(0)
    model = build_detector(make.config(options))
    losses = make.run(model, make.batch([make.targets(CROWD), make.targets(PAIR)]))
    found = make.gradients(model, losses)
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return model, losses, found


@pytest.mark.parametrize(
    ("key", "name", "layer"),
    [
        ("REPLOSS.ALPHA", "loss_rep_gt", "roi_heads.box_predictor.bbox_pred"),
        ("REPLOSS.BETA", "loss_rep_box", "roi_heads.box_predictor.bbox_pred"),
        ("ORCNN.HEAD_COMPACTNESS_WEIGHT", "loss_com", "roi_heads.box_predictor.bbox_pred"),
        ("ORCNN.RPN_COMPACTNESS_WEIGHT", "loss_rpn_com", "proposal_generator.rpn_head.anchor_deltas"),
    ],
)
def test_each_term_alone_changes_the_weights(key, name, layer):
    plain, plain_losses, _ = one_step(NO_REPULSION)
    model, losses, _ = one_step(NO_REPULSION | {f"MODEL.{key}": 0.5})
    assert losses.pop(name) > 0
    assert_close(losses, plain_losses, rtol=0, atol=0)
    for changed in (layer, "backbone.bottom_up.stem.conv1"):
        assert (model.get_submodule(changed).weight - plain.get_submodule(changed).weight).abs().max() > 1e-7


@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")  # The interpreter divides in masked lanes too.
@pytest.mark.parametrize("backend", ["triton", "cpu"])
def test_a_step_through_a_fused_backend_gives_the_references_gradients(backend):
    device = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
    options = make.ORCNN | {"MODEL.DEVICE": device}
    _, losses, found = one_step(options | {"MODEL.REPLOSS.BACKEND": backend})
    _, expected_losses, expected = one_step(options | {"MODEL.REPLOSS.BACKEND": "reference"})
    assert all(loss > 0 for loss in losses.values())
    assert_close(losses, expected_losses, rtol=1e-4, atol=0)
    # A GPU's convolutions round their inputs to TF32, which magnifies the last bit.
    tolerance = 1e-4 if device == "cpu" else 1e-2
    for name, gradient in expected.items():
        assert (found[name] - gradient).norm() <= tolerance * gradient.norm(), name


class Launches(TorchDispatchMode):
    """Lists the operations that do work; a view launches nothing."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view:
            self.names.append(operation.__name__)
        return operation(*args, **kwargs or {})


def test_repulsion_adds_few_launches_around_its_kernel_and_no_host_sync(monkeypatch):
    monkeypatch.setattr(crowd_loss, "repulsion_loss", lambda boxes, *_, **__: (boxes.sum(),) * 2)

    def launches(options):
        head = make.head(options | {"MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16})
        with Launches() as counted:
            _, losses = make.run_head(head, [make.targets(CROWD), make.targets(PAIR)])
            torch.stack(list(losses.values())).sum().backward()
        return counted.names

    plain, repelled = launches(NO_REPULSION), launches({})
    assert 0 < len(repelled) - len(plain) <= 33
    for sync in ("_local_scalar_dense.default", "nonzero.default"):
        assert repelled.count(sync) == plain.count(sync) > 0


@pytest.mark.parametrize(
    "option",
    ["MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT", "MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT", "MODEL.ROI_HEADS.OHEM"],
)
def test_an_option_adds_no_host_sync(option, monkeypatch):
    monkeypatch.setattr(crowd_loss, "compactness_loss", lambda residuals, *_, **__: residuals.sum())

    def syncs(value):
        model = build_detector(make.config(NO_REPULSION | {option: value}))
        with Launches() as counted:
            make.run(model, make.batch([make.targets(CROWD), make.targets(PAIR)]))
        return [counted.names.count(name) for name in ("_local_scalar_dense.default", "nonzero.default")]

    assert syncs(True if "OHEM" in option else 1) == syncs(False if "OHEM" in option else 0)
