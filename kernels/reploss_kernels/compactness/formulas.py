"""The paper's formula with its derivative, written once for the Triton and CPU backends."""

from ..formulas import Tile, tl


def compactness(total: "Tile", members: "Tile", beta: "Tile") -> tuple:
    """Smooth L1 of a target's mean residual, and its derivative by one member's residual."""
    per_member = tl.where(members > 1.0, 1.0 / tl.maximum(members, 1.0), 0.0)
    mean = total * per_member
    size = tl.maximum(mean, -mean)
    # Beyond beta this is the sign; the floor keeps 0 / 0 out of plain L1.
    slope = mean / tl.maximum(tl.maximum(size, beta), 1e-30)
    return tl.where(size < beta, 0.5 * mean * slope, size - 0.5 * beta), slope * per_member
