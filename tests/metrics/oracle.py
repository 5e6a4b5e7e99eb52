"""The protocols as plain loops, sharing no code with the product, and random scenes full of ties."""

import itertools
import math

import numpy as np

from reploss.datasets import Annotations, Detections

SIZE = (200, 160)


def random_scene(seed, images=6, classes=1, most_boxes=7, most_detections=12):
    """Boxes on a coarse grid and few distinct scores, so that exact ties and thresholds are common."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.integers(-1, 4, (count, 2)) * (10, 15) + rng.choice([0, 0, 130], (count, 1)) * (1, 0)
        return np.column_stack(
            [corners + 10, rng.choice([20, 30, 40, 60], count), rng.choice([40, 50, 60, 75, 100], count)]
        )

    image_index = np.repeat(np.arange(images), rng.integers(0, most_boxes + 1, images))
    count = len(image_index)
    annotations = Annotations.from_arrays(
        range(1, images + 1),
        image_index,
        boxes(count),
        ignore=rng.random(count) < 0.2,
        is_region=np.zeros(count, bool),
        visibility=rng.choice([0.2, 0.65, 0.9, 1, np.inf], count),
        classes=rng.integers(0, classes, count),
        class_names=["person", "dog", "cat"][:classes],
        image_sizes=SIZE,
    )
    ids = rng.permutation(np.repeat(np.arange(1, images + 1), rng.integers(0, most_detections + 1, images)))
    scores = rng.integers(0, 6, len(ids)) / 5
    found = boxes(len(ids)).astype(float)
    for row in np.flatnonzero(rng.random(len(ids)) < 0.3):
        for copied in annotations.boxes[image_index == ids[row] - 1][row % 3 :][:1]:
            found[row] = narrowed(copied) if row % 2 else copied
    return annotations, Detections(ids, found, scores, rng.integers(1, classes + 1, len(ids)))


def overlap(box, other, of_box=False, epsilon=0.0):
    width = min(box[0] + box[2], other[0] + other[2]) - max(box[0], other[0])
    height = min(box[1] + box[3], other[1] + other[3]) - max(box[1], other[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared, area = width * height, box[2] * box[3]
    return shared / ((area if of_box else area + other[2] * other[3] - shared) + epsilon)


def narrowed(box):
    growth = box[3] * 0.41 - box[2]
    return [box[0] - growth / 2, box[1], box[2] + growth, box[3]]


def clipped(box):
    left, top = min(max(box[0], 0), SIZE[0] - 1), min(max(box[1], 0), SIZE[1] - 1)
    return [
        left,
        top,
        max(min(box[0] + box[2], SIZE[0]), 0) - left,
        max(min(box[1] + box[3], SIZE[1]), 0) - top,
    ]


def image_truth(annotations, image, protocol, subset, class_index=0):
    """The image's (row, box, is a target)."""
    truth = []
    for row in np.flatnonzero((annotations.image_index == image) & (annotations.classes == class_index)):
        x, y, w, h = box = annotations.boxes[row].tolist()
        target = not annotations.ignore[row] and subset.height[0] <= h <= subset.height[1]
        target = target and subset.visibility[0] <= annotations.visibility[row] <= subset.visibility[1]
        if protocol.startswith("caltech"):
            target = target and x >= 5 and y >= 5 and x + w <= SIZE[0] - 5 and y + h <= SIZE[1] - 5
            target = target and not (protocol == "caltech" and h == subset.height[1])
            box = narrowed(box) if target else box
        truth.append((row, clipped(box) if protocol == "crowdhuman" else box, target))
    return truth


def image_detections(detections, image, protocol, subset, class_index=0):
    """The image's (score, box) by falling score."""
    rows = np.flatnonzero((detections.image_ids == image + 1) & (detections.category_ids == class_index + 1))
    found = sorted(((detections.scores[r], detections.boxes[r].tolist()) for r in rows), key=lambda d: -d[0])
    change = {"caltech": narrowed, "crowdhuman": clipped}.get(protocol, list)
    found = [(score, change(box)) for score, box in found[: 1000 if protocol == "citypersons" else None]]
    return [d for d in found if subset.height[0] / 1.25 <= d[1][3] < subset.height[1] * 1.25]


