"""Trains a study's arms over several seeds and compares them. Run it again to go on where it stopped."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import torch
import yaml
from tqdm import tqdm

from reploss.engine import launch, load_config, train_detector
from reploss.engine.failures import explained_failures
from reploss.errors import UserError
from reploss.files import read_text, write_atomically
from reploss.inference import Predictor
from speed import measuring
from studies import report
from studies.measures import Measured, measure
from studies.plan import Options, Run, plan_run, prepare_data, read_study, words


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="a file such as bench/studies/generated.yaml")
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--arms", nargs="+", metavar="ARM", help="to compare with the study's first")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; they share the cores")
    parser.add_argument("--num-gpus", type=int, default=1, help="for each run")
    parser.add_argument("--out", type=Path, help="by default output/ablation/<the study's name>")
    arguments = parser.parse_args(argv)
    if arguments.jobs < 1 or min(arguments.seeds) < 0 or len(set(arguments.seeds)) < len(arguments.seeds):
        parser.error("--jobs must be 1 or more, and --seeds distinct and not negative")
    return arguments


def claim(run: Run) -> None:
    """Checks a run's settings, and that its folder holds no work that was done under others."""
    settings = load_config(run.config, words(run.options)).dump()
    record, start = run.folder / "settings.yaml", f"# starts from: {run.start is not None}\n"
    start += f"# {run.yolo}\n" if run.yolo else ""
    # Loading the record gives it the keys that have been added since.
    if record.exists() and not (
        yaml.safe_load(load_config(record).dump()) == yaml.safe_load(settings)
        and read_text(record).endswith(start)
    ):
        raise UserError(
            f"{run.folder} was trained with other settings; rename the arm, or choose another --out"
        )
    write_atomically(record, settings + start)


def complete(run: Run, datasets: Sequence[str], data: Options, gpus: int, threads: int) -> None:
    """Trains what is left of a run, and then measures its last checkpoint."""
    torch.set_num_threads(threads)
    start = str(run.start / run.checkpoint.name) if run.start else None
    options = data | run.options | {"OUTPUT_DIR": run.folder, "DATASETS.TEST": ()}
    cfg = load_config(run.config, words(options | ({"MODEL.WEIGHTS": start} if start else {})))
    predictor: Callable[[Path], object] = Predictor
    train = partial(launch, partial(train_detector, cfg, resume=True), cfg.MODEL.DEVICE, gpus)
    if run.yolo:
        from studies import yolo  # Ultralytics is optional.

        predictor = partial(yolo.Predictor, cfg)
        train = partial(yolo.train, cfg, run.yolo | ({"model": start} if start else {}), run.checkpoint)
    if not run.checkpoint.exists():
        train()
    for name in datasets:
        if not (path := run.measures(name)).exists():
            write_atomically(path, json.dumps(measure(predictor(run.checkpoint), name)))


def work_through(title: str, work: Callable[[Run], None], runs: Sequence[Run], jobs: int) -> None:
    # A process for each run, so that no run's state or random numbers reach another.
    pool = ProcessPoolExecutor(jobs, max_tasks_per_child=1)
    try:
        for future in tqdm(
            as_completed([pool.submit(work, run) for run in runs]), title, len(runs), unit="run"
        ):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    study, split = read_study(arguments.study), arguments.split
    out = (arguments.out or Path("output/ablation", arguments.study.stem)).resolve()
    if not (study.arms and {"validation", split} <= study.datasets.keys()):
        raise UserError(f"{arguments.study} needs at least one arm, and data sets for validation and {split}")
    arms = list(
        dict.fromkeys([next(iter(study.arms)), *(arguments.arms or study.only.get(split, study.arms))])
    )
    if unknown := [arm for arm in arms if arm not in study.arms]:
        raise UserError(f"{arguments.study} has no arm {unknown[0]!r}; it has {', '.join(study.arms)}")

    plan = partial(plan_run, study, arguments.study.parent, out)
    warm_ups = [] if study.warm_up is None else [plan(None, seed) for seed in arguments.seeds]
    warm_ups = list({run.folder: run for run in warm_ups}.values())
    runs = {arm: [plan(arm, seed) for seed in arguments.seeds] for arm in arms}
    branches = [run for each in runs.values() for run in each]
    for run in warm_ups + branches:
        claim(run)
    datasets, jobs = [study.datasets[split], study.datasets["validation"]], arguments.jobs
    threads, data = max(torch.get_num_threads() // jobs, 1), prepare_data(study, out / "data", branches[0])
    work = partial(complete, data=data, gpus=arguments.num_gpus, threads=threads)
    if waiting := [run for run in warm_ups if not run.checkpoint.exists()]:
        work_through("warming up", partial(work, datasets=()), waiting, jobs)
    if waiting := [run for run in branches if not all(run.measures(name).exists() for name in datasets)]:
        work_through("training and scoring", partial(work, datasets=datasets), waiting, jobs)

    def measured(name: str) -> report.Results:
        return {
            arm: [Measured(*json.loads(read_text(run.measures(name)))) for run in runs[arm]] for arm in arms
        }

    rows = report.summarise(*map(measured, datasets))
    context = measuring.provenance("cuda" if torch.cuda.is_available() else "cpu")
    context = {
        "seeds": " ".join(map(str, arguments.seeds)),
        "hardware": context["hardware"],
        "torch": context["torch"],
    }
    measuring.write_csv(out / f"{split}.csv", [row | context for row in rows])
    write_atomically(out / f"{split}.md", report.table(rows))
    report.plot(rows, out / f"{split}.png")
    print(f"{report.table(rows)}\nWrote {out / split}.csv, .md and .png")


if __name__ == "__main__":
    try:
        with explained_failures():
            main()
    except UserError as error:
        sys.exit(f"error: {error}")
