"""Prints, as JSON, every kernel that the launcher can choose, compiled for one target without a GPU.

Run as a program of its own, because nothing compiles in a process that uses the interpreter.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict

import torch
import triton
from triton.backends.compiler import GPUTarget

from reploss_kernels import fused, gpu
from reploss_kernels.gpu.launch import Kernel, signature
from tests.kernels.harness import Backend, crowd, residuals

FLOATS = torch.float32, torch.float16, torch.bfloat16


def record_launches():
    """Every launch that the public functions make, grouped as the launcher's cache groups them."""
    launches = defaultdict(list)
    Kernel.__call__ = lambda kernel, images, programs, tensors, scalars: launches[
        kernel, tensors[0].dtype
    ].append((tensors, scalars))
    fused.INTERPRETED = True  # Lets CPU tensors through; the launcher has already seen the true value.
    fused.triton_fault = lambda device: ""
    backend = Backend("triton", "cpu")
    sizes, reductions = [(1, 1, 1), (2, 16, 16), (3, 700, 5)], ["mean", "sum", "none"]
    for first, rest, size, full, reduction in itertools.product(FLOATS, FLOATS, sizes, (0, 1), reductions):
        for inputs in (
            crowd(0, *size, classes=full * 2 or None, sigma_gt=1, sigma_box=full),
            residuals(0, *size, beta=full),
        ):
            if "proposals" in inputs and not full:
                inputs["proposals"] = None
            inputs["image_weights"] = torch.ones(size[0]) if full else None
            values, others = backend.place(inputs)
            for key, value in others.items():
                if torch.is_tensor(value):
                    others[key] = (
                        value.to(rest) if value.is_floating_point() else value.int() if full else value
                    )
            sum(backend.call(values.to(first), others, reduction=reduction)).sum().backward()
    return launches


def resources(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    return {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}


def main(name):
    target = GPUTarget("cuda", int(name[3:]), 32) if name.startswith("sm_") else GPUTarget("hip", name, 64)
    launches = record_launches()
    assert gpu.launch.INTERPRETED is False
    report = []
    for (kernel, dtype), calls in launches.items():
        compiled = kernel.compile(*calls[0], target)
        report.append(
            {
                "name": f"{compiled.name} {kernel.constants} {dtype}",
                "signatures": len({tuple(signature(tensors, scalars)) for tensors, scalars in calls}),
                "binary_bytes": len(compiled.kernel),
                "atomics": re.findall(r"\b(?:atom|red)\.\S+", compiled.asm.get("ptx", "")),
                **(resources(compiled.kernel) if "cubin" in compiled.asm else {}),
            }
        )
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
