"""Prints, as JSON, what reaches a recording driver from our launcher and from Triton's own call.

Run as a program of its own, because nothing compiles in a process that uses the interpreter.
"""

import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from reploss_kernels import fused
from reploss_kernels.gpu.launch import Kernel
from tests.kernels.harness import Backend, crowd, residuals

TENSORS_DEVICE = -1  # What `get_device` gives for a CPU tensor.


class Recorder:
    """A driver with two devices, of which the tensors' is not the current one."""

    def __init__(self):
        self.device, self.launches = 0, []
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 49152},
            load_binary=lambda name, binary, shared, device: (1, [name, device], 0, 0, 1024),
            unload_module=lambda module: None,
        )

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return f"stream of {device}"

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, packed, launch_metadata, on_enter, on_exit, *arguments):
            addresses = [value.data_ptr() if torch.is_tensor(value) else value for value in arguments]
            self.launches.append([[x, y, z], stream, function, metadata.num_warps, addresses])

        return launch

    @contextmanager
    def using(self, device):
        before, self.device = self.device, device
        yield
        self.device = before


def main():
    driver, calls, launch = Recorder(), [], Kernel.__call__
    triton.runtime.driver.set_active(driver)
    fused.INTERPRETED, fused.triton_fault = True, lambda device: ""  # Lets CPU tensors through.
    Kernel.__call__ = lambda *call: calls.append(call)
    backend = Backend("triton", "cpu")
    for inputs in (crowd(0, 3, 700, classes=2), residuals(0, 3, 700)):
        sum(backend.call(*backend.place(inputs))).backward()
    Kernel.__call__ = launch
    torch.cuda.current_device, torch.cuda.device = driver.get_current_device, driver.using

    report = []
    for kernel, images, programs, tensors, scalars in calls:
        kernel(images, programs, tensors, scalars)
        with driver.using(TENSORS_DEVICE):
            kernel.function[images, programs](*tensors, *scalars, **kernel.constants, **kernel.options)
        (compiled,) = kernel.compiled.values()
        report.append(
            {
                "ours": driver.launches[-2],
                "tritons": driver.launches[-1],
                "given": ["Tensor"] * len(tensors) + [type(scalar).__name__ for scalar in scalars],
                "parameters": re.findall(r"^\s*\.param \.(\w+)", compiled.asm["ptx"], re.MULTILINE),
            }
        )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
