"""A tree of boxes with sixteen children a node, so that one vector step looks at all of a node's.

It is one table [nodes, FIELDS, WIDTH], laid out as a heap: lane i of node n describes node
WIDTH * n + 1 + i. A leaf's lanes are boxes. Any other lane holds what lies beneath it: the bounds
of the boxes' cores, the range of classes, and the best score with its row. So the root knows the best
box of all, and a box's neighbours are found without a look at the rest.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import ndarray

from ..cpu import lanes
from ..cpu.compiler import inlined
from ..cpu.lanes import WIDTH
from ..cpu.overlaps import AREA, BOTTOM, FAR, LEFT, NOWHERE, RIGHT, TOP, bounds, load_boxes, put_box, read_box

SCORE, ROW, CLASS, LAST_CLASS, FIELDS = range(AREA + 1, AREA + 6)
GONE = -FAR  # The score of a box that has been kept or dropped.
TINY_AREA = 1e-30
UNSORTED_BOXES = 8 * WIDTH  # Up to here, a look at every leaf costs less than sorting.
# Each byte with its bits spread to the even places, for Morton's order.
SPREAD = np.array([int(f"{byte:b}", 4) for byte in range(256)], np.uint32)


@inlined
def build(boxes: ndarray, scores: ndarray, classes: ndarray, inset: float) -> tuple[ndarray, int, ndarray]:
    """Returns the tree, its first leaf, and each row's place. `classes` count from 0, or are empty."""
    count = len(boxes)
    leaves = (count + WIDTH - 1) // WIDTH
    first_leaf = 0
    while first_leaf * (WIDTH - 1) + 1 < leaves:
        first_leaf = first_leaf * WIDTH + 1
    tree = np.empty((first_leaf + leaves, FIELDS, WIDTH), np.float32)
    for node in range(first_leaf + 1):
        _clear(tree, node if node < first_leaf else len(tree) - 1)

    places = _places(boxes, classes)
    for row in range(count):
        places[row] += first_leaf * WIDTH
        put_box(tree, places[row], read_box(boxes, row))
        leaf, lane = lanes.locate(places[row])
        tree[leaf, SCORE, lane], tree[leaf, ROW, lane] = scores[row], row
        tree[leaf, CLASS, lane] = tree[leaf, LAST_CLASS, lane] = classes[row] if len(classes) else 0
    for node in range(len(tree) - 1, 0, -1):
        below = load_boxes(tree, node)
        put_box(tree, node - 1, bounds(_core(below, inset) if node >= first_leaf else below))
        parent, lane = lanes.locate(node - 1)
        tree[parent, CLASS, lane] = lanes.smallest(lanes.load(tree, node, CLASS))
        tree[parent, LAST_CLASS, lane] = lanes.largest(lanes.load(tree, node, LAST_CLASS))
        report_best(tree, node)
    return tree, first_leaf, places


@inlined
def _clear(tree: ndarray, node: int) -> None:
    for field, value in enumerate(NOWHERE + (GONE, FAR, FAR, -FAR)):  # noqa: RUF005 (Numba cannot unpack)
        lanes.store(tree, node, field, lanes.full(value))


@inlined
def best(tree: ndarray, node: int) -> tuple:
    """The highest score beneath a node, and the first row that has it."""
    scores = lanes.load(tree, node, SCORE)
    score = lanes.largest(scores)
    return score, lanes.smallest(lanes.where(scores == score, lanes.load(tree, node, ROW), FAR))


@inlined
def report_best(tree: ndarray, node: int) -> None:
    parent, lane = lanes.locate(node - 1)
    tree[parent, SCORE, lane], tree[parent, ROW, lane] = best(tree, node)


@inlined
def _core(box: tuple, inset: float) -> tuple:
    """Boxes shrunk by `inset` of their size on each side.

    If an IoU exceeds t, the boxes still meet after an inset of t / (1 + t).
    """
    left, top, right, bottom, area = box
    # A tiny area is too coarsely rounded for that to hold.
    across = lanes.where(area > TINY_AREA, (right - left) * inset, 0)
    down = lanes.where(area > TINY_AREA, (bottom - top) * inset, 0)
    return left + across, top + down, right - across, bottom - down, area


@inlined
def search(
    tree: ndarray, first_leaf: int, box: tuple, label: float, inset: float, floor: float, found: ndarray
) -> tuple[int, int]:
    """Lists the nodes that may hold a box of class `label`, above `floor`, whose core meets that of `box`.

    Parents come before their children in `found`. Returns where its leaves start and end.
    """
    left, top, right, bottom, _ = _core((box[0], box[1], box[2], box[3], lanes.full(box[AREA])), inset)
    found[0], start, end = 0, 0, 1
    while start < end and found[start] < first_leaf:
        node = found[start]
        start += 1
        child = load_boxes(tree, node)
        children = lanes.bits(
            (right >= child[LEFT])
            & (child[RIGHT] >= left)
            & (bottom >= child[TOP])
            & (child[BOTTOM] >= top)
            & (lanes.load(tree, node, SCORE) > floor)
            & (label >= lanes.load(tree, node, CLASS))
            & (lanes.load(tree, node, LAST_CLASS) >= label)
        )
        while children:
            found[np.uintp(end)] = WIDTH * node + 1 + trailing_zeros(children)
            end += 1
            children &= children - 1
    return start, end


@inlined
def _places(boxes: ndarray, classes: ndarray) -> ndarray:
    """Each row's place in an order by class and then by Morton's curve. Only speed hangs on it."""
    count = len(boxes)
    if count <= UNSORTED_BOXES:
        return np.arange(count).astype(np.uint32)
    left = top = FAR
    right = bottom = -FAR
    width = height = np.float32(0)
    for row in range(count):
        box = read_box(boxes, row)
        if box[AREA] > 0:
            left, top = min(left, box[0]), min(top, box[1])
            right, bottom = max(right, box[2]), max(bottom, box[3])
            width, height = width + (box[2] - box[0]), height + (box[3] - box[1])
    groups = min(classes.max() + 1, count // WIDTH) if len(classes) else 1
    side = 1
    while 2 * side * side * groups <= count:
        side *= 2
    # Cells have the shape of the mean box.
    cells = np.float32(side / 2) / max((right - left) / width, (bottom - top) / height)
    across, down, last = cells / width, cells / height, np.float32(side - 1)

    places, starts = np.empty(count, np.uint32), np.zeros(groups * side * side + 1, np.uint32)
    for row in range(count):
        x = _spread((boxes[row, 0] - left + boxes[row, 2] - left) * across, last)
        y = _spread((boxes[row, 1] - top + boxes[row, 3] - top) * down, last)
        group = np.uint32(classes[row]) % np.uint32(groups) if groups > 1 else np.uint32(0)
        places[row] = np.int64(group) * side * side + 2 * y + x
        starts[places[row] + np.uint32(1)] += 1
    total = 0
    for cell in range(len(starts)):
        total += starts[cell]
        starts[cell] = total
    for row in range(count):
        cell = places[row]
        places[row] = starts[cell]
        starts[cell] += 1
    return places


@inlined
def _spread(position: float, last: float) -> np.int64:
    """In range for any position, NaN included."""
    inside = position if position > np.float32(0) else np.float32(0)
    cell = np.int64(inside if inside < last else last)
    return np.int64(SPREAD[cell & 255]) | np.int64(SPREAD[(cell >> 8) & 255]) << 16
