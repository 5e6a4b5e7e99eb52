"""Times reading and scoring a MOTChallenge set beside the COCO evaluators, after checking that they agree.

    python bench/bench_coco_ap.py --gt MOT17/train --dt results

The others read a conversion to COCO's JSON, which is not timed. All compute AP at ten thresholds over one
range of areas, with no cap on detections. Those that are not installed are left out.
"""

import argparse
import contextlib
import io
import json
import platform
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from reploss.datasets import read_annotations, read_detections, write_coco_results
from reploss.metrics import evaluate_files

RIVALS = {
    "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval", "COCOeval"),
    "faster_coco_eval": ("faster_coco_eval", "faster_coco_eval", "COCOeval_faster"),
    "hotcoco": ("hotcoco", "hotcoco", "COCOeval"),
}
SECONDS_EACH = 10

Aps = tuple[float, float]


def convert(gt: Path, dt: Path, folder: Path) -> tuple[Path, Path]:
    truth = read_annotations(gt)
    columns = (truth.image_index.tolist(), truth.boxes.tolist(), truth.ignore.tolist())
    images = zip(truth.image_ids, truth.file_names, truth.image_sizes.tolist(), strict=True)
    data = {
        "images": [{"id": at, "file_name": name, "width": w, "height": h} for at, name, (w, h) in images],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [
            {
                "id": at,
                "image_id": image + 1,
                "category_id": 1,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": int(ignore),
            }
            for at, (image, box, ignore) in enumerate(zip(*columns, strict=True), 1)
        ],
    }
    (folder / "gt.json").write_text(json.dumps(data))
    write_coco_results(folder / "dt.json", read_detections(dt, truth))
    return folder / "gt.json", folder / "dt.json"


def ours(gt: Path, dt: Path) -> Aps:
    result = evaluate_files(gt, dt, subsets=["all"])[0].subsets["all"]
    assert result.ap is not None and result.ap_coco is not None
    return result.ap, result.ap_coco


def theirs(name: str, gt: Path, dt: Path) -> Aps:
    reading, scoring, scorer_name = RIVALS[name]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = import_module(reading).COCO(str(gt))
        scorer = getattr(import_module(scoring), scorer_name)(truth, truth.loadRes(str(dt)), "bbox")
        params = scorer.params
        params.maxDets, params.areaRng, params.areaRngLbl = [100_000], [[0, 1e10]], ["all"]
        scorer.params = params
        scorer.evaluate()
        scorer.accumulate()
    by_iou = 100 * np.mean(scorer.eval["precision"], axis=(1, 2, 3, 4))
    return by_iou[0], by_iou.mean()


def best_seconds(contenders: dict[str, Callable[[], Aps]]) -> dict[str, float]:
    """The contenders take turns until each has had its time, so that a change of load reaches them all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    expected = next(iter(contenders.values()))()
    print(f"AP {expected[0]:.6f} at IoU 0.5, and {expected[1]:.6f} from 0.5 to 0.95")
    while waiting := [name for name, done in times.items() if len(done) < 15 and sum(done) < SECONDS_EACH]:
        for name in waiting:
            start = time.perf_counter()
            scores = contenders[name]()
            times[name].append(time.perf_counter() - start)
            np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-6, err_msg=name)
    return {name: min(done) for name, done in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gt", type=Path, required=True, help="a folder of sequences")
    parser.add_argument("--dt", type=Path, required=True, help="a folder of <sequence>.txt")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()}; best times")
    with tempfile.TemporaryDirectory() as scratch:
        converted = convert(options.gt, options.dt, Path(scratch))
        contenders: dict[str, Callable[[], Aps]] = {
            "reploss, MOTChallenge's files": partial(ours, options.gt, options.dt),
            "reploss, the conversion": partial(ours, *converted),
        }
        for name in filter(find_spec, RIVALS):
            contenders[f"{name} {version(name)}"] = partial(theirs, name, *converted)
        seconds = best_seconds(contenders)
    first = next(iter(seconds.values()))
    print("| Reading and scoring | Seconds | Ratio |\n|---|---|---|")
    for name, best in seconds.items():
        print(f"| {name} | {best:.2f} | {best / first:.1f}x |")


if __name__ == "__main__":
    main()
