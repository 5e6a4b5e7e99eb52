"""Candidates from a checkpoint: its boxes before NMS. This alone needs Detectron2."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from tqdm import tqdm

from reploss.engine import CrowdEvaluator, Trainer, register_datasets
from reploss.engine.evaluator import Found, to_detections
from reploss.engine.failures import LESS_FOR_DETECTING, explained_failures
from reploss.engine.models import check_classes, classes_key
from reploss.errors import UserError
from reploss.inference.nms.candidates import Candidates
from reploss.inference.nms.suppression import Kept, Setting
from reploss.inference.predictor import Predictor
from reploss.metrics.linking import link, scored_classes
from reploss.modeling.rescaling import rescale


def run_checkpoint(
    predictor: Predictor, evaluator: CrowdEvaluator, title: str = "running"
) -> tuple[Candidates, list[Found]]:
    """The candidates on the evaluator's data set, and the same boxes image by image."""
    suppression, images, found, count = predictor.suppression, [], [], 0
    loader = Trainer.build_test_loader(predictor.cfg, evaluator.dataset_name)
    with explained_failures(LESS_FOR_DETECTING):
        for (image,) in tqdm(loader, desc=title, unit="image", disable=None):
            boxes = predictor.candidates(image)
            found.append((image["image_id"], rescale(boxes, image["height"], image["width"])))
            boxes.rows = torch.arange(count, count := count + len(boxes))
            images.append(boxes)

    def suppress(setting: Setting) -> Kept:
        """The model's own step, on the resized image and with the config's limits, as in `--eval-only`."""
        step = replace(suppression, method=setting.method, threshold=setting.threshold)
        kept = [(each.rows.numpy(), each.scores.double().numpy()) for each in map(step, images)]
        return Kept(*map(np.concatenate, zip(*kept, strict=True)))

    annotations, protocol = evaluator.split.annotations, evaluator.split.protocol
    position = {image_id: at for at, image_id in enumerate(annotations.image_ids)}
    links = link(
        annotations.with_sizes({position[image_id]: each.image_size[::-1] for image_id, each in found}),
        to_detections(found, evaluator.category_ids),
        scored_classes(annotations, evaluator.scored_names, protocol.per_class),
        check=False,
    )
    own = Setting(suppression.method, suppression.threshold)
    return Candidates(
        links, protocol, evaluator.subsets, evaluator.ious[0], suppress, suppress(own), own
    ), found


def shared_evaluator(
    predictors: Sequence[Predictor], dataset: str | None, subset: str | None
) -> CrowdEvaluator:
    """One data set and subset for all, so that their curves compare."""
    cfg = predictors[0].cfg
    name = dataset or next(iter(cfg.DATASETS.TEST), None)
    if name is None:
        raise UserError("the config has no DATASETS.TEST; name a data set with --dataset")
    register_datasets(cfg, (name,))
    for predictor in predictors:
        check_classes(predictor.learned_names, name)
    evaluator = CrowdEvaluator(cfg, name)
    if not evaluator.split.is_annotated:
        raise UserError(f"{name} has no annotations; choose another data set with --dataset")
    evaluator.subsets = [subset or next(iter(evaluator.subsets or evaluator.split.protocol.subsets))]
    (result,) = evaluator.score([], evaluator.ious[0]).subsets.values()
    if result.reason:
        raise UserError(f"{name}: {result.reason}; choose another --subset")
    return evaluator


def config_options(predictor: Predictor, setting: Setting) -> list[str]:
    """The options that give `reploss predict` this setting."""
    key = classes_key(predictor.cfg).replace("NUM_CLASSES", "NMS_THRESH_TEST")
    method = ["--set", "MODEL.ROI_HEADS.NMS_METHOD", setting.method]
    return [*method, "--set", key, str(float(setting.threshold))]