def outcomes(annotations, detections, protocol, subset, iou, class_index=0):
    """For each counted detection by falling score, the annotation that it hit or -1; and the targets."""
    strict = protocol == "crowdhuman"
    epsilon = 1e-6 if strict else 0.0

    def enough(value):
        return value > iou if strict else value >= iou

    joined, targets = [], 0
    for image in range(annotations.num_images):
        truth = image_truth(annotations, image, protocol, subset, class_index)
        targets += sum(target for *_, target in truth)
        claimed = set()
        for score, box in image_detections(detections, image, protocol, subset, class_index):
            choices = [t for t in truth if protocol == "voc" or (t[2] and t[0] not in claimed)]
            choices = choices if protocol in ("voc", "crowdhuman") else choices[::-1]
            best = max(choices, key=lambda t: overlap(box, t[1], False, epsilon), default=None)
            if best and enough(overlap(box, best[1], False, epsilon)):
                if best[2]:
                    joined.append((score, -1 if best[0] in claimed else best[0]))
                    claimed.add(best[0])
            elif protocol == "voc" or not any(
                enough(overlap(box, t[1], True, epsilon)) for t in truth if not t[2]
            ):
                joined.append((score, -1))
    return [row for _, row in sorted(joined, key=lambda entry: -entry[0])], targets


def points(rows, targets, images):
    """(FPPI, recall, precision) after each detection."""
    hits = itertools.accumulate(int(row >= 0) for row in rows)
    return [((seen - hit) / images, hit / targets, hit / seen) for seen, hit in enumerate(hits, 1)]


def miss_rate(curve, protocol):
    rates = []
    for quarter in range(9):
        reference = 10 ** (quarter / 4 - 2)
        reference = reference if protocol.startswith("caltech") else round(reference, 4)
        if protocol == "crowdhuman":
            recalls = [r for fppi, r, _ in curve if fppi >= reference][:1] or [r for _, r, _ in curve]
        else:
            recalls = [r for fppi, r, _ in curve if fppi <= reference]
        rates.append(1 - recalls[-1] if recalls else 1)
    return 100 * math.exp(sum(map(math.log, rates)) / 9) if all(rates) else 0


def trapezoid_ap(curve):
    return 100 * sum((b[1] - a[1]) * (a[2] + b[2]) / 2 for a, b in itertools.pairwise(curve))


def voc_ap(curve, eleven_point):
    def best_from(recall):
        return max((precision for _, r, precision in curve if r >= recall), default=0)

    if eleven_point:
        return 100 * sum(map(best_from, [0, 0.1, 0.2, 0.1 * 3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])) / 11
    return 100 * sum((b - a) * best_from(b) for a, b in itertools.pairwise([0, *(r for _, r, _ in curve)]))


def jaccard(annotations, detections, subset):
    def best_matching(boxes, free):
        """(total IoU, pairs), by trying every matching."""
        if not boxes:
            return 0, []
        options = [best_matching(boxes[1:], free)]
        for target in free:
            if (value := overlap(boxes[0], target, False, 1e-6)) > 0.5:
                total, pairs = best_matching(boxes[1:], [t for t in free if t is not target])
                options.append((total + value, [*pairs, boxes[0], target]))
        return max(options, key=lambda option: option[0])

    means = []
    for step in range(10):
        ratios = []
        for image in range(annotations.num_images):
            truth = image_truth(annotations, image, "crowdhuman", subset)
            found = [
                b for s, b in image_detections(detections, image, "crowdhuman", subset) if s > 0.1 * step
            ]
            targets = [box for _, box, target in truth if target]
            matched = best_matching(found, targets)[1]
            total = sum(
                any(box is other for other in matched)
                or not any(overlap(box, t[1], True, 1e-6) > 0.5 for t in truth if not t[2])
                for box in found + targets
            )
            if total:
                ratios.append(len(matched) / 2 / (total - len(matched) / 2 + 1e-6))
        means.append(sum(ratios) / max(len(ratios), 1))
    return 100 * max(means)
