import numpy as np
import pytest

from reploss.datasets import Annotations, Detections
from reploss.metrics import diagnose, error_budget, evaluate, nms_shares
from reploss.report.advice import advise, short_threshold
from tests.datasets.samples import A, B, F

ALL = "height=0:"
BEHIND_A, LOOSE, BETWEEN = (105, 100, 40, 100), (300, 160, 40, 100), (100, 160, 40, 100)


def diagnosed(people, boxes, scores=None, images=10):
    annotations = Annotations.from_arrays(range(images), [0] * len(people), people)
    scores = -np.arange(len(boxes)) if scores is None else scores
    evaluation = evaluate(annotations, Detections([0] * len(boxes), boxes, scores), subsets=[ALL])
    diagnosis = diagnose(evaluation.subsets[ALL].matches[0], evaluation.protocol, fppi=0)
    return diagnosis, error_budget(evaluation), nms_shares(annotations)


@pytest.mark.parametrize(
    ("people", "boxes", "phrases"),
    [
        (
            [A],
            [],
            ["100.00% on the 1 target of", "a hint", "no detections", "no crowd errors", "delete none"],
        ),
        ([A], [F], ["None of the detections hits a target"]),
        ([A, B], [A, B, F], ["is 0.00%", "Every target is found before any false positive"]),
        ([A, B], [A, F, B], ["is 0.00%", "false positives outrank some hits"]),
        ([A, B], [A], ["no detection hits at any score (1)", "would be 0.00%.", "run out at 0 false"]),
        ([A, B], [A] + [F] * 20, ["no detection hits at any score (1)", "larger input size"]),
        ([A, B], [A] + [F] * 20 + [B], ["is 50.00%", "background (20)", "would be 0.00%."]),
        ([A, BEHIND_A], [BETWEEN, F] * 2 + [A], ["Deleting all crowd errors would gain 6.35 points"]),
        ([A, BEHIND_A], [A, BETWEEN], ["Deleting all crowd errors would gain nothing"]),
        ([A, B], [A] * 21 + [B], ["second boxes", "(20)", "nms-sweep"]),
        ([A, B], [LOOSE] * 20 + [F, A, B], ["loose boxes", "if only because one of its nine"]),
        ([A, B], [LOOSE, F] * 20 + [A, B], ["one kind of error alone would not lower it"]),
        (
            [A, BEHIND_A],
            [BETWEEN] * 20 + [A, BEHIND_A],
            [
                "Repulsion Loss",
                "two or more annotations (20)",
                "50.0% of the true boxes at IoU 0.5 and 50.0% at 0.7",
            ],
        ),
    ],
)
def test_the_sentences_fit_the_run(people, boxes, phrases):
    sentences = advise(*diagnosed(people, boxes))
    assert len(sentences) in (3, 4)
    for phrase in phrases:
        assert phrase in " ".join(sentences)


@pytest.mark.parametrize(
    ("hit", "false", "text"),
    [
        (0.8134828805923462, 0.7, "0.813"),
        (0.8134828805923462, 0.8134, "0.81348"),
        (0.99999, 0.9999, "0.99999"),
        (0.3, 0.2, "0.3"),
        (-1.23456, -2, "-1.24"),
        (123456.7, 5, "123000"),
        (0.1 + 0.2, 0.3, "0.30000000000000004"),
        (0.1, 0.2, None),
    ],
)
def test_a_short_threshold_keeps_the_same_detections(hit, false, text):
    assert short_threshold(diagnosed([A], [A, F], [hit, false])[0]) == text
