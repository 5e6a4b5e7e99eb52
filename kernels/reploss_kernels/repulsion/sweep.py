"""RepGT and RepBox with their gradients: a left-to-right sweep that meets each nearby pair once."""

from numpy import ndarray

from ..cpu import lanes
from ..cpu.compiler import bind, inlined, kernel
from ..cpu.lanes import WIDTH
from ..formulas import Box
from . import formulas as own_formulas
from .ordering import BOX, BROKEN, CLASS, FIRST_BLOCK, PADDING, PLACE, POSITIVES, PROPOSAL, REACH, TARGET

formulas = bind(own_formulas)


@inlined
def load_box(table: ndarray, block: int, field: int) -> Box:
    return (
        lanes.load(table, block, field),
        lanes.load(table, block, field + 1),
        lanes.load(table, block, field + 2),
        lanes.load(table, block, field + 3),
    )


@inlined
def store_box(table: ndarray, block: int, box: Box) -> None:
    for corner in range(4):
        lanes.store(table, block, corner, box[corner])


@inlined
def _spread_box(corners: ndarray) -> Box:
    return lanes.full(corners[0]), lanes.full(corners[1]), lanes.full(corners[2]), lanes.full(corners[3])


@inlined
def _repel_truths(table: ndarray, block: int, truth: ndarray, labels: ndarray, sigma: float) -> tuple:
    """RepGT for one block of positives. Unused lanes hold boxes without area, which meet nothing."""
    proposal = load_box(table, block, PROPOSAL)
    target, label = lanes.load(table, block, TARGET), lanes.load(table, block, CLASS)
    best = lanes.full(0)
    neighbour = best, best, best, best
    for index in range(len(truth)):
        if labels[index] == PADDING:
            continue
        other = _spread_box(truth[index])
        eligible = (target != index) & (label == labels[index])
        if lanes.any_lane(eligible & formulas.overlap(proposal, other)[2]):
            iou = formulas.neighbour_iou(proposal, other, eligible)
            closer = iou > best
            best = lanes.where(closer, iou, best)
            neighbour = (
                lanes.where(closer, other[0], neighbour[0]),
                lanes.where(closer, other[1], neighbour[1]),
                lanes.where(closer, other[2], neighbour[2]),
                lanes.where(closer, other[3], neighbour[3]),
            )
    return formulas.rep_gt(load_box(table, block, BOX), neighbour, sigma)


@inlined
def _repel_boxes(table: ndarray, first: int, block: int, sigma: float, gradient: ndarray) -> tuple:
    """RepBox between each box of one block and the boxes after it; both sides get their gradient."""
    zero = lanes.full(0)
    values = pairs = zero
    for lane in range(WIDTH):
        box = _spread_box(table[block, BOX : BOX + 4, lane])
        target, label, place = (
            table[block, TARGET, lane],
            table[block, CLASS, lane],
            table[block, PLACE, lane],
        )
        own, value_sum = (zero, zero, zero, zero), zero
        for later in range(block, first + int(table[block, REACH, lane])):
            other = load_box(table, later, BOX)
            rivals = (lanes.load(table, later, TARGET) != target) & (lanes.load(table, later, CLASS) == label)
            rivals = rivals & (lanes.load(table, later, PLACE) > place)
            if lanes.any_lane(rivals & formulas.overlap(box, other)[2]):
                value, counted, by_box = formulas.rep_box(box, other, rivals, sigma)
                by_other = formulas.rep_box(other, box, rivals, sigma)[2]  # LLVM shares the common work.
                value_sum, pairs, own = value_sum + value, pairs + counted, formulas.add(own, by_box)
                store_box(gradient, later, formulas.add(load_box(gradient, later, 0), by_other))
        values = values + value_sum
        for corner in range(4):
            gradient[block, corner, lane] += lanes.total(own[corner])
    return lanes.total(values), lanes.total(pairs)


@kernel
def sweep(
    first_part: int,
    step: int,
    table: ndarray,
    directory: ndarray,
    truth: ndarray,
    labels: ndarray,
    gradients: ndarray,
    sums: ndarray,
    sigma_gt: float,
    sigma_box: float,
) -> None:
    """Parts take the blocks in turn, which shares out dense and sparse regions evenly."""
    parts = len(sums)
    for part in range(first_part, parts, step):
        by_box, by_truth = gradients[part], gradients[parts]
        by_box.fill(0)
        for image in range(len(directory)):
            if directory[image, BROKEN]:
                continue
            first = directory[image, FIRST_BLOCK]
            end = first - (-directory[image, POSITIVES] // WIDTH)
            own_truth, own_labels = truth[image], labels[image]
            for block in range(first + (part - first) % parts, end, parts):
                value, gradient = _repel_truths(table, block, own_truth, own_labels, sigma_gt)
                store_box(by_truth, block, gradient)
                if sigma_box > 0:
                    box_sum, pairs = _repel_boxes(table, first, block, sigma_box, by_box)
                else:  # A second copy of the loop, compiled without the logarithm.
                    box_sum, pairs = _repel_boxes(table, first, block, 0.0, by_box)
                sums[part, image, 0] += lanes.total(value)
                sums[part, image, 1] += box_sum
                sums[part, image, 2] += pairs
