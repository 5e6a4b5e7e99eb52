"""The account of what was read, which goes with every score."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Reading:
    """How the annotations and one detector's output were understood."""

    gt_format: str
    split: str | None
    dt_format: str
    box_format: str
    images_by: str
    """What tied detections to images."""
    classes: tuple[str, ...]
    """The classes that were scored."""
    dt_classes: tuple[int | str, ...]
    """The detections' own numbers or names for those. Empty if they have none."""
    detections: int
    images_with_detections: int
    left_out: Mapping[str, int]
    """How many more rows there were, by the reason that they are not scored."""
    passed_over: tuple[str, ...]
    """Fields and files of the detections that were not used."""
    notes: tuple[str, ...]
    rules: tuple[str, ...] = ()
    """The protocol's rules that change boxes or leave some out."""

    def to_dict(self) -> dict[str, Any]:
        return {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()
        }

    def about_annotations(self) -> list[str]:
        """The lines that are the same for every detector."""
        split = f", split {self.split}" if self.split else ""
        classes = f"class {self.classes[0]}" if len(self.classes) == 1 else f"{len(self.classes)} classes"
        rules = [f"Rules: {'; '.join(self.rules)}"] if self.rules else []
        return [f"Annotations: {self.gt_format}{split}, {classes}", *rules]

    def about_detections(self, name: str = "Detections") -> list[str]:
        labels = (
            f" of class {' and '.join(map(str, self.dt_classes))}" if 0 < len(self.dt_classes) < 4 else ""
        )
        parts = [
            f"{name}: {self.dt_format} ({self.box_format}), {self.detections:,}{labels} in "
            f"{self.images_with_detections:,} images, tied by {self.images_by}",
            *(f"left out {count:,} {reason}" for reason, count in self.left_out.items()),
            *([f"passed over {', '.join(self.passed_over)}"] if self.passed_over else []),
        ]
        return ["; ".join(parts), *self.notes]

    def lines(self) -> list[str]:
        lines = self.about_annotations() + self.about_detections()
        return ["".join(char if char.isprintable() else " " for char in line) for line in lines]
