"""Times a whole detector against stock Detectron2 with the same network, weights, input and limits.

Each contender has a process of its own, and they take turns.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from tabulate import tabulate

from speed import measuring
from speed.detector_cases import Case, Timer

Contenders = dict[str, tuple[Case, Path | None]]
"""{name: (what to run, and the other checkout to run it in)}"""

WORK = ("training", "inference", "parts")


def contenders(work: str, case: Case, before: Path | None) -> Contenders:
    """The first is what the others are measured against."""
    if work == "parts":
        case = replace(case, overrides=(*case.overrides, "MODEL.ORCNN.PART_POOLING", True))
        rivals: Contenders = {"the other checkout, fp32": (case, before)} if before else {}
    else:
        stock = replace(case, stock=True)
        rivals = {
            "stock, fp32": (stock, None),
            "stock, channels last": (replace(stock, channels_last=True), None),
            "stock, channels last, bf16": (replace(stock, channels_last=True, half=True), None),
        }
    return rivals | {"ours, fp32": (case, None), "ours, bf16": (replace(case, half=True), None)}


def compare(named: Contenders, rounds: int, clock: Callable[[], float]) -> list[dict[str, Any]]:
    with ExitStack() as stack:
        workers, started = {}, {}
        for name, (case, checkout) in named.items():
            workers[name] = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            first = [str(checkout / part) for part in ("kernels", "projects/RepLoss")] if checkout else []
            with patch.object(sys, "path", first + sys.path):  # A new process starts with this path.
                started[name] = workers[name].submit(Timer.prepare, case)
        rois = {name: each.result() for name, each in started.items()}
        turns = [
            {name: each.submit(Timer.turn, clock).result() for name, each in workers.items()}
            for _ in range(rounds)
        ]
    best = {name: min(turn[name] for turn in turns) for name in named}
    rival = next(iter(best.values()))
    return [
        {"contender": name, "RoIs": rois[name], "ms": 1e3 * seconds, "speed-up": rival / seconds}
        for name, seconds in best.items()
    ]


def main(argv: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", default="Custom/reploss_R50_FPN.yaml")
    parser.add_argument("--size", type=int, nargs=2, default=(360, 640), metavar=("HEIGHT", "WIDTH"))
    parser.add_argument(
        "--work", nargs="+", choices=WORK, default=WORK, help="parts: a step with part pooling"
    )
    parser.add_argument("--before", type=Path, help="another checkout of this project: the rival for parts")
    parser.add_argument("--no-bf16", action="store_true", help="for a CPU that would only emulate it")
    parser.add_argument("--rounds", type=int, default=5, help="each contender's fastest turn counts")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine: count the calling thread's CPU time"
    )
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE", help="config keys and values")
    args = parser.parse_args(argv)
    if args.before and not (args.before / "projects/RepLoss/reploss").is_dir():
        parser.error(f"{args.before} is not a checkout of this project")
    if args.cpu_time:
        os.environ["OMP_WAIT_POLICY"] = "passive"  # Or the wait for a thread without a core would count.
    rows, clock = [], time.thread_time if args.cpu_time else time.perf_counter
    for work in args.work:
        case = Case(args.config_file, tuple(args.set), tuple(args.size), training=work != "inference")
        named = contenders(work, case, args.before)
        named = {name: each for name, each in named.items() if not (args.no_bf16 and each[0].half)}
        found = compare(named, args.rounds, clock)
        rows += [{"work": work} | row for row in found]
    print(", ".join(measuring.provenance("cuda" if torch.cuda.is_available() else "cpu").values()))
    print(tabulate(rows, "keys", "github", floatfmt=".2f"))
    return rows


if __name__ == "__main__":
    main()
