"""`write_report`: a self-contained page, its figures as PNG and PDF, and its numbers as JSON."""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import jinja2
from tqdm import tqdm

from reploss.datasets.images import find_images
from reploss.errors import UserError
from reploss.files import PathLike, write_atomically
from reploss.metrics import Evaluation, diagnose
from reploss.metrics.comparison import on_one_basis
from reploss.metrics.results import METRIC_TITLES
from reploss.report import breakdown, gallery
from reploss.report.figures import render_figure
from reploss.report.miss_rate import miss_rate_figure
from reploss.report.summary import summarise
from reploss.report.template import PAGE

MAX_DETECTORS = 14


def write_report(
    evaluations: Mapping[str, Evaluation],
    out: PathLike,
    *,
    images: PathLike | None = None,
    fppi: float = 0.1,
    resamples: int = 1000,
    seed: int = 0,
) -> Path:
    """Write the report into the folder `out`, and return the path of its `index.html`.

    Args:
        evaluations: by detector's name, all on the same annotations; the first is the baseline. Errors are
            analysed on the first subset that has targets.
        images: the folder of images, for the gallery. Only some of them need be there.
        fppi: errors are counted at the score threshold that gives this many false positives per image.
    """
    out = Path(out)
    if not 1 <= len(evaluations) <= MAX_DETECTORS:
        raise UserError(f"a report takes 1 to {MAX_DETECTORS} detectors, not {len(evaluations)}")
    if out.exists() and not out.is_dir():
        raise UserError(f"{out}: a file, not a folder to write the report into")
    evaluations = dict(zip(evaluations, on_one_basis(list(evaluations.values())), strict=True))
    baseline = next(iter(evaluations.values()))
    subset = next((name for name, result in baseline.subsets.items() if result.targets), None)
    if subset is None:
        raise UserError(f"nothing to report on; {'; '.join(baseline.notes())}")
    focused = {name: _of_one_class(evaluation, subset) for name, evaluation in evaluations.items()}
    diagnoses = {
        name: diagnose(evaluation.subsets[subset].matches[0], evaluation.protocol, fppi)
        for name, evaluation in focused.items()
    }
    files = find_images(next(iter(diagnoses.values())).matches.annotations, images) if images else {}
    numbers = summarise(evaluations, diagnoses, subset, resamples, seed)
    groups, unreadable = gallery.build_gallery(diagnoses, files) if files else ([], [])

    figures = {
        "miss_rate": partial(miss_rate_figure, focused),
        "misses_by_false_positives": partial(breakdown.misses_by_false_positives, diagnoses),
        "misses_by_score": partial(breakdown.misses_by_score, diagnoses),
        "false_positives": partial(breakdown.false_positives_by_kind, diagnoses),
    }
    outputs = {"report.json": json.dumps(numbers, indent=2).encode()}
    for name, draw in tqdm(figures.items(), "Drawing", leave=False, delay=2, disable=None):
        figure = draw()
        outputs |= {f"{name}.{kind}": render_figure(figure, kind) for kind in ("png", "pdf")}
    template = jinja2.Template(PAGE, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    outputs["index.html"] = template.render(
        numbers=numbers,
        baseline=baseline,
        metric_titles=METRIC_TITLES,
        figures={name: base64.b64encode(outputs[f"{name}.png"]).decode() for name in figures},
        gallery=gallery,
        groups=groups,
        images_found=len(files),
        unreadable=unreadable,
    ).encode()
    # Nothing is written until all is drawn, so a failure leaves an earlier report whole.
    for name, content in outputs.items():
        write_atomically(out / name, content)
    return out / "index.html"


def _of_one_class(evaluation: Evaluation, subset: str) -> Evaluation:
    """Of several classes, keep the matches of `person`, or else of the first with targets."""
    class_ap = evaluation.subsets[subset].class_ap
    if len(class_ap) < 2:
        return evaluation
    with_targets = [name for name, ap in class_ap.items() if ap is not None]
    position = list(class_ap).index("person" if "person" in with_targets else with_targets[0])
    subsets = {}
    for name, result in evaluation.subsets.items():
        matches = result.matches[position : position + 1]
        subsets[name] = replace(result, matches=matches, targets=sum(int(m.is_target.sum()) for m in matches))
    return replace(evaluation, subsets=subsets)
