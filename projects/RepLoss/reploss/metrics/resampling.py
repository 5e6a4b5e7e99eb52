"""What an interval treats as independent: single images, or videos and long blocks of their frames."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from reploss.datasets.structures import Ints
from reploss.errors import UserError

RESAMPLE_BY = ("images", "videos")
MAX_RESAMPLES = 100_000
_BLOCKS = 6  # More and shorter blocks held the truth less often in bench/interval_coverage.py.
_MANY_IMAGES = 30


class Resampling:
    """Draws with replacement, by "images" or by "videos"; by default the latter if there are `sequences`.

    A video that is a quarter of the footage or more is cut into blocks of about a sixth of the footage, and
    each time it is drawn, its blocks are drawn too. Without `sequences`, the images are one video.
    """

    def __init__(
        self, images: int, sequences: Ints | None, by: str | None = None, resamples: int = 1000, seed: int = 0
    ) -> None:
        if not 20 <= resamples <= MAX_RESAMPLES or seed < 0:
            raise UserError(f"resamples must be from 20 to {MAX_RESAMPLES:,}, and the seed not negative")
        if by not in (None, *RESAMPLE_BY):
            raise UserError(f"cannot resample by {by!r}; choose from {', '.join(RESAMPLE_BY)}")
        self.by = by or ("images" if sequences is None else "videos")
        self.resamples, self.seed, self._has_videos = resamples, seed, sequences is not None
        if self.by == "images":
            self._blocks, self.unit_of_image = np.ones(images, dtype=np.int64), np.arange(images)
            return
        video = np.unique(np.zeros(images) if sequences is None else sequences, return_inverse=True)[1]
        lengths = np.bincount(video)
        self._blocks = blocks = np.clip(np.round(_BLOCKS * lengths / images).astype(np.int64), 1, lengths)
        frame = np.argsort(np.argsort(video, kind="stable")) - (np.cumsum(lengths) - lengths)[video]
        self.unit_of_image = (np.cumsum(blocks) - blocks)[video] + frame * blocks[video] // lengths[video]

    def weights(self) -> Iterator[Ints]:
        """For each resample, how often each image is drawn."""
        generator, blocks = np.random.default_rng(self.seed), self._blocks
        first_block, units = np.cumsum(blocks) - blocks, blocks.sum()
        for _ in range(self.resamples):
            drawn = generator.integers(len(blocks), size=len(blocks))
            if units > len(blocks):
                drawn = drawn.repeat(blocks[drawn])
                drawn = first_block[drawn] + generator.integers(blocks[drawn])
            yield np.bincount(drawn, minlength=units)[self.unit_of_image]

    def widening(self, target_images: Ints) -> float:
        """By how much a percentile interval falls short, given the image of each target.

        The bootstrap takes the spread among its units for the true one, which is far from so when they are
        few, or when a few hold most targets. This is Student's correction for Kish's effective number.
        """
        targets = np.bincount(self.unit_of_image[target_images])
        effective = targets.sum() ** 2 / (targets**2).sum()
        if self.by == "images" and effective >= _MANY_IMAGES:
            return 1.0
        if effective == 1:
            return math.inf
        from scipy.special import ndtri, stdtrit  # Slow to import.

        freedom = max(effective - 1, 1)
        return float(stdtrit(freedom, 0.975) / ndtri(0.975) * math.sqrt(1 + 1 / freedom))

    def describe(self) -> str:
        """What was drawn, such as "7 whole videos"."""
        if self.by == "images":
            return "single frames, as if they were independent" if self._has_videos else "the images"
        videos, blocks = len(self._blocks), int(self._blocks.sum())
        if videos == 1:
            return f"one video in {blocks} block{'s' * (blocks > 1)} of frames"
        return (
            f"{videos:,} whole videos"
            if blocks == videos
            else f"{videos:,} videos in {blocks:,} blocks of frames"
        )

    def to_dict(self) -> dict[str, Any]:
        resampled: dict[str, Any] = {"by": self.by}
        if self.by == "videos":
            resampled |= {"videos": len(self._blocks), "blocks": int(self._blocks.sum())}
        return {"resamples": self.resamples, "seed": self.seed, "resampled": resampled}
