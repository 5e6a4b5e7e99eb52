"""`write_report`: a self-contained page, its figures as PNG and PDF, and its numbers as JSON."""

import base64
import json
import logging
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

import jinja2
from tqdm import tqdm

from reploss.datasets.images import find_images
from reploss.errors import UserError
from reploss.files import PathLike, read_bytes
from reploss.metrics import Evaluation, diagnose
from reploss.metrics.bootstrap import NO_BOUND, Bootstrap, format_interval
from reploss.metrics.comparison import on_one_basis, reading_lines
from reploss.metrics.diagnosis import focus
from reploss.metrics.results import METRIC_TITLES
from reploss.outputs import OutputFolder
from reploss.report import advice, breakdown, fonts, gallery
from reploss.report.figures import render_figure
from reploss.report.miss_rate import miss_rate_figure
from reploss.report.summary import summarise

MAX_DETECTORS = 14

_PAGE = "index.html"
_BREAKDOWNS = {
    "misses_by_false_positives": breakdown.misses_by_false_positives,
    "misses_by_score": breakdown.misses_by_score,
    "false_positives": breakdown.false_positives_by_kind,
}
_FIGURES, _FORMATS = ("miss_rate", *_BREAKDOWNS), ("png", "pdf")
_FILES = ("report.json", *(f"{name}.{kind}" for name in _FIGURES for kind in _FORMATS), _PAGE)
_log = logging.getLogger(__name__)


def write_report(
    evaluations: Mapping[str, Evaluation],
    out: PathLike,
    *,
    images: PathLike | None = None,
    fppi: float = 0.1,
    resamples: int = 1000,
    seed: int = 0,
    resample_by: str | None = None,
) -> Path:
    """Write the report into the folder `out`, and return the path of its `index.html`.

    It replaces an earlier report there, but no file that it did not write or that was changed since.

    Args:
        evaluations: by detector's name, all on the same annotations; the first is the baseline. Errors are
            analysed on the first subset that has targets.
        images: the folder of images, for the gallery. Only some of them need be there.
        fppi: errors are counted at the score threshold that gives this many false positives per image.
        resample_by: as in `compare`.
    """
    out = Path(out)
    if not 1 <= len(evaluations) <= MAX_DETECTORS:
        raise UserError(f"a report takes 1 to {MAX_DETECTORS} detectors, not {len(evaluations)}")
    check_folder(out)
    evaluations = dict(zip(evaluations, on_one_basis(list(evaluations.values())), strict=True))
    baseline = next(iter(evaluations.values()))
    subset = focus(baseline)[1]
    focused = {name: focus(evaluation, subset)[0] for name, evaluation in evaluations.items()}
    diagnoses = {
        name: diagnose(evaluation.subsets[subset].matches[0], evaluation.protocol, fppi)
        for name, evaluation in focused.items()
    }
    files = find_images(next(iter(diagnoses.values())).matches.annotations, images) if images else {}
    bootstrap = Bootstrap(list(evaluations.values()), resamples, seed, resample_by)
    numbers = summarise(evaluations, diagnoses, subset, bootstrap)
    groups, unreadable = gallery.build_gallery(diagnoses, files) if files else ([], [])

    labels = _plot_labels(evaluations)
    outputs = {"report.json": json.dumps(numbers, indent=2).encode()}
    for name in tqdm(_FIGURES, "Drawing", leave=False, delay=2, disable=None):
        if name in _BREAKDOWNS:
            figure = _BREAKDOWNS[name]({labels[key]: each for key, each in diagnoses.items()})
        else:
            figure = miss_rate_figure({labels[key]: each for key, each in focused.items()})
        outputs |= {f"{name}.{kind}": render_figure(figure, kind) for kind in _FORMATS}
    stand_ins = ", ".join(f"{name} ({label})" for name, label in labels.items() if label != name)
    font_note = stand_ins and f"The figures number some detectors: {fonts.NO_FONT.format(stand_ins)}."
    if font_note:
        _log.warning(font_note)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("page.html.jinja").render(
        numbers=numbers,
        baseline=baseline,
        read=reading_lines(evaluations),
        resampled=bootstrap.resampling.describe(),
        format_interval=format_interval,
        no_bound=NO_BOUND,
        metric_titles=METRIC_TITLES,
        kind_titles=advice.KIND_TITLES,
        thresholds={name: advice.short_threshold(diagnosis) for name, diagnosis in diagnoses.items()},
        figures={name: base64.b64encode(outputs[f"{name}.png"]).decode() for name in _FIGURES},
        font_note=font_note,
        gallery=gallery,
        groups=groups,
        images_found=len(files),
        unreadable=unreadable,
    )
    outputs[_PAGE] = page.encode()

    # Nothing is written until all is drawn, so a failure leaves an earlier report whole.
    if _holds_unrecorded_report(out):
        _set_aside(out)
    folder = OutputFolder(out, outputs)
    for name, content in outputs.items():
        folder.write(name, content)
    return out / _PAGE


def check_folder(out: PathLike) -> None:
    """Raise the `UserError` that writing a report into this folder would."""
    OutputFolder(out, () if _holds_unrecorded_report(Path(out)) else _FILES)


def _holds_unrecorded_report(out: Path) -> bool:
    """A report without a record of its files, so that we cannot tell whether anyone has edited it."""
    if not all((out / name).is_file() for name in _FILES):
        return False
    recorded = any(map(OutputFolder(out).owns, _FILES))
    return not recorded and b"<title>Detection report: " in read_bytes(out / _PAGE)


def _set_aside(out: Path) -> None:
    kept = next(path for number in count(1) if not (path := out / f"earlier_report_{number}").exists())
    kept.mkdir()
    for name in _FILES:
        (out / name).rename(kept / name)
    _log.warning("The earlier report is now in %s", kept)


def _plot_labels(names: Iterable[str]) -> dict[str, str]:
    """Each detector's name, or its number if no font can draw the name."""
    names = list(names)
    labels = {}
    for number, name in enumerate(names, 1):
        label = f"detector {number}" if fonts.undrawable(name) else name
        while label != name and label in names:
            label += "'"
        labels[name] = label
    return labels
