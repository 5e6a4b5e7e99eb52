"""RepLoss in a Detectron2 project of your own: your keys, your head, your data and `DefaultTrainer`.

python docs/examples/own_detectron2.py annotations.json images/ OUTPUT_DIR output/own
"""

import sys
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from torch.nn.functional import dropout

from reploss.engine import (
    CrowdEvaluator,
    CrowdMapper,
    build_detector,
    build_optimizer,
    load_config,
    load_weights,
    register_datasets,
)
from reploss.modeling import CrowdLoss


def add_own_keys(cfg: CfgNode) -> None:
    cfg.MODEL.DROPOUT = 0.1


@ROI_HEADS_REGISTRY.register()
class DropoutHeads(StandardROIHeads):
    """Any head with its own `forward`. The three marked lines add RepLoss and ignore regions."""

    def __init__(self, cfg: CfgNode, input_shape: Any) -> None:
        super().__init__(cfg, input_shape)
        self.dropout = cfg.MODEL.DROPOUT
        self.crowd_loss = CrowdLoss(cfg)  # 1

    def forward(self, images: Any, features: Any, proposals: Any, targets: Any = None) -> Any:
        if not self.training:
            return super().forward(images, features, proposals)
        rois = self.crowd_loss.sample_rois(self, proposals, targets)  # 2
        maps = [features[name] for name in self.box_in_features]
        pooled = self.box_pooler(maps, [each.proposal_boxes for each in rois])
        predictions = self.box_predictor(dropout(self.box_head(pooled), self.dropout))
        losses = self.box_predictor.losses(predictions, rois)
        losses |= self.crowd_loss.of_rois(self.box_predictor, predictions, rois, targets)  # 3
        return rois, losses


class OwnTrainer(DefaultTrainer):
    build_optimizer = staticmethod(build_optimizer)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> Any:
        model = build_detector(cfg)
        if cfg.MODEL.WEIGHTS:  # Detectron2's own loader knows neither hf:// nor torchvision's layer names.
            load_weights(cfg, model, cfg.MODEL.WEIGHTS)
        return model

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        return build_detection_train_loader(cfg, mapper=CrowdMapper(cfg, is_train=True))

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        return build_detection_test_loader(cfg, dataset_name, mapper=CrowdMapper(cfg, is_train=False))

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> CrowdEvaluator:
        return CrowdEvaluator(cfg, dataset_name, cfg.OUTPUT_DIR)


if __name__ == "__main__":
    annotations, images, *overrides = sys.argv[1:]
    register_coco_instances("people", {}, annotations, images)
    own = ["MODEL.ROI_HEADS.NAME", "DropoutHeads", "DATASETS.TRAIN_SUBSET", ""]
    own += ["DATASETS.TRAIN", "['people']", "DATASETS.TEST", "['people']"]
    config = load_config("Demo/reploss_small.yaml", [*own, *overrides], add_own_keys)
    register_datasets(config)  # Adds the benchmarks' splits, if the config names any, and checks yours.
    trainer = OwnTrainer(config)
    if trainer.checkpointer.has_checkpoint():
        trainer.resume_or_load()
    trainer.train()
