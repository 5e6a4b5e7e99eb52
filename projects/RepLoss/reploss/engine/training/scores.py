"""Where a checkpoint's scores go, and the record of what made them."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode, get_cfg
from detectron2.utils import comm

from reploss import __version__
from reploss.engine.config import flatten
from reploss.engine.data.registration import split_of
from reploss.errors import UserError
from reploss.files import read_text, write_atomically

# Every other key, a user's own among them, may change a score.
_NO_EFFECT = re.compile(
    r"(SOLVER|DATALOADER|MODEL\.REPLOSS|INPUT\.CROP|DATASETS(?!\.CLASSES))\..*"
    r"|(INPUT|MODEL\.RPN)\..*_TRAIN|MODEL\.ORCNN\..*_WEIGHT|TEST\.EVAL_PERIOD|VIS_PERIOD"
    r"|OUTPUT_DIR|SEED|CUDNN_BENCHMARK|MODEL\.WEIGHTS|INPUT\.(RANDOM_FLIP|PATCH_SIZE)|TEST\.EXPECTED_RESULTS"
)


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def scoring_settings(cfg: CfgNode, dataset_name: str, trainer: type) -> dict[str, Any]:
    """All but the weights that a score on this data set depends on. Detectron2's defaults are left out."""
    defaults = _plain(dict(flatten(get_cfg())))
    settings = _plain({key: value for key, value in flatten(cfg) if not _NO_EFFECT.fullmatch(key)})
    dataset = {"name": dataset_name}
    with suppress(UserError):  # A user's own evaluator may take records that ours cannot.
        dataset |= split_of(dataset_name).identity()
    return {
        "trainer": trainer.__qualname__,
        "dataset": dataset,
        "config": {key: value for key, value in settings.items() if (key, value) not in defaults.items()},
    }


class ScoreFolder:
    """`OUTPUT_DIR/inference/<checkpoint>/<data set>`, which only the same scoring, done again, replaces.

    Where other results have the checkpoint's name, a digest is added to it. All processes make one.
    """

    def __init__(self, cfg: CfgNode, checkpoint: Path, dataset_name: str, trainer: type) -> None:
        is_first = comm.is_main_process()
        chosen = self._choose(cfg, checkpoint.resolve(), dataset_name, trainer) if is_first else None
        self.path, self.made_by = comm.all_gather(chosen)[0]

    @staticmethod
    def _choose(
        cfg: CfgNode, checkpoint: Path, dataset_name: str, trainer: type
    ) -> tuple[Path, dict[str, Any]]:
        with checkpoint.open("rb") as file:
            identity = {"checkpoint_sha256": hashlib.file_digest(file, "sha256").hexdigest()}
        identity |= scoring_settings(cfg, dataset_name, trainer)
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

        run = Path(cfg.OUTPUT_DIR)
        is_own = checkpoint.parent == run.resolve()
        label = checkpoint.stem if is_own else f"{checkpoint.parent.name}-{checkpoint.stem}"
        path = run / "inference" / label / dataset_name
        if path.exists() and not (_owner(path).exists() and read_text(_owner(path)) == digest):
            path = run / "inference" / f"{label}-{digest[:8]}" / dataset_name
        write_atomically(_owner(path), digest)
        return path, {"checkpoint": str(checkpoint), "reploss": __version__} | identity

    def sign(self) -> None:
        """Adds `made_by` to the scores that the evaluator has written."""
        for path in self.path.glob("scores*.json") if comm.is_main_process() else ():
            write_atomically(
                path, json.dumps(json.loads(read_text(path)) | {"made_by": self.made_by}, indent=2)
            )


def _owner(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.sha256")


def rename_scores(run: Path, old: str, new: str) -> None:
    """Scores follow their checkpoint when it is kept under another name."""
    scores = run / "inference"
    if (scores / old).is_dir() and not (scores / new).exists():
        (scores / old).rename(scores / new)
