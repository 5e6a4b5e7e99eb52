"""Detectron2's RoI pooler on `reploss_kernels.roi_align`.

Shapes: R RoIs, C channels.
"""

import torch
from detectron2.layers import ROIAlign
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor

from reploss_kernels import roi_align


def locate(pooler: ROIPooler, boxes: list[Boxes]) -> tuple[Tensor, Tensor | None]:
    """[R, 5] each box after its image's index, and [R] its level if there are several."""
    images = [torch.full_like(each.tensor[:, :1], image) for image, each in enumerate(boxes)]
    rois = torch.cat([torch.cat(images), torch.cat([each.tensor for each in boxes])], dim=1)
    if pooler.min_level == pooler.max_level:
        return rois, None
    levels = assign_boxes_to_levels(
        boxes, pooler.min_level, pooler.max_level, pooler.canonical_box_size, pooler.canonical_level
    )
    return rois, levels.clamp(0, pooler.max_level - pooler.min_level)  # A NaN box's is arbitrary.


def pool(
    pooler: ROIPooler, maps: list[Tensor], rois: Tensor, levels: Tensor | None, channels_last: bool = False
) -> Tensor:
    """[R, C, height, width] in the maps' type. The boxes stay fp32; bfloat16 would move one by 8 pixels."""
    first = pooler.level_poolers[0]
    if isinstance(first, ROIAlign):
        scales = [level.spatial_scale for level in pooler.level_poolers]
        sampling = pooler.output_size, scales, first.sampling_ratio, first.aligned
        return roi_align(maps, rois, *sampling, levels=levels, channels_last=channels_last)
    if levels is None:
        return first(maps[0].float(), rois)
    pooled = rois.new_zeros(rois.shape[0], maps[0].shape[1], *pooler.output_size)
    for level, (features, level_pooler) in enumerate(zip(maps, pooler.level_poolers, strict=True)):
        rows = (levels == level).nonzero()[:, 0]
        pooled.index_put_((rows,), level_pooler(features.float(), rois[rows]))
    return pooled


class PyramidPooler(ROIPooler):
    """Pools from all levels in one call."""

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        return pool(self, x, *locate(self, box_lists))
