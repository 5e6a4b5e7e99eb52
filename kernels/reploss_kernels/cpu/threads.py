"""Runs a kernel's parts on PyTorch's number of threads.

Numba's own pools either kill a forked process or abort when two threads call at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="reploss")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_parts(kernel: Callable, parts: int, *arguments: Any) -> None:
    """Calls `kernel(first, step, *arguments)` so that each part falls to exactly one call."""
    threads = min(parts, torch.get_num_threads())
    others = [_pool().submit(kernel, first, threads, *arguments) for first in range(1, threads)]
    kernel(0, threads, *arguments)
    for other in others:
        other.result()
