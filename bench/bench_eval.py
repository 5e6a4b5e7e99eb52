"""Times `reploss eval` beside the tools that it replaces, after checking that they agree.

    python bench/bench_eval.py --gt val_gt.json --dt results.json --official evaluation/eval_script
    python bench/bench_eval.py --caltech-gt data-USA --caltech-dt data-USA/res/ACF++

The official script is not part of this project: give the folder of a copy that runs under this Python.
"""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from reploss.datasets import (
    Annotations,
    Detections,
    read_caltech,
    read_citypersons,
    read_detections,
    write_coco_results,
)
from reploss.metrics import compare, evaluate

OFFICIAL_SUBSETS = ["reasonable", "small", "heavy", "all"]
LARGE_PER_IMAGE = 300
REPLOSS = [sys.executable, "-m", "reploss.cli", "eval", "--json"]

# Calls the user's copy in its own process. It overwrites the ignore flags, so each subset loads afresh.
OFFICIAL_DRIVER = """
import contextlib, io, json, sys, time
import numpy as np
folder, gt, dt = sys.argv[1:]
sys.path.insert(0, folder)
import coco, eval_MR_multisetup
scores, seconds = [], 0
with contextlib.redirect_stdout(io.StringIO()):
    for subset in range(4):
        truth = coco.COCO(gt)
        results = truth.loadRes(dt)
        start = time.perf_counter()
        scorer = eval_MR_multisetup.COCOeval(truth, results, "bbox")
        scorer.evaluate(subset)
        scorer.accumulate()
        recalls = scorer.eval["TP"][scorer.eval["TP"] >= 0]
        scores.append(100 * np.exp(np.log(1 - recalls).mean()))
        seconds += time.perf_counter() - start
print(json.dumps({"mr": scores, "seconds": seconds}))
"""


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run(command: list[str | Path]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def show(name: str, theirs: float, ours: float) -> None:
    print(f"{name:<48}{theirs:>9.3f} s{ours:>9.3f} s{theirs / ours:>8.1f}x", flush=True)


def dense_detections(annotations: Annotations, per_image: int) -> Detections:
    """Seeded output of a detector with a low score floor: half around annotations, half anywhere."""
    generator = np.random.default_rng(0)
    parts = []
    for image_id, rows in zip(annotations.image_ids, annotations.box_slices(), strict=True):
        heights = 20 * 15 ** generator.random(per_image)
        corners = generator.random((per_image, 2)) * (2000, 800)
        boxes = np.column_stack([corners, 0.41 * heights, heights])
        scores = generator.random(per_image) ** 4
        if rows.stop > rows.start:
            half = per_image // 2
            near = generator.choice(annotations.boxes[rows], half)
            boxes[:half] = near + np.tile(near[:, 2:], 2) * generator.normal(0, 0.15, (half, 4)).clip(
                -0.5, 0.5
            )
            scores[:half] = generator.random(half) ** 2
        order = np.argsort(-scores)
        parts.append(Detections(np.full(per_image, image_id), boxes[order].round(3), scores[order].round(6)))
    return Detections.joined(parts)


def against_official(gt: Path, dt: Path, official: Path, repeats: int) -> None:
    annotations = read_citypersons(gt)
    detections = read_detections(dt, annotations)
    command: list[str | Path] = [*REPLOSS, "--protocol", "citypersons", "--gt", gt, "--dt", dt]
    command += ["--subsets", *OFFICIAL_SUBSETS]
    ours = [subset["mr"] for subset in json.loads(run(command))["subsets"].values()]
    outputs = []
    their_command = median_seconds(
        lambda: outputs.append(json.loads(run([sys.executable, "-c", OFFICIAL_DRIVER, official, gt, dt]))),
        repeats,
    )
    np.testing.assert_allclose(ours, outputs[0]["mr"], rtol=0, atol=1e-9)
    name = f"CityPersons, {len(detections):,} detections"
    scoring = median_seconds(lambda: evaluate(annotations, detections, "citypersons", OFFICIAL_SUBSETS), 7)
    show(f"{name}, scoring", statistics.median(output["seconds"] for output in outputs), scoring)
    show(f"{name}, command", their_command, median_seconds(partial(run, command), 7))


def scaling(annotations: Annotations, scratch: Path) -> None:
    """Reading and scoring all nine subsets, on the data set and on ten copies of it."""
    for copies in (1, 10):
        rows = np.tile(np.arange(len(annotations.boxes)), copies)
        offsets = np.repeat(np.arange(copies), len(annotations.boxes)) * annotations.num_images
        larger = replace(
            annotations.take(rows),
            image_ids=list(range(1, copies * annotations.num_images + 1)),
            file_names=list(annotations.file_names) * copies,
            image_sizes=np.tile(annotations.image_sizes, (copies, 1)),
            image_index=annotations.image_index[rows] + offsets,
        )
        path = scratch / "scaling.json"
        write_coco_results(path, dense_detections(larger, LARGE_PER_IMAGE))
        seconds = median_seconds(partial(read_and_score, larger, path, "citypersons"), 3)
        tracemalloc.start()
        read_and_score(larger, path, "citypersons")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        count = larger.num_images * LARGE_PER_IMAGE
        print(f"Reading and scoring {count:,} detections: {seconds:.2f} s, peak {peak / 2**20:.0f} MiB")


def read_and_score(annotations: Annotations, dt: Path, protocol: str) -> None:
    evaluate(annotations, read_detections(dt, annotations), protocol)


def against_loadmat(gt: Path, dt: Path, repeats: int) -> None:
    from scipy.io import loadmat

    files = [path for path in gt.rglob("*.vbb") if int(path.parent.name[3:]) >= 6]
    theirs = median_seconds(lambda: all(loadmat(str(path), appendmat=False) for path in files), repeats)
    ours = median_seconds(lambda: read_and_score(read_caltech(gt), dt, "caltech"), 5)
    command: list[str | Path] = [*REPLOSS, "--protocol", "caltech", "--gt", gt, "--dt", dt]
    show(f"Caltech, loadmat of {len(files)} files : load and score", theirs, ours)
    show(
        f"Caltech, loadmat of {len(files)} files : command", theirs, median_seconds(partial(run, command), 5)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gt", type=Path, help="CityPersons' val_gt.json")
    parser.add_argument("--dt", type=Path, help="a COCO results list for it")
    parser.add_argument("--official", type=Path, help="the folder that holds eval_MR_multisetup.py")
    parser.add_argument("--caltech-gt", type=Path, help="the folder that holds annotations/setNN/VNNN.vbb")
    parser.add_argument("--caltech-dt", type=Path, help="the folder that holds setNN/VNNN.txt")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each slow tool (default: 3)")
    options = parser.parse_args()
    citypersons, caltech = options.gt and options.dt, options.caltech_gt and options.caltech_dt
    if not citypersons and not caltech:
        parser.error("give --gt and --dt, or --caltech-gt and --caltech-dt")

    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()}; medians")
    print(f"{'':<48}{'theirs':>11}{'reploss':>11}{'ratio':>9}")
    if caltech:
        against_loadmat(options.caltech_gt, options.caltech_dt, options.repeats)
    if citypersons:
        annotations = read_citypersons(options.gt)
        with tempfile.TemporaryDirectory() as scratch:
            if options.official:
                large = Path(scratch, "large.json")
                write_coco_results(large, dense_detections(annotations, LARGE_PER_IMAGE))
                for dt in (options.dt, large):
                    against_official(options.gt, dt, options.official, options.repeats)
            scaling(annotations, Path(scratch))
        evaluation = evaluate(annotations, read_detections(options.dt, annotations))
        seconds = median_seconds(lambda: compare(evaluation, evaluation), 3)
        print(f"1,000 paired resamples of all nine subsets: {seconds:.2f} s")


if __name__ == "__main__":
    main()
