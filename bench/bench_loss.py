"""Times the fused losses against the PyTorch reference, eager and under torch.compile."""

import argparse
import os
import resource
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from reploss_kernels.fused import INTERPRETED
from speed import loss_contenders, loss_report, measuring
from speed.loss_cases import CASES, Batch, Case, generated_scenes, make_batches, real_scenes
from speed.measuring import Call

LOSSES = ["repulsion", "compactness"]
PASSES = ["forward", "forward+backward"]
ROTATION = 8
TINY = Case("tiny", 2, 12, 6, scattered=True)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [case.name for case in CASES]
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument(
        "--annotations", type=Path, help="CityPersons annotations; by default, generated crowds"
    )
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument(
        "--cases", nargs="+", choices=names, default=names, metavar="CASE", help=", ".join(names)
    )
    parser.add_argument("--seconds", type=float, default=0.5, help="timing for each contender at each size")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--out", type=Path, default=Path("output/bench"), help="folder for the CSV and the plot"
    )
    parser.add_argument("--commit", help="to record, where this is a copy without its git history")
    parser.add_argument("--rehearse", action="store_true", help="one tiny size through Triton's interpreter")
    arguments = parser.parse_args(argv)
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device; use --device cpu")
    if INTERPRETED and arguments.device == "cuda":
        parser.error("TRITON_INTERPRET is set, and the interpreter's timings are not Triton's; unset it")
    if arguments.annotations and not arguments.annotations.exists():
        parser.error(f"{arguments.annotations} does not exist")
    return arguments


def limit_memory() -> None:
    """So that a dense reference too large for the machine raises, where the system would kill us."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    resource.setrlimit(
        resource.RLIMIT_DATA, (int(0.75 * physical), resource.getrlimit(resource.RLIMIT_DATA)[1])
    )


def with_backward(forward: Callable, values: Tensor, upstream: list[Tensor]) -> tuple[Tensor, ...]:
    terms = forward()
    return *torch.autograd.grad(terms, values, upstream), *terms


def results_of(call: Call) -> list[Tensor] | None:
    """None when memory runs out."""
    try:
        return [result.detach().clone() for result in call()]
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "allocate" not in str(error):
            raise
        return None


def check_agreement(name: str, actual: list[Tensor], wanted: list[Tensor]) -> None:
    for result, true in zip(actual, wanted, strict=True):
        error = float((result - true).norm() / true.norm())
        if not error < 1e-3:
            sys.exit(f"{name} differs from the fused result by {error:.1e}, so nothing was timed")


def prepare_calls(
    loss: str, batches: list[Batch], arguments: argparse.Namespace
) -> dict[tuple[str, str], list[Call]]:
    """For each contender and kind of pass, a call for each batch."""
    contenders = {
        "fused": loss_contenders.fused(loss, "triton" if arguments.rehearse else "auto"),
        "eager": loss_contenders.reference(loss, compiled=False),
        "floor": loss_contenders.floor(loss),
    }
    if not arguments.no_compile:
        torch.compiler.reset()
        contenders["compiled"] = loss_contenders.reference(loss, compiled=True)
    upstream = [torch.full((), 0.5, device=arguments.device)] * (2 if loss == "repulsion" else 1)
    calls: dict[tuple[str, str], list[Call]] = {}
    for name, contender in contenders.items():
        calls[name, PASSES[0]] = [contender(batch) for batch in batches]
        calls[name, PASSES[1]] = [
            partial(
                with_backward, contender(batch), loss_contenders.differentiable_input(loss, batch), upstream
            )
            for batch in batches
        ]
    return calls


def measure(loss: str, batches: list[Batch], arguments: argparse.Namespace) -> list[dict[str, Any]]:
    device, calls = arguments.device, prepare_calls(loss, batches, arguments)
    wanted = results_of(calls["fused", PASSES[1]][0])
    assert wanted is not None
    unfit, rivals = [], 0
    for name in [name for name in ("eager", "compiled") if (name, PASSES[1]) in calls]:
        if actual := results_of(calls[name, PASSES[1]][0]):
            check_agreement(name, actual, wanted)
            rivals += 1
        else:
            unfit.append(name)
            del calls[name, PASSES[0]], calls[name, PASSES[1]]

    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for key, rotation in calls.items():
        rows[key] = {
            "status": "ok",
            "checked": rivals > 0,
            "peak_bytes": measuring.peak_bytes(rotation[-1], device),
        }
        if device == "cuda":
            seconds, launches = measuring.device_work(rotation)
            rows[key] |= {"device_us": round(seconds * 1e6, 1), "launches": launches}
    for name, passes in [key for key in calls if device == "cuda" and key[0] in ("fused", "compiled")]:
        key = f"{name}-graph", passes
        calls[key], rows[key] = list(map(measuring.captured, calls[name, passes])), dict(rows[name, passes])
        if passes == PASSES[1]:
            check_agreement(key[0], [result.detach() for result in calls[key][0]()], wanted)
    for key, seconds in measuring.wall_times(calls, arguments.seconds, device).items():
        rows[key]["wall_us"] = round(seconds * 1e6, 1)
    rows |= {(name, passes): {"status": "out of memory"} for name in unfit for passes in PASSES}
    return [{"contender": name, "passes": passes, **row} for (name, passes), row in rows.items()]


def main(argv: list[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    if arguments.device == "cpu":
        limit_memory()
    scenes = real_scenes(arguments.annotations) if arguments.annotations else generated_scenes()
    context = measuring.provenance(arguments.device, arguments.commit)
    context["crowds"] = "CityPersons" if arguments.annotations else "generated"
    if arguments.rehearse:
        context["hardware"] = "a rehearsal, whose timings mean nothing"
    print(", ".join(f"{key}: {value}" for key, value in context.items()))

    rows = []
    path = arguments.out / f"loss_{arguments.device}.csv"
    for loss in arguments.losses:
        for case in (
            [TINY] if arguments.rehearse else [case for case in CASES if case.name in arguments.cases]
        ):
            print(f"timing {loss} at {case.name}", file=sys.stderr, flush=True)
            batches = make_batches(case, scenes, 1 if arguments.rehearse else ROTATION, arguments.device)
            rows += [
                {"loss": loss, "case": case.name, **row, **context}
                for row in measure(loss, batches, arguments)
            ]
            measuring.write_csv(path, rows)
        for passes in PASSES:
            print(f"\n{loss_report.table(rows, loss, passes)}", flush=True)
    print(f"\nWrote {path}")
    if find_spec("matplotlib"):
        loss_report.plot(rows, path.with_suffix(".png"))
        print(f"Wrote {path.with_suffix('.png')}")


if __name__ == "__main__":
    main()
