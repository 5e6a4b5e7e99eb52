"""Times `reploss nms-sweep` beside a plain loop of torchvision's NMS and pycocotools.

    python bench/bench_nms_sweep.py --gt MOT17 --dt yolox

The loop is given COCO files, and does less: hard NMS only, with AP but no miss rate, interval or plot. It
tries the thresholds that the sweep does, and its APs are checked against the sweep's. Each time is that of a
whole process. The loop needs pycocotools or faster-coco-eval, and runs with each that is installed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from reploss.datasets import read_annotations, read_detections, write_coco_results

REPLOSS = [sys.executable, "-m", "reploss.cli"]
EVALUATORS = {
    "faster_coco_eval": "from faster_coco_eval import COCO, COCOeval_faster as COCOeval",
    "pycocotools": "from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval",
}
LOOP = """
import collections, json, sys
import torch, torchvision
gt, dt, *thresholds = sys.argv[1:]
truth, images, scores = COCO(gt), collections.defaultdict(list), []
for row in json.load(open(dt)):
    images[row["image_id"]].append(row)
inputs = []
for rows in images.values():
    boxes = torch.tensor([row["bbox"] for row in rows], dtype=torch.float64)
    boxes = torchvision.ops.box_convert(boxes, "xywh", "xyxy").float()
    inputs.append((rows, boxes, torch.tensor([row["score"] for row in rows])))
for threshold in map(float, thresholds):
    kept = [dict(rows[at]) for rows, *each in inputs for at in torchvision.ops.nms(*each, threshold).tolist()]
    scorer = COCOeval(truth, truth.loadRes(kept), "bbox")
    # One size of object and one limit, where the defaults would take four times as long.
    scorer.params.areaRng, scorer.params.areaRngLbl, scorer.params.maxDets = [[0, 1e10]], ["all"], [1000]
    scorer.evaluate()
    scorer.accumulate()
    scores.append(100 * float(scorer.eval["precision"].mean()))
print(json.dumps(scores))
"""


def timed(*command: object) -> tuple[float, float, str]:
    """Seconds on the clock, seconds of CPU time, and the output."""
    start, before = time.perf_counter(), os.times()
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, cpu, output


def show(name: str, times: Sequence[Any], ours: Sequence[Any] = ()) -> None:
    ratios = f"{times[0] / ours[0]:7.1f}x ({times[1] / ours[1]:.1f}x)" if ours else ""
    print(f"{name:<48}{times[0]:7.1f} s ({times[1]:.1f} s of CPU){ratios}", flush=True)


def as_coco(gt: Path, dt: Path, folder: Path) -> tuple[Path, Path]:
    truth = read_annotations(gt)
    columns = truth.image_index.tolist(), truth.boxes.tolist(), truth.ignore.tolist()
    boxes = [
        {"id": at, "image_id": truth.image_ids[image], "category_id": 1, "bbox": box}
        | {"area": box[2] * box[3], "iscrowd": int(ignore)}
        for at, (image, box, ignore) in enumerate(zip(*columns, strict=True), 1)
    ]
    images, categories = [{"id": each} for each in truth.image_ids], [{"id": 1, "name": "person"}]
    content = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    (folder / "gt.json").write_text(json.dumps(content))
    write_coco_results(folder / "dt.json", read_detections(dt, truth))
    return folder / "gt.json", folder / "dt.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gt", type=Path, required=True, help="MOTChallenge's sequences")
    parser.add_argument("--dt", type=Path, required=True, help="a detection file for each")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sweep = [*REPLOSS, "nms-sweep", "--gt", options.gt, "--dt", options.dt, "--out", scratch]
        ours = min(timed(*sweep) for _ in range(3))  # The first may compile the kernel.
        points = json.loads(Path(scratch, "nms_sweep.json").read_text())["points"]
        hard = {point["threshold"]: point["ap_coco"] for point in points if point["method"] == "hard"}
        show(f"reploss nms-sweep, {len(points)} settings", ours)
        apply = [*REPLOSS, "nms", "--dt", options.dt, "--out", Path(scratch, "result"), "--method", "linear"]
        show("reploss nms", min(timed(*apply, "--iou", 0.5) for _ in range(3)))
        files = as_coco(options.gt, options.dt, Path(scratch))
        for package in filter(find_spec, EVALUATORS):
            theirs = timed(sys.executable, "-c", EVALUATORS[package] + LOOP, *files, *hard)
            scores = json.loads(theirs[2].splitlines()[-1])
            np.testing.assert_allclose(scores, list(hard.values()), rtol=0, atol=1e-6)
            show(f"torchvision and {package}, {len(hard)} settings", theirs, ours)


if __name__ == "__main__":
    main()
