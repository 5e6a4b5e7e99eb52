"""The paper's formulas with their derivatives, written once for the Triton and CPU backends."""

from ..formulas import Box, Tile, add, area, overlap, tl


def edge_share(larger: "Tile", smaller: "Tile") -> Tile:
    """The derivative of a maximum by its first argument; a tie splits it, as in PyTorch."""
    return tl.where(larger > smaller, 1.0, tl.where(larger == smaller, 0.5, 0.0))


def intersection_gradient(a: "Box", b: "Box", by_width: "Tile", by_height: "Tile") -> Box:
    """Carries derivatives by the intersection's width and height back to the corners of `a`."""
    return (
        -by_width * edge_share(a[0], b[0]),
        -by_height * edge_share(a[1], b[1]),
        by_width * edge_share(b[2], a[2]),
        by_height * edge_share(b[3], a[3]),
    )


def smooth_ln(x: "Tile", sigma: "Tile") -> tuple:
    """Smooth_ln and its slope."""
    knee = tl.minimum(x, sigma)
    rest = 1.0 - knee
    slope = 1.0 / rest
    # The last term returns what rounding took from `rest`, which is most of a tiny overlap.
    return (x - knee) * slope - tl.log(rest) + ((rest - 1.0) + knee) * slope, slope


def neighbour_iou(proposal: "Box", truth: "Box", eligible: "Tile") -> Tile:
    """The IoU that ranks a proposal's neighbours, divided exactly so that ties stay ties."""
    width, height, meet = overlap(proposal, truth)
    shared = width * height
    return tl.where(meet & eligible, tl.div_rn(shared, area(proposal) + area(truth) - shared), 0.0)


def rep_gt(box: "Box", neighbour: "Box", sigma: "Tile") -> tuple:
    """Smooth_ln(IoG) and its gradient by `box`. A neighbour without area gives zeros."""
    width, height, meet = overlap(box, neighbour)
    whole = tl.where(meet, area(neighbour), 1.0)
    value, slope = smooth_ln(tl.div_rn(tl.where(meet, width * height, 0.0), whole), sigma)
    by_shared = tl.where(meet, slope / whole, 0.0)
    return value, intersection_gradient(box, neighbour, by_shared * height, by_shared * width)


def rep_box(a: "Box", b: "Box", rivals: "Tile", sigma: "Tile") -> tuple:
    """Smooth_ln(IoU), 1 if the pair counts, and the gradient by `a`. Zeros unless `rivals`."""
    width, height, meet = overlap(a, b)
    counts = meet & rivals
    shared = width * height
    per_union = tl.where(counts, 1.0 / (area(a) + area(b) - shared), 0.0)
    iou = shared * per_union
    value = iou
    # At sigma = 0, the paper's best, Smooth_ln is the identity and every pair saves a logarithm.
    if sigma > 0.0:
        value, slope = smooth_ln(iou, sigma)
        per_union = per_union * slope
    by_union = iou * per_union
    by_shared = per_union + by_union
    by_x = by_union * (a[3] - a[1])
    by_y = by_union * (a[2] - a[0])
    inner = intersection_gradient(a, b, by_shared * height, by_shared * width)
    return value, tl.where(counts, 1.0, 0.0), add(inner, (by_x, by_y, -by_x, -by_y))
