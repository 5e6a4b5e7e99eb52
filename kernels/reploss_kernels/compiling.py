"""Imported only while torch.compile traces, since the decorator takes a second to load."""

import torch

from .fused import find_obstacle


@torch.compiler.assume_constant_result
def obstacle_while_compiling(device: torch.device, name: str) -> str:
    """Runs for real, and leaves nothing in the graph."""
    return find_obstacle(device, name)
