"""Times what RepLossTrainer adds to a step of Ultralytics' trainer, on a batch from its own loader.

Only the loss differs, so its forward and backward passes are timed alone, with and without the terms, in
turns. A whole step's noise is larger than the difference.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.stats import bootstrap
from tabulate import tabulate
from torch.utils._pytree import tree_map_only
from torchvision.ops import box_convert

from speed import measuring
from speed.loss_cases import generated_scenes

MODELS = ("yolo11n.yaml", "yolo26n.yaml", "yolov10n.yaml")
SCENE = torch.tensor([2048, 1024, 2048, 1024])


def write_crowds(folder: Path) -> Path:
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for number, scene in enumerate(generated_scenes(32)):
        pixels = np.random.default_rng(number).integers(256, size=(320, 640, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{number}.jpg")
        boxes = box_convert((scene / SCENE).clamp(0, 1), "xyxy", "cxcywh")
        np.savetxt(folder / f"labels/{number}.txt", np.pad(boxes, ((0, 0), (1, 0))), "%g")
    (folder / "data.yaml").write_text("{train: images, val: images, names: [person]}")
    return folder / "data.yaml"


def measure(overrides: dict[str, Any], rounds: int) -> dict[str, Any]:
    from reploss.integrations.ultralytics import RepLossTrainer

    trainer = RepLossTrainer(overrides=overrides)
    trainer._setup_train()
    model, wait = trainer.model, torch.get_device_module(trainer.device.type).synchronize
    stock, batch = model.init_criterion(), trainer.preprocess_batch(next(iter(trainer.train_loader)))
    outputs = tree_map_only(torch.Tensor, lambda each: each.detach().requires_grad_(), model(batch["img"]))

    def milliseconds(criterion: Any, whole_step: bool = False) -> float:
        wait()
        start = time.perf_counter()
        criterion(model(batch["img"]) if whole_step else outputs, batch)[0].sum().backward()
        if whole_step:
            trainer.optimizer_step()
        wait()
        return 1e3 * (time.perf_counter() - start)

    # Medians, so the first calls, which compile and allocate, do not count.
    step = np.median([milliseconds(stock, whole_step=True) for _ in range(5)])
    ours, added = model.criterion, []
    for turn in range(rounds):
        times = {each: milliseconds(each) for each in ((ours, stock) if turn % 2 else (stock, ours))}
        added.append(times[ours] - times[stock])
    low, high = bootstrap((added,), np.median, method="percentile", rng=0).confidence_interval
    return {
        "Model": overrides["model"],
        "Boxes an image": len(batch["cls"]) // len(batch["img"]),
        "Stock step, ms": f"{step:.0f}",
        "Added, ms (95% interval)": f"{np.median(added):.1f} ({low:.1f} to {high:.1f})",
        "Share of the step": f"{np.median(added) / step:.2%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a data.yaml; by default, generated crowds")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--rounds", type=int, default=60)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        # Ultralytics reads these on import. It downloads a font unless it finds one.
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=name)
        (folder / "Ultralytics").mkdir()
        (folder / "Ultralytics/Arial.ttf").touch()
        overrides: dict[str, Any] = {"data": str(arguments.data or write_crowds(folder)), "project": name}
        overrides |= {"batch": arguments.batch, "imgsz": arguments.imgsz, "amp": False, "plots": False}
        rows = [measure(overrides | {"model": model}, arguments.rounds) for model in arguments.models]
    print(", ".join(measuring.provenance("cuda" if torch.cuda.is_available() else "cpu").values()))
    print(tabulate(rows, "keys", "github"))


if __name__ == "__main__":
    main()
