"""Trains and runs one of Ultralytics' detectors on the data sets that a config names."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.structures import ImageList, Instances
from torchvision.ops import box_convert
from ultralytics import YOLO

from reploss.engine import CrowdMapper, register_datasets
from reploss.files import atomic_path
from reploss.integrations.ultralytics import RepLossTrainer
from reploss.modeling.suppression import Suppression, as_candidates

STRIDE = 32


def _write_data(cfg: CfgNode, folder: Path) -> Path:
    """The training split in YOLO's format, which has no ignore regions and ends boxes at the edge."""
    register_datasets(cfg, cfg.DATASETS.TRAIN)
    plain = cfg.clone()
    plain.merge_from_list(["MODEL.CLIP_BOXES", True])
    mapper = CrowdMapper(plain, is_train=True, augmentations=[])
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, record in enumerate(DatasetCatalog.get(cfg.DATASETS.TRAIN[0])):
        people, source = mapper(record)["instances"], Path(record["file_name"]).resolve()
        shares = people.gt_boxes.tensor / torch.tensor(people.image_size[::-1] * 2)
        rows = np.column_stack([people.gt_classes, box_convert(shares, "xyxy", "cxcywh")])
        np.savetxt(folder / f"labels/{number}.txt", rows, "%g")
        if not (link := folder / f"images/{number}{source.suffix}").exists():
            link.symlink_to(source)
    # YOLO demands a validation split. Ours does the scoring, so one image will do.
    (folder / "val.txt").write_text(str(link))
    (path := folder / "data.yaml").write_text(
        yaml.safe_dump({"train": "images", "val": "val.txt", "names": ["person"]})
    )
    return path


def train(cfg: CfgNode, arguments: dict[str, Any], checkpoint: Path) -> None:
    """An unfinished run starts again."""
    folder, model = checkpoint.parent, YOLO(arguments["model"])
    place = {"project": folder, "name": "yolo", "exist_ok": True, "data": _write_data(cfg, folder / "data")}
    model.train(trainer=RepLossTrainer, seed=cfg.SEED, val=False, plots=False, **place, **arguments)
    with atomic_path(checkpoint) as temporary:
        temporary.write_bytes((folder / "yolo/weights/last.pt").read_bytes())


class Predictor:
    """What `run_checkpoint` needs of one."""

    def __init__(self, cfg: CfgNode, checkpoint: Path) -> None:
        self.cfg, self.suppression = cfg, Suppression.from_config(cfg, cfg.MODEL.ROI_HEADS)
        trained: Any = YOLO(checkpoint).model
        self.model = trained.fuse(verbose=False).to(cfg.MODEL.DEVICE).eval()

    @torch.no_grad()
    def candidates(self, image: dict[str, Any]) -> Instances:
        pixels = ImageList.from_tensors([image["image"].to(self.cfg.MODEL.DEVICE) / 255], STRIDE, 0.45)
        rows = self.model(pixels.tensor)[0][0].T.cpu()
        rows = rows[rows[:, 4] > self.suppression.min_score]
        boxes, classes = box_convert(rows[:, :4], "cxcywh", "xyxy"), torch.zeros(len(rows), dtype=torch.long)
        return as_candidates(boxes, pixels.image_sizes[0], False, scores=rows[:, 4], pred_classes=classes)
