"""Both kinds of NMS on the CPU: take the best box from a tree, then lower its neighbours' scores."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..checks import MAX_ROWS
from ..cpu import lanes
from ..cpu.compiler import inlined, kernel
from ..cpu.lanes import WIDTH
from ..cpu.overlaps import AREA, FAR, get_box, iou
from .ranking import falling_rows
from .reference import check_finite, ranks
from .tree import CLASS, GONE, SCORE, best, build, report_best, search

HARD, LINEAR = -1.0, 0.0  # In place of the Gaussian's sigma.
NOT_FINITE = -1  # In place of the number kept.
PATIENCE = 64
NO_CLASSES, NO_SCORES = np.empty(0, np.int64), np.empty(0, np.float32)


def nms(boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None, limit: int) -> Tensor:
    corners, labels, rows = _arrays(boxes, classes)
    count = NOT_FINITE
    if scores.dtype == torch.float32:
        count = _suppress(corners, _array(scores), labels, threshold, HARD, GONE, limit, rows, NO_SCORES)
    if count == NOT_FINITE:
        return nms(boxes, ranks(scores).float(), threshold, classes, limit)
    return torch.from_numpy(rows[:count])


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    limit: int,
) -> tuple[Tensor, Tensor]:
    corners, labels, rows = _arrays(boxes.cpu(), None if classes is None else classes.cpu())
    values, final = _array(scores.cpu()), np.empty(len(rows), np.float32)
    count = _suppress(corners, values, labels, threshold, sigma, np.float32(min_score), limit, rows, final)
    if count == NOT_FINITE:
        check_finite(scores)
    return torch.from_numpy(rows[:count]).to(boxes.device), torch.from_numpy(final[:count]).to(boxes.device)


def _array(tensor: Tensor) -> ndarray:
    return tensor.contiguous().numpy()


def _arrays(boxes: Tensor, classes: Tensor | None) -> tuple[ndarray, ndarray, ndarray]:
    """The boxes, their classes as numbers that fp32 holds exactly, and room for the rows kept."""
    corners, labels = _array(boxes), NO_CLASSES
    if len(corners) > MAX_ROWS:
        raise ValueError(f"boxes has {len(corners):,} rows; the limit is {MAX_ROWS:,}")
    if classes is not None and len(corners):
        labels = _array(classes.long())
        if not _are_small(labels):
            labels = np.unique(labels, return_inverse=True)[1]
    return corners, labels, np.empty(len(corners), np.int64)


@kernel
def _are_small(labels: ndarray) -> bool:
    union = 0
    for index in range(len(labels)):
        union |= labels[index]
    return 0 <= union < MAX_ROWS


@kernel
def _suppress(
    boxes: ndarray,
    scores: ndarray,
    classes: ndarray,
    threshold: float,
    sigma: float,
    floor: float,
    limit: int,
    rows: ndarray,
    final: ndarray,
) -> int:
    """Writes the rows kept and, unless it is hard NMS, their final scores. Returns their number."""
    finite = True
    for row in range(len(scores)):
        finite &= abs(scores[row]) < FAR
    if not finite:
        return NOT_FINITE
    if len(boxes) == 0:
        return 0
    cut = np.float32(threshold)
    if sigma != HARD:
        for row in range(len(scores)):
            final[row] = max(scores[row], np.float32(0))
    elif cut > threshold:
        cut = np.nextafter(cut, -FAR)  # torchvision compares an fp32 IoU with a double.
    inset = np.float32(0.999 * min(threshold, 1) / (1 + threshold))  # Less a margin for rounding.

    tree, first_leaf, places = build(boxes, scores if sigma == HARD else final, classes, inset)
    found = np.empty(len(tree), np.uint32)
    most = min(limit, len(boxes))
    # Asking the tree for its best box is slow. Hard NMS changes no score, so a long run sorts them instead.
    patience = PATIENCE + len(boxes) // 32
    if sigma != HARD or most < 2 * patience:
        patience = most
    for count in range(patience):
        score, first = best(tree, 0)
        if not score > floor:
            return count
        rows[count] = np.int64(first)
        if sigma != HARD:
            final[count] = score
        _keep(tree, first_leaf, places[np.uint32(first)], (cut, inset, sigma, floor), found, True)
    count = patience
    if count < most:
        for row in falling_rows(scores):
            leaf, lane = lanes.locate(places[row])
            if count < most and tree[leaf, SCORE, lane] > GONE:
                rows[count] = row
                count += 1
                _keep(tree, first_leaf, places[row], (cut, inset, sigma, floor), found, False)
    return count


@inlined
def _keep(tree: ndarray, first_leaf: int, place: int, rule: tuple, found: ndarray, report: bool) -> None:
    """Takes a box out and lowers its neighbours' scores. With `report`, each node's best stays true."""
    cut, inset, sigma, floor = rule
    node, lane = lanes.locate(place)
    box, label = get_box(tree, place), tree[node, CLASS, lane]
    tree[node, SCORE, lane] = GONE
    above = np.int64(node)
    while report and above:
        report_best(tree, above)
        above = (above - 1) // WIDTH

    changed = False
    start, end = search(tree, first_leaf, box, label, inset, floor, found) if box[AREA] > 0 else (0, 0)
    for index in range(start, end):
        leaf = found[index]
        overlap, old = iou(tree, leaf, box), lanes.load(tree, leaf, SCORE)
        hit = (overlap > cut) & (old > floor) & (lanes.load(tree, leaf, CLASS) == label)
        if lanes.any_lane(hit):
            if sigma == HARD:
                new = lanes.full(GONE)
            elif sigma == LINEAR:
                new = old * (1 - overlap)
            else:
                new = old * lanes.exp(-(overlap * overlap) / sigma)
            lanes.store(tree, leaf, SCORE, lanes.where(hit, new, old))
            changed = report
            if report and leaf:
                report_best(tree, np.int64(leaf))
    for index in range(start - 1 if changed else 0, 0, -1):
        report_best(tree, np.int64(found[index]))
