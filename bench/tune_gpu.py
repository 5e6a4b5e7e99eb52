"""Times the Triton kernels' tile sizes on a GPU, as replays of a CUDA graph of the forward pass."""

import argparse
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from tabulate import tabulate

from reploss_kernels.compactness import gpu as compactness
from reploss_kernels.gpu.launch import Kernel
from reploss_kernels.repulsion import gpu as repulsion
from speed import loss_contenders, measuring
from speed.loss_cases import CASES, generated_scenes, make_batches

KERNELS: dict[str, tuple[Any, str]] = {
    "repulsion": (repulsion, "LINEAR"),
    "compactness": (compactness, "COMPACT"),
}


class Tile(NamedTuple):
    loss: str
    warps: int
    registers: int
    sizes: dict[str, int]
    programs: int


def tiles() -> Iterator[Tile]:
    for warps, rows, columns in product((1, 2, 4, 8), (1, 2, 4, 8, 16, 32), (16, 32, 64, 128, 256)):
        if (each_thread := rows * columns // (32 * warps)) in (1, 2, 4, 8):
            registers = (
                96 if each_thread == 1 else 128 if each_thread == 2 else 168 if each_thread == 4 else 255
            )
            yield Tile("repulsion", warps, registers, {"ROWS": rows, "COLUMNS": columns}, 8192 // warps)
    for warps, columns in product((1, 2, 4, 8, 16), (256, 512, 1024, 2048, 4096)):
        if 1 <= columns // (32 * warps) <= 8:
            yield Tile("compactness", warps, 128, {"COLUMNS": columns}, 2048)


def graphs(tile: Tile, cases: list[list[Any]]) -> list[measuring.Call]:
    """One for each case, each checked against the shipped tile."""
    module, name = KERNELS[tile.loss]
    shipped = getattr(module, name)
    kernel = Kernel(shipped.function, tile.warps, tile.registers, **shipped.constants | tile.sizes)
    captured = []
    for (batch,) in cases:
        call = torch.no_grad()(loss_contenders.fused(tile.loss, "triton")(batch))
        wanted = call()
        with patch.object(module, "MAX_PROGRAMS", tile.programs), patch.object(module, name, kernel):
            torch.testing.assert_close(call(), wanted, rtol=1e-4, atol=0)
            captured.append(measuring.captured(call))
            captured[-1].kernel = kernel  # type: ignore[attr-defined]  # Freeing it would unload its code.
    return captured


def fill_cache(tile: Tile) -> None:
    graphs(tile, [make_batches(CASES[0], generated_scenes(8), 1, "cuda")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=8, help="processes that compile")
    parser.add_argument("--compile-only", action="store_true")
    arguments = parser.parse_args()
    if arguments.jobs > 1:
        with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
            list(pool.map(fill_cache, tiles()))
    if arguments.compile_only:
        return
    cases, rows = [make_batches(case, generated_scenes(), 1, "cuda") for case in CASES], []
    for tile in tiles():
        calls = {case.name: [graph] for case, graph in zip(CASES, graphs(tile, cases), strict=True)}
        times = {name: 1e6 * seconds for name, seconds in measuring.wall_times(calls, 0.01, "cuda").items()}
        rows.append({"loss": tile.loss, "warps": tile.warps, "sizes": tuple(tile.sizes.values())} | times)
    print(f"{torch.cuda.get_device_name()}: microseconds\n{tabulate(rows, 'keys', floatfmt='.1f')}")


if __name__ == "__main__":
    main()
