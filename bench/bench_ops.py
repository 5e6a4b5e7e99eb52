"""Times RoIAlign, NMS, Soft-NMS and box matching on the CPU against their rivals, and prints tables.

lsnms and powerboxes take part if they are installed.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch.testing import assert_close

from speed import measuring
from speed.loss_cases import generated_scenes, real_scenes
from speed.op_cases import CASES, OURS

ROTATION = 4  # Inputs a case, so that no contender's branches are learnt by heart.
DIFFERING_SHARE = 0.002  # Of the rows kept. A rival may round an IoU or a score otherwise.


def check_agreement(op: str, ours: Any, theirs: Any) -> None:
    if op == "roi_align":
        narrow = ours[0].dtype == torch.bfloat16
        assert_close(ours, theirs, check_dtype=False, rtol=2**-8 if narrow else 1e-5, atol=1e-3)
    elif op == "match_boxes":
        assert_close(ours, theirs, rtol=0, atol=0)
    elif len(differing := set(ours.tolist()) ^ set(theirs.tolist())) > DIFFERING_SHARE * len(ours):
        raise AssertionError(f"{len(differing)} of the {len(ours)} rows kept differ")


def measure(op: str, case: str, scenes: list[torch.Tensor], seed: int, seconds: float) -> dict[str, float]:
    random = torch.Generator().manual_seed(seed)
    inputs = [CASES[op][case](scenes, random) for _ in range(1 if op == "roi_align" else ROTATION)]
    ours = inputs[0][OURS]()
    for name, call in inputs[0].items():
        if name != OURS:
            check_agreement(op, ours, call())
    return measuring.wall_times({name: [each[name] for each in inputs] for name in inputs[0]}, seconds, "cpu")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--match", default="", help="only the cases with this in their names")
    parser.add_argument("--annotations", type=Path, help="CityPersons' anno_train.mat, for real crowds")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contender and case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("output/bench"))
    arguments = parser.parse_args(argv)
    scenes = real_scenes(arguments.annotations) if arguments.annotations else generated_scenes()
    context = measuring.provenance("cpu") | {
        "crowds": "CityPersons" if arguments.annotations else "generated"
    }
    print(", ".join(f"{key}: {value}" for key, value in context.items()))

    rows = []
    for op in arguments.ops:
        table = []
        for case in (case for case in CASES[op] if arguments.match in case):
            times = measure(op, case, scenes, arguments.seed, arguments.seconds)
            rows += [
                {"op": op, "case": case, "contender": name, "wall_us": round(seconds * 1e6, 1), **context}
                for name, seconds in times.items()
            ]
            ours = times.pop(OURS)
            ratios = {
                f"Against {name}": f"{seconds / ours:.{int(seconds < 20 * ours)}f}x"
                for name, seconds in times.items()
            }
            table.append({f"`{op}`": case, "Ours, ms": f"{ours * 1e3:.3g}", **ratios})
        print(f"\n{tabulate(table, 'keys', 'github', disable_numparse=True)}", flush=True)
    measuring.write_csv(arguments.out / "ops_cpu.csv", rows)


if __name__ == "__main__":
    main()
