"""What a sweep returns, and its text and JSON forms."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from reploss.inference.nms.advice import FEWEST_IMAGES, Advice
from reploss.inference.nms.suppression import Setting
from reploss.metrics import Evaluation, Reading
from reploss.metrics.bootstrap import NO_BOUND, format_interval
from reploss.metrics.results import METRIC_TITLES, format_rows, format_score

LOW_FPPI = 0.01
AT_LOW_FPPI = "miss_rate_at_low_fppi"


@dataclass(frozen=True)
class Point:
    """The scores in percent under one setting. None stands for a file as it is, or a score not computed."""

    setting: Setting | None
    mr: float | None
    miss_rate_at_low_fppi: float | None
    ap: float | None
    ap_coco: float | None

    @classmethod
    def of(cls, setting: Setting | None, evaluation: Evaluation) -> "Point":
        (result,) = evaluation.subsets.values()
        curve = None if result.mr is None else result.curve
        missed = curve.miss_rate_at(LOW_FPPI) if curve else None
        return cls(setting, result.mr, missed, result.ap, result.ap_coco)

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return (fields.pop("setting") or {}) | fields


@dataclass(frozen=True)
class Run:
    """The sweep of one checkpoint or one file."""

    name: str
    as_is: Point
    points: Sequence[Point]
    advice: Advice
    apply: str | None
    """For `advice.best`, quoted for a shell: a file's `reploss nms` command, or a checkpoint's options."""
    suppressed_at: float | None
    untried: Sequence[float]
    """The thresholds that the earlier NMS has made pointless."""
    has_logits: bool
    reading: Reading
    is_file: bool


@dataclass(frozen=True)
class Sweep:
    """Every run's scores on one subset of one data set."""

    dataset: str
    subset: str
    protocol: str
    iou: float
    title: str
    metric: str
    """The score that settings are chosen by."""
    runs: Sequence[Run]

    @property
    def columns(self) -> dict[str, str]:
        """The fields of a `Point` that have values, and their titles."""
        titles = {"mr": "MR-2 %", AT_LOW_FPPI: f"miss % at FPPI {LOW_FPPI}"}
        titles |= {metric: f"{METRIC_TITLES[metric]} %" for metric in ("ap", "ap_coco")}
        return {key: title for key, title in titles.items() if getattr(self.runs[0].as_is, key) is not None}

    def to_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in ("dataset", "subset", "protocol", "iou", "metric")},
            "low_fppi": LOW_FPPI,
            "points": [{"checkpoint": run.name} | each.to_dict() for run in self.runs for each in run.points],
            "advice": list(map(_advice_to_dict, self.runs)),
        }


def _advice_to_dict(run: Run) -> dict[str, Any]:
    advice = run.advice
    held_out = advice.change and {
        "change": advice.change.value,
        "interval": advice.change.interval,
        **{key: getattr(advice, key) for key in ("folds", "agreeing", "resampled")},
    }
    return {
        "checkpoint": run.name,
        "as_is": run.as_is.to_dict(),
        "suppressed_at": run.suppressed_at,
        "verdict": advice.verdict,
        "best": advice.best and asdict(advice.best),
        "held_out": held_out,
        "apply": run.apply,
    }


def format_sweep(sweep: Sweep) -> str:
    """The table, and for each run what was read and what to do, as plain text."""
    rows = [
        [
            run.name,
            *((point.setting.method, f"{point.setting.threshold:g}") if point.setting else ("as is", "")),
        ]
        + [format_score(getattr(point, key)) for key in sweep.columns]
        for run in sweep.runs
        for point in (*[run.as_is] * (run.as_is not in run.points), *run.points)
    ]
    header = ["detections" if sweep.runs[0].is_file else "checkpoint", "NMS", "threshold"]
    lines = [f"{sweep.dataset}, {sweep.subset}: {sweep.title}"]
    lines += format_rows([*header, *sweep.columns.values()], rows, text_columns=2).split("\n")
    for run in sweep.runs:
        lines += ["", *[f"{run.name}:"] * (len(sweep.runs) > 1), *_about_the_file(run), *_verdict(sweep, run)]
    return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)


def _about_the_file(run: Run) -> Iterator[str]:
    if not run.is_file:
        return
    yield from run.reading.lines()
    if run.has_logits:
        yield "Some scores are negative, so Soft-NMS takes all for logits."
    if run.suppressed_at is not None:
        yield (
            f"Hardly any boxes overlap by more than about {run.suppressed_at:g}: they were already "
            "suppressed at that IoU, or the detector leaves no duplicates."
        )
    elif not run.as_is.setting:
        yield "The boxes show no earlier NMS. To compare with your usual threshold, say --against T."
    if run.untried:
        yield (
            f"Not tried: {', '.join(f'{each:g}' for each in run.untried)}. For thresholds from "
            f"{run.suppressed_at:g} up, save the boxes with the detector's NMS off."
        )
    yield ""


def _verdict(sweep: Sweep, run: Run) -> Iterator[str]:
    advice, title = run.advice, METRIC_TITLES[sweep.metric]
    present = run.as_is.setting or "the file as it is"
    present = present if run.is_file else f"the config's {present}"
    yield {
        "change": f"Use {advice.best}.",
        "keep": f"No setting that was tried beats {present} in {title}. Keep it.",
        "unclear": f"No setting clearly beats {present}. The best on these images is {advice.best}.",
        "too little data": "There is too little data to recommend a setting"
        + (
            "."
            if advice.change
            else f": that takes {FEWEST_IMAGES} images with targets, not all in one stretch."
        ),
    }[advice.verdict]
    if advice.best is None:
        return
    (best,) = (point for point in run.points if point.setting == advice.best)
    before, after = (getattr(point, sweep.metric) for point in (run.as_is, best))
    yield f"On the images that chose it, {advice.best} takes {title} from {before:.2f} to {after:.2f}."
    if advice.change:
        yield (
            f"On held-out images, {title} changes by {advice.change.value:+.2f}, with a 95% interval of "
            f"{format_interval(advice.change.interval, '+')} from resampling {advice.resampled}."
        )
        yield (
            f"Each of {advice.folds} folds got the setting that is best on the others, which for "
            f"{advice.agreeing} was this one."
        )
        yield from [NO_BOUND] * (None in advice.change.interval)
    tried = sorted(point.setting.threshold for point in run.points if point.setting)
    if advice.verdict == "change" and advice.best.threshold in (tried[0], *tried[-1:] * (not run.untried)):
        yield "That threshold is at the end of those tried, so one beyond it may be better still."
    verb = "apply it" if advice.verdict == "change" else "try it anyway"
    yield f"To {verb}{'' if run.is_file else ', give `reploss predict` these options'}:"
    yield f"  {run.apply}"
