"""The papers' backbones at stride 8, and a small one for a CPU."""

from itertools import pairwise

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone, ResNet, build_resnet_backbone
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem
from torch import Tensor, nn

# Each block's channels and number of convolutions.
VGG16_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
SMALL_CHANNELS = (16, 24, 48, 96)


def trunk_of(model: nn.Module) -> nn.Module:
    """The backbone without its feature pyramid."""
    backbone = model.get_submodule("backbone")
    return getattr(backbone, "bottom_up", backbone)


def _with_fpn(cfg: CfgNode, trunk: ResNet) -> FPN:
    fpn = cfg.MODEL.FPN
    return FPN(trunk, fpn.IN_FEATURES, fpn.OUT_CHANNELS, norm=fpn.NORM, fuse_type=fpn.FUSE_TYPE)


@BACKBONE_REGISTRY.register()
def build_dilated_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """A ResNet that dilates instead of striding past `MODEL.RESNETS.OUTPUT_STRIDE`.

    A one-level FPN narrows res5's 2,048 channels. Its output is "p3" at stride 8 and "p4" at stride 16.
    """
    resnet = build_resnet_backbone(cfg, input_shape)
    stride, dilation = resnet.stem.stride, 1
    for block in (block for stage in resnet.stages for block in stage):
        removed = block.stride if stride >= cfg.MODEL.RESNETS.OUTPUT_STRIDE else 1
        # Only convolutions after a removed stride are spread out, so pretrained features stay the same.
        for conv in (block.shortcut, block.conv1, block.conv2):
            if conv is None:
                continue
            if conv.kernel_size == (3, 3):
                conv.dilation = conv.padding = (dilation, dilation)
            if removed > 1 and conv.stride != (1, 1):
                conv.stride = (1, 1)
                dilation *= 1 if conv is block.shortcut else removed
        block.stride //= removed
        stride *= block.stride
    stages = [list(stage) for stage in resnet.stages]
    backbone = _with_fpn(cfg, ResNet(resnet.stem, stages, out_features=cfg.MODEL.RESNETS.OUT_FEATURES))
    backbone.acts_on = ("MODEL.RESNETS.OUTPUT_STRIDE",)
    return backbone


@BACKBONE_REGISTRY.register()
def build_resnet_context_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """A pyramid whose top level only informs those below. Its 3 x 3 convolution would get no gradient."""
    backbone = _with_fpn(cfg, build_resnet_backbone(cfg, input_shape))
    backbone.output_convs[0] = nn.Identity()
    setattr(backbone, f"fpn_output{list(backbone.output_shape())[-1][1:]}", backbone.output_convs[0])
    return backbone


class VGG16(Backbone):
    """VGG-16 at stride 8: no fourth pooling, and a dilated fifth block. Layers have torchvision's names.

    Args:
        freeze_at: how many of the first blocks do not train.
    """

    def __init__(self, in_channels: int, freeze_at: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for block, (channels, depth) in enumerate(VGG16_BLOCKS, start=1):
            dilation = 2 if block == 5 else 1
            for _ in range(depth):
                conv = nn.Conv2d(in_channels, channels, 3, padding=dilation, dilation=dilation)
                nn.init.kaiming_normal_(conv.weight, mode="fan_out")
                self.features.extend([conv.requires_grad_(block > freeze_at), nn.ReLU(inplace=True)])
                in_channels = channels
            self.features.append(nn.MaxPool2d(2) if block < 4 else nn.Identity())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"conv5": self.features(images)}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"conv5": ShapeSpec(channels=VGG16_BLOCKS[-1][0], stride=8)}

    @property
    def size_divisibility(self) -> int:
        return 8


@BACKBONE_REGISTRY.register()
def build_vgg16_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> VGG16:
    return VGG16(input_shape.channels, cfg.MODEL.BACKBONE.FREEZE_AT)


@BACKBONE_REGISTRY.register()
def build_small_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """An FPN on a narrow ResNet of one block a stage (res2 to res4), which trains from scratch on a CPU."""
    norm = cfg.MODEL.RESNETS.NORM
    stages = [
        [BasicBlock(before, after, stride=2 if stage else 1, norm=norm)]
        for stage, (before, after) in enumerate(pairwise(SMALL_CHANNELS))
    ]
    stem = BasicStem(input_shape.channels, SMALL_CHANNELS[0], norm)
    resnet = ResNet(
        stem, stages, out_features=cfg.MODEL.FPN.IN_FEATURES, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT
    )
    return _with_fpn(cfg, resnet)
