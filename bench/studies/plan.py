"""A study file: the arms to compare, and the data they are trained and scored on."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from reploss.demo.scenes import CITY, write_split
from reploss.engine.recipe.fitting import choose_options
from reploss.errors import UserError
from reploss.files import atomic_path, read_bytes, read_text, write_atomically

Options = dict[str, Any]
SplitName = Literal["validation", "test"]
SCENE_SEED = 1  # The demo's scenes, on which its model was tuned, have seed 0.


class Study(msgspec.Struct, forbid_unknown_fields=True):
    """Options are config keys and their values. An arm may name a `config` of its own among them.

    Keys in lower case are Ultralytics' arguments, and train its `model` in place of the config's.

    Attributes:
        arms: the first is the baseline.
        datasets: the data set behind each split.
        only: the arms to score on a split, where that is not all of them.
        warm_up: if given, each seed first trains the baseline with these options, and its arms start there.
        shared_warm_up: whether all seeds start from one warm-up, which their intervals then do not cover.
        scenes: how many scenes to generate for "train", "val" and "test".
        footage: a folder of splits among the data sets, to which the config is fitted as in `train --data`.
        hold_out_voc: makes every fifth image of VOC2007's trainval `voc_2007_val`, and the rest its train.
    """

    config: str
    arms: dict[str, Options]
    datasets: dict[SplitName, str]
    only: dict[SplitName, list[str]] = {}
    options: Options = {}
    warm_up: Options | None = None
    shared_warm_up: bool = False
    scenes: dict[Literal["train", "val", "test"], int] = {}
    footage: str = ""
    hold_out_voc: bool = False


@dataclass(frozen=True)
class Run:
    """One training run. `start` is the folder of the run that it branches from."""

    folder: Path
    config: str
    options: Options = field(repr=False)
    start: Path | None = None
    yolo: Options = field(default_factory=dict, repr=False)

    @property
    def checkpoint(self) -> Path:
        return self.folder / ("model_final.pt" if self.yolo else "model_final.pth")

    def measures(self, dataset: str) -> Path:
        return self.folder / f"measures_{dataset}.json"


def words(options: Options) -> list[str]:
    return [str(word) for pair in options.items() for word in pair]


def read_study(path: Path) -> Study:
    try:
        return msgspec.yaml.decode(read_bytes(path), type=Study)
    except msgspec.DecodeError as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None


def plan_run(study: Study, beside: Path, out: Path, arm: str | None, seed: int) -> Run:
    """An arm's run, or for None the warm-up. A config is looked for `beside` the study, then as shipped."""
    options: Options = study.options | study.arms[arm or next(iter(study.arms))] | {"SEED": seed}
    config = options.pop("config", study.config)
    config = str(beside / config) if (beside / config).is_file() else config
    first_seed = 0 if study.shared_warm_up else seed
    warm_up = out / "warm_up" / f"seed_{first_seed}"
    folder, start = out / "arms" / str(arm) / f"seed_{seed}", None if study.warm_up is None else warm_up
    if arm is None:
        # Another seed, so that the arms do not meet the warm-up's batches again.
        options |= (study.warm_up or {}) | {"SEED": first_seed + 10_000}
        folder, start = warm_up, None
    yolo = {key: options.pop(key) for key in list(options) if key.islower()}
    return Run(folder, config, options, start, yolo)


def _data_sets() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser().resolve()


def prepare_data(study: Study, root: Path, baseline: Run) -> Options:
    """Writes the study's own data, if it has any, and returns the options that find it."""
    if study.footage:
        folder = _data_sets() / study.footage
        fitted = choose_options(folder, None, baseline.config, words(baseline.options))
        return fitted | {"DATASETS.CUSTOM.TEST.ANNOTATIONS": str(folder)}
    if not (study.scenes or study.hold_out_voc):
        return {}
    record, wanted = root / "contents.json", msgspec.json.encode([study.scenes, study.hold_out_voc])
    if not root.exists():
        with atomic_path(root) as unfinished:
            for split, count in study.scenes.items():
                write_split(unfinished, split, count, SCENE_SEED)
            if study.hold_out_voc:
                _hold_out_voc(unfinished / "VOC2007")
            write_atomically(unfinished / record.name, wanted)
    if read_bytes(record) != wanted:
        raise UserError(f"{root} holds another study's data; choose another --out")
    os.environ["DETECTRON2_DATASETS"] = str(root)
    if not study.scenes:
        return {}
    # CityPersons' own test split has no annotations, so the generated one goes in as a user's data.
    return {
        "DATASETS.CUSTOM.PROTOCOL": "citypersons",
        "DATASETS.CUSTOM.TEST.ANNOTATIONS": str(root / "citypersons/gtBboxCityPersons/test" / CITY),
        "DATASETS.CUSTOM.TEST.IMAGES": str(root / "citypersons/leftImg8bit/test"),
    }


def _hold_out_voc(folder: Path) -> None:
    source = _data_sets() / folder.name
    lists = Path("ImageSets", "Main")
    trainval, test = (read_text(source / lists / f"{name}.txt").split() for name in ("trainval", "test"))
    val = trainval[::5]
    for name, ids in (("train", sorted(set(trainval) - set(val))), ("val", val), ("test", test)):
        write_atomically(folder / lists / f"{name}.txt", "\n".join(ids))
    for name in ("Annotations", "JPEGImages"):
        (folder / name).symlink_to(source / name)
