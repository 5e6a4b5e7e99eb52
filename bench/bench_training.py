"""Times each training option, the mapper and anchor matching, and rates a trained occlusion unit."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, DatasetMapper
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_proposal_generator
from detectron2.structures import Boxes, BoxMode, Instances
from detectron2.utils.events import EventStorage
from PIL import Image
from scipy.stats import mannwhitneyu
from tabulate import tabulate

from bench_step import trained_like_proposals
from reploss.cli.checkpoint_options import add_config_options
from reploss.engine import CrowdMapper, load_config, register_datasets
from reploss.engine.failures import explained_failures
from reploss.engine.models import build_detector
from reploss.errors import UserError
from reploss.inference import Predictor
from reploss.modeling import CrowdTargets
from speed import measuring
from speed.detector_cases import make_batch, our_step, untrained
from speed.loss_cases import generated_scenes

Rows = list[dict[str, Any]]
FULL_SIZE = (1024, 2048)
BASELINE = "CityPersons/baseline_R50_FPN.yaml"
OPTIONS: dict[str, list[Any]] = {
    "none": [],
    "RepLoss": ["MODEL.REPLOSS.ALPHA", 0.5, "MODEL.REPLOSS.BETA", 0.5],
    "compactness in the RPN": ["MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT", 1],
    "compactness in the head": ["MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT", 1],
    "part pooling": ["MODEL.ORCNN.PART_POOLING", True],
    "dense anchors": ["MODEL.ORCNN.DENSE_ANCHORS_BELOW", 100],
    "scale compensation": ["MODEL.ORCNN.SCALE_COMPENSATION", True],
    "OHEM": ["MODEL.ROI_HEADS.OHEM", True],
}


def training_step(cfg: CfgNode, height: int) -> Callable[[], None]:
    model = untrained(cfg, build_detector)
    batch = make_batch(generated_scenes(), cfg.SOLVER.IMS_PER_BATCH, (height, 2 * height))
    count = cfg.MODEL.RPN.POST_NMS_TOPK_TRAIN
    proposals = [trained_like_proposals(image["instances"], count).to(model.device) for image in batch]
    model.proposal_generator.register_forward_hook(lambda _, inputs, outputs: (proposals, outputs[1]))
    step = our_step(cfg, model, batch)
    step()
    return step


def time_options(args: argparse.Namespace) -> Rows:
    common = ["DATASETS.TEST", (), "SOLVER.BASE_LR", 0, *args.overrides]
    configs = {
        name: load_config(args.config_file or BASELINE, common + option) for name, option in OPTIONS.items()
    }
    steps = {name: [training_step(cfg, args.height)] for name, cfg in configs.items()}
    times = measuring.wall_times(steps, args.seconds, configs["none"].MODEL.DEVICE)
    return [
        {"option": name, "ms a step": 1e3 * time, "ratio": time / times["none"]}
        for name, time in times.items()
    ]


def scattered_boxes(count: int, seed: int) -> torch.Tensor:
    """Pedestrians of 40 to 300 pixels, anywhere in a full-size image."""
    random = torch.rand(count, 3, generator=torch.Generator().manual_seed(seed))
    corners, sizes = (
        random[:, :2] * torch.tensor([1920, 720]),
        (40 + 260 * random[:, 2:]) * torch.tensor([0.41, 1]),
    )
    return torch.cat([corners, corners + sizes], dim=1)


def time_mapper(args: argparse.Namespace) -> Rows:
    cfg, rows = load_config(BASELINE), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "image.jpg")
        texture = np.random.default_rng(0).integers(256, size=(128, 256, 3), dtype=np.uint8)
        Image.fromarray(texture).resize(FULL_SIZE[::-1]).save(path)
        mappers = {"ours": CrowdMapper(cfg, True), "Detectron2": DatasetMapper(cfg, True)}
        for people in (10, 400):
            annotations = [
                {"bbox": box, "vis_bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}
                for box in scattered_boxes(people, 0).tolist()
            ]
            record = {"file_name": str(path), "annotations": annotations}
            calls = {name: [partial(mapper, record)] for name, mapper in mappers.items()}
            times = measuring.wall_times(calls, args.seconds, "cpu")
            rows.append({"people": people} | {f"{name} ms": 1e3 * time for name, time in times.items()})
    return rows


def time_matching(args: argparse.Namespace) -> Rows:
    """One full-size image on the pyramid's anchors. Detectron2's RPN is spared the ignore regions."""
    cfg, rows = load_config(BASELINE), []
    device = cfg.MODEL.DEVICE
    shapes = {f"p{level}": ShapeSpec(channels=1, stride=2**level) for level in range(2, 7)}
    maps = [
        torch.empty(1, 1, *(side // shape.stride for side in FULL_SIZE), device=device)
        for shape in shapes.values()
    ]
    rpns = {"ours": build_proposal_generator(cfg, shapes).to(device)}
    cfg.MODEL.PROPOSAL_GENERATOR.NAME = "RPN"
    rpns["Detectron2"] = build_proposal_generator(cfg, shapes).to(device)
    anchors = rpns["ours"].anchor_generator(maps)
    for people, regions in ((10, 5), (400, 100)):
        ignored = Instances(FULL_SIZE, gt_boxes=Boxes(scattered_boxes(regions, 1)))
        targets = CrowdTargets(FULL_SIZE, ignored, gt_boxes=Boxes(scattered_boxes(people, 0))).to(device)
        calls = {
            name: partial(rpn.label_and_sample_anchors, anchors, [targets]) for name, rpn in rpns.items()
        }
        peaks = {f"{name} MB": measuring.peak_bytes(call, device) / 1e6 for name, call in calls.items()}
        times = measuring.wall_times({name: [call] for name, call in calls.items()}, args.seconds, device)
        row = {"anchors": sum(map(len, anchors)), "people": people, "regions": regions}
        rows.append(row | {f"{name} ms": 1e3 * time for name, time in times.items()} | peaks)
    return rows


@torch.no_grad()
def rate_occlusion(args: argparse.Namespace) -> Rows:
    """The area under the ROC curve of visible against hidden parts, on the test data's true boxes."""
    detector = Predictor(args.checkpoint, args.config_file, args.overrides)
    cfg, model, heads = detector.cfg, detector.model, detector.model.roi_heads
    if heads.part_pooling is None:
        raise UserError("occlusion needs a checkpoint trained with MODEL.ORCNN.PART_POOLING")
    register_datasets(cfg, cfg.DATASETS.TEST)
    cfg.INPUT.RANDOM_FLIP, cfg.INPUT.MIN_SIZE_TRAIN = "none", (cfg.INPUT.MIN_SIZE_TEST,)
    all_scores, all_labels = [], []
    for image in map(CrowdMapper(cfg, True), DatasetCatalog.get(cfg.DATASETS.TEST[0])):
        people, features = (
            image["instances"].to(model.device),
            model.backbone(model.preprocess_image([image]).tensor),
        )
        maps = [features[name] for name in heads.box_in_features]
        _, logits = heads.part_pooling(heads.box_pooler, maps, [people.gt_boxes])
        all_scores.append((logits[..., 1] - logits[..., 0]).cpu())
        all_labels.append(heads.part_pooling.labels(people.gt_boxes.tensor, people.gt_visible_boxes).cpu())
    scores, labels = torch.cat(all_scores), torch.cat(all_labels)
    visible, hidden = scores[labels == 1].numpy(), scores[labels == 0].numpy()
    auc = mannwhitneyu(visible, hidden).statistic / (len(visible) * len(hidden))
    return [{"visible parts": len(visible), "hidden parts": len(hidden), "AUC": float(auc)}]


MEASUREMENTS = {
    "options": time_options,
    "mapper": time_mapper,
    "matching": time_matching,
    "occlusion": rate_occlusion,
}


def main(argv: list[str] | None = None) -> Rows:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=MEASUREMENTS)
    parser.add_argument(
        "--height", type=int, default=FULL_SIZE[0], help="options: of the images, twice as wide"
    )
    parser.add_argument("--seconds", type=float, default=5, help="of timing for each contender")
    parser.add_argument("--checkpoint", type=Path, help="occlusion: a model trained with part pooling")
    add_config_options(parser)
    args = parser.parse_args(argv)
    if args.what == "occlusion" and args.checkpoint is None:
        parser.error("occlusion needs --checkpoint")
    try:
        with explained_failures(), EventStorage():
            rows = MEASUREMENTS[args.what](args)
    except UserError as error:
        parser.exit(2, f"{error}\n")
    print(", ".join(measuring.provenance("cuda" if torch.cuda.is_available() else "cpu").values()))
    print(tabulate(rows, "keys", "github", floatfmt=".3f"))
    return rows


if __name__ == "__main__":
    main()
