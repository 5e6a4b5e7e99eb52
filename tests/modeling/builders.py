"""Small models and crowds for the tests."""

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_roi_heads
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from reploss.engine import load_config
from reploss.modeling import CrowdTargets
from reploss.modeling.targets import NOT_A_PERSON

SIZE = (128, 192)
CHANNELS = 8
ONE_LEVEL = {"MODEL.RPN.IN_FEATURES": ["p3"], "MODEL.ANCHOR_GENERATOR.SIZES": [[30, 42, 57, 76]]}
NO_REPULSION = {"MODEL.REPLOSS.ALPHA": 0, "MODEL.REPLOSS.BETA": 0}
ORCNN = {
    "MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT": 1,
    "MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT": 1,
    "MODEL.ORCNN.PART_POOLING": True,
    "MODEL.ORCNN.DENSE_ANCHORS_BELOW": 100,
    "MODEL.ORCNN.SCALE_COMPENSATION": True,
}
CROWD = [[20, 10, 60, 110], [40, 14, 80, 112], [66, 8, 104, 104], [140, 30, 170, 100]]
PAIR = [[100, 20, 136, 110], [118, 16, 156, 112]]


def as_words(options):
    return [word for pair in options.items() for word in pair]


def config(options=None, file="Models/Small.yaml"):
    return load_config(file, as_words({"MODEL.DEVICE": "cpu", "MODEL.WEIGHTS": ""} | (options or {})))


def boxes(rows):
    return Boxes(torch.as_tensor(rows, dtype=torch.float32).reshape(-1, 4))


def targets(people, ignored=(), classes=None, ignored_classes=None, size=SIZE):
    """The upper half of each person is visible."""
    full = boxes(people)
    visible = full.tensor.clone()
    visible[:, 3] = (visible[:, 1] + visible[:, 3]) / 2
    ignored_classes = torch.tensor(ignored_classes or [NOT_A_PERSON] * len(ignored), dtype=torch.int64)
    return CrowdTargets(
        size,
        Instances(size, gt_boxes=boxes(ignored), gt_classes=ignored_classes),
        gt_boxes=full,
        gt_classes=torch.tensor(classes or [0] * len(full), dtype=torch.int64),
        gt_visible_boxes=visible,
    )


def proposals(rows, size=SIZE):
    found = boxes(rows)
    return Instances(size, proposal_boxes=found, objectness_logits=torch.zeros(len(found)))


def jittered(people, each=6, seed=0):
    """Proposals near each person, and a few anywhere."""
    generator = torch.Generator().manual_seed(seed)
    near = boxes(people).tensor.repeat(each, 1)
    near += 8 * torch.rand(near.shape, generator=generator) - 4
    corners = 100 * torch.rand(9, 2, generator=generator)
    return proposals(torch.cat([near, torch.cat([corners, corners + 20], dim=1)]))


def batch(all_targets, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [
        {"image": torch.randint(256, (3, *each.image_size), generator=generator).byte(), "instances": each}
        for each in all_targets
    ]


def head(options=None):
    """A box head whose deltas are far from zero, so that a wrong decoding shows."""
    torch.manual_seed(0)
    built = build_roi_heads(config(options), {"p3": ShapeSpec(channels=CHANNELS, stride=8)})
    for name, weight in built.named_parameters():
        if name.endswith("bbox_pred.weight"):
            torch.nn.init.normal_(weight, std=0.2)
    return built


def features(images, size=SIZE):
    generator = torch.Generator().manual_seed(1)
    return {"p3": torch.randn(images, CHANNELS, size[0] // 8, size[1] // 8, generator=generator)}


def run(module, *inputs):
    """A forward pass with a fixed seed for the samplers."""
    torch.manual_seed(2)
    with EventStorage():
        return module(*inputs)


def run_head(built, all_targets, all_proposals=None):
    """The sampled RoIs and the losses."""
    all_proposals = all_proposals or [jittered(each.gt_boxes.tensor) for each in all_targets]
    return run(built, None, features(len(all_targets)), all_proposals, all_targets)


def gradients(model, losses):
    model.zero_grad()
    sum(losses.values()).backward()
    return {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
