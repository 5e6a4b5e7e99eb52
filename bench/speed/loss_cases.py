"""The loss benchmark's sizes and inputs: boxes jittered around real or generated crowds."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

CROWDED = 10  # People in the smallest crowd that is drawn.


@dataclass(frozen=True)
class Case:
    name: str
    images: int
    rows: int
    positives: int
    scattered: bool = False
    people: int | None = None  # Scenes are laid over one another until they hold this many.
    stacked: bool = False  # Everyone stands on one spot.


CASES = [
    Case("2x512-rois", 2, 512, 128),
    Case("16x512-rois", 16, 512, 128),
    Case("4x512-100-people", 4, 512, 512, people=100),
    Case("2x2048", 2, 2048, 2048),
    Case("1x16384", 1, 16384, 16384),
    Case("yolo-16x8400", 16, 8400, 252, scattered=True),
    Case("2x2048-all-overlap", 2, 2048, 2048, people=32, stacked=True),
]


@dataclass
class Batch:
    pred: Tensor
    proposals: Tensor
    residuals: Tensor
    truth: Tensor
    target: Tensor
    positive_rows: Tensor  # [B, positives]


def real_scenes(path: Path) -> list[Tensor]:
    from reploss.datasets import read_citypersons

    annotations = read_citypersons(path)
    kept = ~annotations.ignore
    boxes, image = torch.tensor(annotations.boxes[kept]).float(), torch.tensor(annotations.image_index[kept])
    boxes[:, 2:] += boxes[:, :2]
    return [boxes[image == index] for index in (image.bincount() >= CROWDED).nonzero()]


def generated_scenes(count: int = 200) -> list[Tensor]:
    """Groups of about four walking together in a 2048 x 1024 street."""
    random, scenes = torch.Generator().manual_seed(0), []
    for people in torch.randint(CROWDED, 3 * CROWDED, (count,), generator=random).tolist():
        group = torch.randint(people // 4, (people,), generator=random)
        noise = torch.randn(4, people, generator=random)
        height = 90 * (0.6 * noise[0][group] + 0.1 * noise[1]).exp()
        x = 2048 * torch.rand(people, generator=random)[group] + 0.5 * height * noise[2]
        y = 420 + height * (0.05 * noise[3] - 0.2)
        scenes.append(torch.stack([x, y, x + 0.41 * height, y + height], 1))
    return scenes


def jitter(boxes: Tensor, spread: float, random: torch.Generator) -> Tensor:
    size = (boxes[..., 2:] - boxes[..., :2]).tile(2)
    return boxes + spread * size * torch.randn(boxes.shape, generator=random)


def _people(case: Case, scenes: list[Tensor], random: torch.Generator) -> Tensor:
    drawn = [scenes[index] for index in torch.randint(len(scenes), (CROWDED,), generator=random).tolist()]
    people = drawn[0] if case.people is None else torch.cat(drawn)[: case.people]
    return jitter(people[:1].expand_as(people), 0.05, random) if case.stacked else people


def make_batches(case: Case, scenes: list[Tensor], count: int, device: str, seed: int = 0) -> list[Batch]:
    """All of one shape, so that torch.compile specialises once and is then at its best."""
    random = torch.Generator().manual_seed(seed)
    crowds = [_people(case, scenes, random) for _ in range(count * case.images)]
    truth = pad_sequence(crowds, batch_first=True)
    own = torch.stack([torch.randint(len(crowd), (case.rows,), generator=random) for crowd in crowds])
    order = torch.rand(own.shape, generator=random).argsort() if case.scattered else torch.arange(case.rows)
    positive_rows = order.expand_as(own)[:, : case.positives].sort().values
    target = torch.full_like(own, -1).scatter(1, positive_rows, own.gather(1, positive_rows))
    boxes = truth.gather(1, own[..., None].expand(-1, -1, 4))
    pred, proposals = jitter(boxes, 0.06, random), jitter(boxes, 0.12, random)
    fields = pred, proposals, torch.randn(boxes.shape, generator=random), truth, target, positive_rows
    return [
        Batch(*(field.chunk(count)[turn].to(device).clone() for field in fields)) for turn in range(count)
    ]
