"""What the subcommands without Detectron2 do. Each takes the parsed options and returns the text to print."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from reploss.datasets import extract_frames, read_annotations, read_detections, with_image_sizes
from reploss.errors import UserError
from reploss.metrics import Evaluation, compare, evaluate, format_comparison, format_table, get_protocol


def _evaluate_all(options: Namespace) -> list[Evaluation]:
    rules = get_protocol(options.protocol)
    if options.ap and not rules.per_class:
        raise UserError("--ap applies only to the voc protocol")
    if not 0 < options.height_scale <= 10:
        raise UserError(f"--height-scale must be above 0 and at most 10, not {options.height_scale}")
    rules = replace(
        rules,
        eleven_point_ap=options.ap == "11-point" if options.ap else None,
        edge_margin=None if options.no_edge_rule else rules.edge_margin,
        detection_height_scale=options.height_scale,
    )
    annotations = read_annotations(options.gt, rules.name, options.split)
    if options.images and rules.clips_boxes:
        annotations = with_image_sizes(annotations, options.images)
    return [
        evaluate(
            annotations,
            read_detections(path, annotations, options.classes),
            rules,
            options.subsets,
            iou=options.iou,
            classes=options.classes,
        )
        for path in options.dt
    ]


def _eval(options: Namespace) -> str:
    if len(options.dt) != 1:
        raise UserError("eval takes one --dt; compare takes two, and report any number")
    (evaluation,) = _evaluate_all(options)
    return json.dumps(evaluation.to_dict()) if options.json else format_table(evaluation)


def _compare(options: Namespace) -> str:
    if len(options.dt) != 2:
        raise UserError(f"compare takes exactly two --dt, not {len(options.dt)}")
    a, b = _evaluate_all(options)
    comparison = compare(a, b, options.resamples, options.seed)
    if options.json:
        return json.dumps(comparison.to_dict() | {"a": options.dt[0], "b": options.dt[1]})
    return f"A: {options.dt[0]}\nB: {options.dt[1]}\n{format_comparison(comparison)}"


def _report(options: Namespace) -> str:
    names = options.names or _short_names(options.dt)
    if len(set(names)) != len(options.dt) or len(names) != len(options.dt):
        raise UserError(f"--names needs {len(options.dt)} different names, one for each --dt")
    evaluations = dict(zip(names, _evaluate_all(options), strict=True))
    from reploss.report import write_report  # Loads matplotlib.

    page = write_report(
        evaluations,
        options.out,
        images=options.images,
        fppi=options.fppi,
        resamples=options.resamples,
        seed=options.seed,
    )
    return f"Wrote {page}"


def _short_names(paths: Sequence[str]) -> list[str]:
    """The files' stems; or, where those repeat, the parts of the paths that differ; or numbers."""
    resolved = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    stems = [path.name if path.is_dir() else path.stem for path in resolved]
    parts = [(*path.parent.parts, stem) for path, stem in zip(resolved, stems, strict=True)]
    shared = set.intersection(*map(set, parts))
    differing = ["/".join(part for part in each if part not in shared) for each in parts]
    numbered = [f"{stem} ({number})" for number, stem in enumerate(stems, 1)]
    names = next(
        names for names in (stems, differing, numbered) if len(set(filter(None, names))) == len(paths)
    )
    return [os.fsencode(name).decode(errors="replace") for name in names]


def _prepare(options: Namespace) -> str:
    default = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser() / "caltech"
    folder = Path(options.folder or default)
    out = options.out or folder / "images"
    written, kept = extract_frames(folder, options.splits, out)
    return f"Wrote {written:,} frames to {out}; {kept:,} were already there"


COMMANDS: dict[str, Callable[[Namespace], str]] = {
    "eval": _eval,
    "compare": _compare,
    "report": _report,
    "prepare": _prepare,
}
