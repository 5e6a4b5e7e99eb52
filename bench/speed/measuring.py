"""Timers, counters and the record of where a measurement was made."""

import csv
import gc
import platform
import statistics
import subprocess
import time
import tracemalloc
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], Any]
MIN_ROUNDS = 3
TURN_SECONDS = 0.01


def _seconds_per_call(calls: Sequence[Call], count: int, offset: int, device: str) -> float:
    wait = torch.get_device_module(device).synchronize
    turn = [calls[(offset + step) % len(calls)] for step in range(count)]
    wait()
    start = time.perf_counter()
    for call in turn:
        call()
    wait()
    return (time.perf_counter() - start) / count


def wall_times[Key: Hashable](
    rotations: Mapping[Key, Sequence[Call]], seconds: float, device: str
) -> dict[Key, float]:
    """Median seconds a call. The contenders take turns, so a change of load reaches them all.

    Each contender has a call for each input and gets about `seconds` in all. A turn covers every
    input equally often, unless single calls are too slow for that.
    """
    counts, samples = {}, {}
    for key, calls in rotations.items():
        once = _seconds_per_call(calls, 1, 0, device)
        laps = max(1, round(TURN_SECONDS / once / len(calls)))
        counts[key] = laps * len(calls) if once * len(calls) * MIN_ROUNDS < seconds else 1
        samples[key] = list[float]()
    while waiting := [
        k for k, done in samples.items() if len(done) < MIN_ROUNDS or sum(done) * counts[k] < seconds
    ]:
        for key in waiting:
            samples[key].append(_seconds_per_call(rotations[key], counts[key], len(samples[key]), device))
    return {key: statistics.median(times) for key, times in samples.items()}


def device_work(calls: Sequence[Call]) -> tuple[float, float]:
    """Seconds that a GPU spends in kernels, and launches, for each call."""
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for call in calls:
            call()
        torch.cuda.synchronize()
    times = [event.device_time for event in profiler.events() if event.device_type.name == "CUDA"]
    return sum(times) / 1e6 / len(calls), len(times) / len(calls)


def peak_bytes(call: Call, device: str) -> int:
    """Beyond the inputs. On the CPU, PyTorch's peak plus that of NumPy and Numba."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    gc.collect()  # Older tensors, freed during the call, would be taken off its peak.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as profiler:
        tracemalloc.start()
        call()
        traced = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return traced + max(accumulate(changes), default=0)


def captured(call: Call) -> Call:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = call()

    def replay() -> Any:
        graph.replay()
        return outputs

    return replay


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return ""


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def provenance(device: str, commit: str | None = None) -> dict[str, str]:
    describe = "git describe --always --dirty"
    found = subprocess.run(describe, shell=True, cwd=Path(__file__).parent, capture_output=True, text=True)
    return {
        "hardware": torch.cuda.get_device_name() if device == "cuda" else _processor(),
        "host": f"{_processor()}, {torch.get_num_threads()} threads",
        "python": platform.python_version(),
        **{package: _version(package) for package in ("torch", "triton", "numba")},
        "commit": commit or found.stdout.strip(),
    }


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
