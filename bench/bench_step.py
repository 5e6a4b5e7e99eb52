"""Times what RepLoss adds to a training step: sampling, padding, decoding and the loss, both ways.

One detector, with fixed weights, takes turns with the loss off, fused, and on the reference backend.
"""

import argparse
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from scipy.stats import bootstrap
from tabulate import tabulate

from reploss.engine.config import load_config
from reploss.engine.failures import explained_failures
from reploss.engine.models import build_detector
from reploss.engine.precision import half_type
from reploss.modeling import CrowdLoss
from speed import measuring
from speed.detector_cases import SCENE_SIZE, make_batch, our_step, untrained
from speed.loss_cases import generated_scenes, jitter, real_scenes

ARMS = ["off", "auto", "reference"]
MIN_ROUNDS = 5


def trained_like_proposals(people: Instances, count: int = 1000) -> Instances:
    """An untrained RPN finds nobody, which would leave the loss with next to nothing to do."""
    generator = torch.Generator().manual_seed(0)
    boxes = people.gt_boxes.tensor[torch.randint(len(people), (count,), generator=generator)]
    boxes = jitter(boxes, 0.08, generator)
    boxes[count // 3 :] += 2 * (boxes[count // 3 :, 2:] - boxes[count // 3 :, :2]).tile(2)
    return Instances(people.image_size, proposal_boxes=Boxes(boxes), objectness_logits=torch.zeros(count))


def make_scopes(cfg: CfgNode, model: Any, batch: list[dict[str, Any]]) -> dict[str, Callable[[], None]]:
    """Three nested pieces of work. The smaller the piece, the less noise hides the same difference."""
    step, head = our_step(cfg, model, batch), model.roi_heads
    targets = [image["instances"].to(model.device) for image in batch]
    proposals = [trained_like_proposals(image["instances"]).to(model.device) for image in batch]
    model.proposal_generator.register_forward_hook(lambda _, inputs, outputs: (proposals, outputs[1]))
    with torch.no_grad():
        features = model.backbone(model.preprocess_image(batch).tensor)
    features = {name: level.requires_grad_() for name, level in features.items()}
    outputs = torch.randn(len(batch) * 2000, head.num_classes * 5 + 1, device=model.device)

    def head_step() -> None:
        with torch.autocast(model.device.type, half_type(cfg), enabled=cfg.SOLVER.AMP.ENABLED):
            losses = head(None, features, proposals, targets)[1]
        torch.stack(list(losses.values())).sum().backward()

    def fixed_predictions(maps: Any, rois: list[Instances]) -> tuple:
        rows = outputs[: sum(map(len, rois))].split([head.num_classes + 1, 4 * head.num_classes], 1)
        return tuple(part.contiguous().requires_grad_() for part in rows), None, None

    def losses_step() -> None:
        with patch.object(head, "_predict", fixed_predictions):
            head_step()

    return {"training step": step, "head": head_step, "head without its network": losses_step}


def time_arms(model: Any, work: Callable[[], None], seconds: float) -> dict[str, np.ndarray]:
    """Milliseconds in each round. A round's arms sample the same RoIs, and run in a random order."""
    repulsion, wait = model.roi_heads.crowd_loss, torch.get_device_module(model.device).synchronize
    off = CrowdLoss(alpha=0, beta=0, compactness_weight=repulsion.compactness_weight)
    times: dict[str, list[float]] = {arm: [] for arm in ARMS}
    while len(times["off"]) <= MIN_ROUNDS or sum(sum(each[1:]) for each in times.values()) < 1e3 * seconds:
        seed = len(times["off"])
        for arm in random.Random(seed).sample(ARMS, len(ARMS)):
            model.roi_heads.crowd_loss, repulsion.backend = off if arm == "off" else repulsion, arm
            torch.manual_seed(seed)
            wait()
            start = time.perf_counter()
            work()
            wait()
            times[arm].append(1e3 * (time.perf_counter() - start))
    model.roi_heads.crowd_loss = repulsion
    return {arm: np.array(each[1:]) for arm, each in times.items()}  # The first round warms up.


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", default="CityPersons/reploss_R50_FPN.yaml")
    parser.add_argument(
        "--height", type=int, default=SCENE_SIZE[0], help="of the images; they are twice as wide"
    )
    parser.add_argument(
        "--annotations", type=Path, help="CityPersons annotations; by default, generated crowds"
    )
    parser.add_argument("--seconds", type=float, default=15, help="timing for each of the three scopes")
    parser.add_argument("--out", type=Path, default=Path("output/bench/step.csv"))
    parser.add_argument("--commit", help="to record, where this is a copy without its git history")
    parser.add_argument("opts", nargs=argparse.REMAINDER, help="config keys and values")
    arguments = parser.parse_args(argv)
    cfg = load_config(arguments.config_file, ["DATASETS.TEST", (), "SOLVER.BASE_LR", 0.0, *arguments.opts])
    model = untrained(cfg, build_detector)
    if not (cfg.MODEL.REPLOSS.ALPHA or cfg.MODEL.REPLOSS.BETA):
        parser.error("this config has RepLoss off, so there is nothing to compare")

    scenes = real_scenes(arguments.annotations) if arguments.annotations else generated_scenes()
    batch = make_batch(scenes, cfg.SOLVER.IMS_PER_BATCH, (arguments.height, 2 * arguments.height))
    rows: list[dict[str, Any]] = []
    with EventStorage():
        for scope, work in make_scopes(cfg, model, batch).items():
            times = time_arms(model, work, arguments.seconds)
            for arm in ARMS[1:]:
                added = times[arm] - times["off"]
                interval = bootstrap((added,), np.median, method="percentile", rng=0).confidence_interval
                row = {
                    "scope": scope,
                    "backend": arm,
                    "rounds": len(added),
                    "off_ms": np.median(times["off"]),
                }
                row |= {"added_ms": np.median(added), "low_95": interval.low, "high_95": interval.high}
                row["percent_of_step"] = 100 * row["added_ms"] / (rows[0] if rows else row)["off_ms"]
                rows.append(row)

    context = measuring.provenance(model.device.type, arguments.commit)
    context["setup"] = " ".join([arguments.config_file, f"height {arguments.height}", *arguments.opts])
    print(", ".join(context.values()), tabulate(rows, "keys", "github", floatfmt=".2f"), sep="\n")
    rounded = [{k: round(v, 3) if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    measuring.write_csv(arguments.out, [row | context for row in rounded])


if __name__ == "__main__":
    with explained_failures():
        main()
