"""How often the 95% intervals hold the truth, on simulated videos whose frames are correlated.

People and false objects each stay in view for a while and keep their difficulty, and each video has a
difficulty of its own. The truth is the score over thousands of such videos. Takes about three minutes.
"""

from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tabulate import tabulate

from reploss.datasets import Annotations, Detections
from reploss.datasets.structures import Floats, Ints
from reploss.metrics import Evaluation, evaluate
from reploss.metrics.bootstrap import Bootstrap

SUBSET = "height=0:"
# Each video's frames, how many frames an object stays, and how much the videos differ.
CASES = {
    "1 long video": ([3000], 30, 0.0),
    "1 short video": ([600], 30, 0.0),
    "2 videos that differ": ([1500, 1000], 30, 0.3),
    "3 unequal videos, alike": ([1800, 600, 200], 30, 0.0),
    "3 unequal videos that differ": ([1800, 600, 200], 30, 0.3),
    "7 unequal videos that differ": ([1200, 600, 400, 300, 200, 200, 100], 30, 0.3),
    "60 sparse videos that differ": ([60] * 60, 3, 0.3),
}


def simulate(
    generator: np.random.Generator, lengths: Sequence[int], stay: int, spread: float
) -> list[Evaluation]:
    """Two detectors, the second a little better, on videos of five people and two false objects a frame."""
    video = np.repeat(np.arange(len(lengths)), lengths)
    people, false = 5, 2
    places = people + false
    # In each place of the frame, one object follows another.
    enters = (generator.random((places, len(video))) < 1 / stay) | (np.diff(video, prepend=-1) != 0)
    track = np.cumsum(enters) - 1
    frame, place = np.tile(np.arange(len(video)), places), np.repeat(np.arange(places), len(video))
    is_person = place < people

    def noise() -> Floats:
        lasting = generator.normal(size=track[-1] + 1)[track]
        of_video = spread * generator.normal(size=len(lengths))[video[frame]] * is_person
        return 0.9 * lasting + 0.45 * generator.normal(size=len(track)) + of_video

    boxes: Ints = np.outer(place, (100, 0, 0, 0)) + np.array((0, 0, 40, 100))
    annotations = Annotations.from_arrays(range(len(video)), frame[is_person], boxes[is_person])
    annotations, shared = replace(annotations, sequences=video), noise()
    return [
        evaluate(
            annotations,
            Detections(frame, boxes, shared + 0.5 * noise() + skill * is_person),
            "citypersons",
            [SUBSET],
        )
        for skill in (2.3, 2.5)
    ]


def true_scores(spread: float, videos: int = 40_000) -> list[float]:
    """Both detectors' MR-2 over very many videos."""
    evaluations = simulate(np.random.default_rng(0), [5] * videos, 1, spread)
    return [each.subsets[SUBSET].mr or 0.0 for each in evaluations]


def coverage(
    case: tuple[list[int], int, float], truth: Sequence[float], by: str | None, trials: int, resamples: int
) -> Floats:
    """The percentage of trials whose interval holds the true score, and the true difference."""
    generator, held = np.random.default_rng(7), []
    for _ in range(trials):
        bootstrap = Bootstrap(simulate(generator, *case), resamples, by=by)
        score, change = bootstrap.scores(0)[SUBSET]["mr"], bootstrap.differences(0, 1)[SUBSET]["mr"]
        held.append([score.low <= truth[0] <= score.high, change.low <= truth[1] - truth[0] <= change.high])
    return 100 * np.mean(held, axis=0)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--resamples", type=int, default=200)
    options = parser.parse_args()
    truths = {spread: true_scores(spread) for spread in {case[2] for case in CASES.values()}}
    rows = [
        [name]
        + [
            "{:.0f}% / {:.0f}%".format(
                *coverage(case, truths[case[2]], by, options.trials, options.resamples)
            )
            for by in ("images", None)
        ]
        for name, case in CASES.items()
    ]
    print(tabulate(rows, ["Footage", "Single frames: score / difference", "Default"], tablefmt="github"))


if __name__ == "__main__":
    main()
