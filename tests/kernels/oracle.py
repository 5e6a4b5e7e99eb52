"""The losses as plain loops in float64, sharing nothing with the package.

Gradients come from forward-mode differentiation, not from derivatives worked out by hand.
"""

import math
from collections import defaultdict

import torch


class Dual:
    """A number with its partial derivatives, keyed by (row, coordinate)."""

    def __init__(self, value, partials=()):
        self.value, self.partials = value, dict(partials)

    def __add__(self, other):
        return combine(self.value + other.value, (1, self), (1, other))

    def __sub__(self, other):
        return combine(self.value - other.value, (1, self), (-1, other))

    def __mul__(self, other):
        return combine(self.value * other.value, (other.value, self), (self.value, other))

    def __truediv__(self, other):
        return combine(
            self.value / other.value, (1 / other.value, self), (-self.value / other.value**2, other)
        )


def combine(value, *weighted):
    partials = defaultdict(float)
    for weight, number in weighted:
        for key, partial in number.partials.items():
            partials[key] += weight * partial
    return Dual(value, partials)


def average(numbers, count):
    if not count:
        return Dual(0.0)
    return combine(math.fsum(n.value for n in numbers) / count, *((1 / count, n) for n in numbers))


def pick(choose, a, b):
    if a.value == b.value:
        return combine(a.value, (0.5, a), (0.5, b))
    return choose(a, b, key=lambda number: number.value)


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def intersection(a, b):
    width = pick(min, a[2], b[2]) - pick(max, a[0], b[0])
    height = pick(min, a[3], b[3]) - pick(max, a[1], b[1])
    return width * height if width.value > 0 and height.value > 0 else None


def iou(a, b):
    shared = intersection(a, b)
    return shared and shared / (area(a) + area(b) - shared)


def smooth_ln(x, sigma):
    sigma = min(sigma, 0.999)
    if x.value <= sigma:
        return combine(-math.log1p(-x.value), (1 / (1 - x.value), x))
    return (x - Dual(sigma)) / Dual(1 - sigma) - Dual(math.log1p(-sigma))


def smooth_l1(x, beta):
    if abs(x.value) < beta:
        return Dual(0.5 / beta) * x * x
    return pick(max, x, Dual(0.0) - x) - Dual(beta / 2)


def variables(rows, target):
    return {
        row: [Dual(value, {(row, k): 1.0}) for k, value in enumerate(rows[row])]
        for row in range(len(rows))
        if target[row] >= 0
    }


def image_repulsion(pred, truth, target, proposals, classes, sigma_gt, sigma_box):
    boxes = variables(pred, target)
    truth = [[Dual(value) for value in box] for box in truth]
    gt_terms, box_terms = [], []
    for row, box in boxes.items():
        own = target[row]
        neighbour, best = None, 0.0
        for index, other in enumerate(truth):
            if index != own and classes[index] == classes[own]:
                overlap = iou([Dual(value) for value in proposals[row]], other)
                if overlap and overlap.value > best:
                    neighbour, best = other, overlap.value
        if neighbour and (shared := intersection(box, neighbour)):
            gt_terms.append(smooth_ln(shared / area(neighbour), sigma_gt))
        for later, other in boxes.items():
            rivals = later > row and target[later] != own and classes[target[later]] == classes[own]
            if rivals and (overlap := iou(box, other)):
                box_terms.append(smooth_ln(overlap, sigma_box))
    return average(gt_terms, len(boxes)), average(box_terms, len(box_terms))


def image_compactness(residuals, target, beta):
    groups = defaultdict(list)
    for row, residual in variables(residuals, target).items():
        groups[target[row]].append(residual)
    groups = [group for group in groups.values() if len(group) > 1]
    costs = [
        smooth_l1(average([r[k] for r in group], len(group)), beta) for group in groups for k in range(4)
    ]
    return (average(costs, len(groups)),)


def as_tensors(images, shape):
    """Values [terms, B] and gradients [terms, B, N, 4]."""
    values = torch.tensor([[term.value for term in terms] for terms in images], dtype=torch.float64).T
    gradients = torch.zeros(len(values), *shape, dtype=torch.float64)
    for image, terms in enumerate(images):
        for index, term in enumerate(terms):
            for (row, k), partial in term.partials.items():
                gradients[index, image, row, k] = partial
    return values, gradients


def repulsion(
    pred_boxes, gt_boxes, target_index, proposals=None, gt_classes=None, sigma_gt=0.9, sigma_box=0.0
):
    proposals = pred_boxes if proposals is None else proposals
    classes = torch.zeros(gt_boxes.shape[:2]) if gt_classes is None else gt_classes
    columns = (tensor.tolist() for tensor in (pred_boxes, gt_boxes, target_index, proposals, classes))
    images = [image_repulsion(*image, sigma_gt, sigma_box) for image in zip(*columns, strict=True)]
    return as_tensors(images, pred_boxes.shape)


def compactness(residuals, target_index, num_targets, beta=1.0):
    images = zip(residuals.tolist(), target_index.tolist(), strict=True)
    return as_tensors([image_compactness(*image, beta) for image in images], residuals.shape)
