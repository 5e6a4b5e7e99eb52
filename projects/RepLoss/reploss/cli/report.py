"""`reploss report`: a page on why detectors fail."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from reploss.cli.resampling import add_resampling_options
from reploss.cli.scoring import add_scoring_options, evaluate_all
from reploss.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring_options(parser, "detections; repeat it for several detectors, the baseline first")
    add_resampling_options(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="where to write index.html and figures")
    parser.add_argument("--names", nargs="+", metavar="NAME", help="one for each --dt (default: file names)")
    parser.add_argument(
        "--fppi", type=float, default=0.1, help="count errors at this many false positives per image (0.1)"
    )


def run(options: Namespace) -> str:
    names = options.names or _short_names(options.dt)
    if len(set(names)) != len(options.dt) or len(names) != len(options.dt):
        raise UserError(f"--names needs {len(options.dt)} different names, one for each --dt")
    from reploss.report.writer import check_folder, write_report  # Loads matplotlib.

    check_folder(options.out)
    evaluations = dict(zip(names, evaluate_all(options), strict=True))
    page = write_report(
        evaluations,
        options.out,
        images=options.images,
        fppi=options.fppi,
        resamples=options.resamples,
        seed=options.seed,
        resample_by=options.resample_by,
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
