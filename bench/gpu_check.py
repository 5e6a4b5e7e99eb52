"""Checks and times the kernels on a GPU. Needs only torch, triton, numba and pytest.

Other options are passed on to bench_loss.py.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
# Out-of-range indices, ragged sizes and every loop's second turn.
MEMORY_TESTS = "triton and (past_the_last or odd_sizes or several_turns or one_tile or any_memory_layout)"


def stages(rehearse: bool, bench_options: list[str]) -> dict[str, list[str] | None]:
    tests = [*PYTEST, str(ROOT / "tests" / "kernels")]
    on_device = (
        "triton and by_hand"
        if rehearse
        else "(triton or cuda or on_gpu or trial) and not test_triton_compiles"
    )
    bench = [sys.executable, str(ROOT / "bench" / "bench_loss.py"), *bench_options]
    bench += (
        ["--device", "cpu", "--rehearse", "--no-compile", "--seconds", "0"]
        if rehearse
        else ["--device", "cuda"]
    )
    sanitizer = shutil.which("compute-sanitizer")
    memcheck = [sanitizer, "--error-exitcode", "1", *tests, "-k", MEMORY_TESTS] if sanitizer else None
    return {
        "values, syncs, determinism and graphs": [*tests, "-k", on_device],
        "compute-sanitizer": [*tests, "--collect-only", "-q", "-k", MEMORY_TESTS] if rehearse else memcheck,
        "benchmark": bench,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--rehearse", action="store_true", help="a short run through the interpreter, with no GPU"
    )
    arguments, bench_options = parser.parse_known_args()
    environment = dict(os.environ, PYTHONUNBUFFERED="1")
    sources = [ROOT / "kernels", ROOT / "projects" / "RepLoss", os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, sources)))
    if arguments.rehearse:
        environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    elif os.environ.get("TRITON_INTERPRET", "0") != "0":
        parser.error("TRITON_INTERPRET is set, so nothing would run on the GPU; unset it, or pass --rehearse")
    else:
        import torch

        if not torch.cuda.is_available():
            parser.error("PyTorch sees no GPU; --rehearse runs without one")

    outcomes = {}
    for name, command in stages(arguments.rehearse, bench_options).items():
        print(f"\n== {name}", flush=True)
        if command is None:
            outcomes[name] = "not installed"
            continue
        # Inside the caching allocator's large blocks, the sanitizer would miss a stray access.
        extra = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if name == "compute-sanitizer" else {}
        start = time.perf_counter()
        failed = subprocess.run(command, env={**environment, **extra}).returncode
        outcomes[name] = f"{'FAILED' if failed else 'passed'} in {time.perf_counter() - start:.0f} s"
    print("\nRehearsal only: nothing ran on a GPU." if arguments.rehearse else "")
    print("\n".join(f"{name}: {outcome}" for name, outcome in outcomes.items()))
    return any(outcome.startswith("FAILED") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
