"""The report's first section: a few plain sentences on the largest loss and what to try."""

from collections.abc import Mapping
from decimal import ROUND_FLOOR, Context

import numpy as np

from reploss.metrics import Diagnosis, ErrorBudget

KIND_TITLES = {
    "background": "background",
    "duplicate": "duplicates",
    "loose": "loose boxes",
    "crowd": "crowd errors",
    "never_found": "never found",
}
_LOSSES = {
    "background": "false positives on the background",
    "duplicate": "second boxes on a target that was already found",
    "loose": "loose boxes, which overlap one annotation but do not fit it",
    "crowd": "crowd errors, the false positives that overlap two or more annotations",
    "never_found": "targets that no detection hits at any score",
}
_REMEDIES = {
    "background": "Check the surest false positives for people whom the labels lack, then try training on "
    "more scenes like theirs.",
    "duplicate": "Try a lower NMS threshold or Soft-NMS, which `reploss nms-sweep` measures on these files.",
    "loose": "Check that these labels draw boxes as the training labels do (whole body or visible part), "
    "then try a larger input size or a heavier box loss.",
    "crowd": "Try other NMS settings with `reploss nms-sweep`, and then training with Repulsion Loss.",
    "never_found": "Try a larger input size, more training images of people like those missed, or a "
    "milder NMS if they stand in crowds.",
}
_FEW_TARGETS = 100


def advise(diagnosis: Diagnosis, budget: ErrorBudget, nms_shares: Mapping[float, float]) -> list[str]:
    """Three or four sentences. `nms_shares` holds the thresholds 0.5 and 0.7."""
    targets = len(diagnosis.targets)
    score = f"MR-2 is {budget.mr:.2f}% on the {_counted(targets, 'target')} of the subset “{budget.subset}”"
    score += ", too few to take what follows as more than a hint." if targets < _FEW_TARGETS else "."
    return [score, *_loss_and_remedy(diagnosis, budget), _crowding(budget, nms_shares)]


def _loss_and_remedy(diagnosis: Diagnosis, budget: ErrorBudget) -> list[str]:
    made, found = len(diagnosis.false_positives), int(np.isfinite(diagnosis.found_at).sum())
    if not found:
        if not len(diagnosis.matches.ranking.scores):
            return ["There are no detections of this class.", "Check the step that exports them."]
        return [
            "None of the detections hits a target.",
            "Check that they are of these images, at the same scale, and in the box format given.",
        ]
    if budget.mr == 0:
        if not diagnosis.found_after.any():
            return ["Every target is found before any false positive, so only harder data can show more."]
        return [
            "One miss rate of 0 among its nine makes it so, although false positives outrank some hits.",
            "Judge by the miss-rate curve, or on more or harder data.",
        ]
    if budget.largest is None:
        return [
            "Removing one kind of error alone would not lower it.",
            "Look at the false positives that outrank hits, which are of several kinds.",
        ]
    cost = budget.costs[budget.largest]
    outranked = any(other.gain > cost.gain for other in budget.costs.values())
    opening = "Leaving aside falls to 0 that one miss rate causes, the" if outranked else "The"
    loss = (
        f"{opening} largest loss comes from "
        f"{_LOSSES[budget.largest]} ({cost.count:,}): without them MR-2 would be {cost.mr_without:.2f}%"
        f"{', if only because one of its nine miss rates would be 0' if cost.collapses else ''}."
    )
    fppi = made / diagnosis.matches.annotations.num_images
    if budget.largest == "never_found" and fppi < 1:
        return [
            loss,
            f"The detections run out at {fppi:.2g} false positives per image and MR-2 reads up to 1, so "
            "first export them with a lower score threshold if you can.",
        ]
    return [loss, _REMEDIES[budget.largest]]


def _crowding(budget: ErrorBudget, nms_shares: Mapping[float, float]) -> str:
    strict, mild = (f"{_small(nms_shares[iou], 1)}%" if nms_shares[iou] else "none" for iou in (0.5, 0.7))
    nms = f"NMS would itself delete {strict} of the true boxes at IoU 0.5"
    nms += f" and {mild} at 0.7." if nms_shares[0.5] else "."
    crowd = budget.costs["crowd"]
    if budget.largest == "crowd":
        return nms
    if not crowd.count:
        return f"There are no crowd errors, and {nms}"
    gain = f"{_small(crowd.gain, 2)} points" if crowd.gain else "nothing"
    return f"Deleting all crowd errors would gain {gain}, and {nms}"


def _small(number: float, decimals: int) -> str:
    least = 10**-decimals
    return f"under {least:g}" if number < least / 2 else f"{number:.{decimals}f}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def short_threshold(diagnosis: Diagnosis) -> str | None:
    """The threshold, cut to the fewest digits (three or more) that keep the same hits and false positives."""
    if diagnosis.threshold is None:
        return None
    scores = diagnosis.matches.curve.scores
    below = scores[scores < diagnosis.threshold].max(initial=-np.inf)
    exact = repr(diagnosis.threshold)
    cuts = (float(Context(digits, ROUND_FLOOR).create_decimal(exact)) for digits in range(3, 18))
    return repr(next(cut for cut in cuts if cut > below)).removesuffix(".0")
