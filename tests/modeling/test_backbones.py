import pytest
import torch
import torchvision
from safetensors.torch import load_file
from torch.testing import assert_close

from reploss.engine.models import build_detector
from reploss.engine.weights import load_weights, local_path
from reploss.errors import UserError
from tests.modeling import builders as make

NARROW_HEAD = {"MODEL.ROI_BOX_HEAD.FC_DIM": 8}


def hub_weights(name):
    try:
        path = local_path(f"hf://{name}")
    except UserError as error:
        pytest.skip(str(error))
    return load_file(path)


def features(file, source, options=None):
    """Our backbone's features of an image, and that image as torchvision's models want it."""
    cfg = make.config(NARROW_HEAD | (options or {}), file)
    model = build_detector(cfg).eval()
    load_weights(cfg, model, str(source), whole=False)
    (image,) = make.batch([make.targets([], size=(64, 96))])
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    trunk = getattr(model.backbone, "bottom_up", model.backbone)
    return trunk(model.preprocess_image([image]).tensor), normalise(image["image"][None] / 255)


def last_stage(resnet, image):
    return torch.nn.Sequential(*list(resnet.eval().children())[:-2])(image)


@pytest.mark.parametrize(("file", "step"), [("Models/R50_FPN.yaml", 1), ("Models/R50.yaml", 4)])
@torch.no_grad()
def test_resnet50_by_hub_name_gives_the_source_models_features(file, step):
    source = torchvision.models.resnet50()
    source.load_state_dict(hub_weights("timm/resnet50.tv_in1k"))
    ours, image = features(file, "hf://timm/resnet50.tv_in1k")
    assert ours["res5"].shape[-2:] == (2 * step, 3 * step)
    assert_close(ours["res5"][..., ::step, ::step], last_stage(source, image), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "file", "options", "step"),
    [
        ("resnet101", "VOC/repgt_R101.yaml", {}, 2),
        (
            "resnet18",
            "Models/R50.yaml",
            {"MODEL.RESNETS.DEPTH": 18, "MODEL.RESNETS.RES2_OUT_CHANNELS": 64},
            4,
        ),
    ],
)
@torch.no_grad()
def test_a_torchvision_file_gives_the_source_models_features(name, file, options, step, tmp_path):
    torch.manual_seed(0)
    source = torchvision.models.get_model(name)
    torch.save(source.state_dict(), tmp_path / "weights.pth")
    ours, image = features(file, tmp_path / "weights.pth", options)
    expected = last_stage(source, image)
    assert (ours["res5"][..., ::step, ::step] - expected).norm() < 1e-4 * expected.norm()


@torch.no_grad()
def test_vgg16_gives_the_source_models_features_between_those_of_the_dropped_pooling():
    source = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    weights = hub_weights("timm/vgg16.tv_in1k")
    source.load_state_dict({name: weights[f"features.{name}"] for name in source.state_dict()})
    ours, image = features("Models/VGG16.yaml", "hf://timm/vgg16.tv_in1k")
    conv4 = source[:23](image)
    assert ours["conv5"].shape == conv4.shape == (1, 512, 8, 12)
    assert_close(ours["conv5"][..., ::2, 1::2], source[24:30](conv4[..., ::2, 1::2]), rtol=1e-3, atol=1e-3)
