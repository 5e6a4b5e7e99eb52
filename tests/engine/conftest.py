import pytest
import torch

from reploss.demo.scenes import write_split
from reploss.engine.failures import explained_failures
from tests.engine.commands import one_thread, train


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    for split, count in (("train", 8), ("val", 5), ("test", 2)):
        write_split(root, split, count)
    return root


@pytest.fixture(scope="session")
def many_scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("many_scenes")
    write_split(root, "train", 150)
    write_split(root, "val", 30)
    return root


def short_run(folder, data, options):
    with pytest.MonkeyPatch.context() as patch, one_thread():
        patch.setenv("DETECTRON2_DATASETS", str(data))
        train(folder, {"SOLVER.WARMUP_ITERS": 20, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 24} | options)
    return folder


@pytest.fixture(scope="session")
def trained(many_scenes, tmp_path_factory):
    """The folder of a short run with RepLoss, which finds most people in `many_scenes`."""
    return short_run(tmp_path_factory.mktemp("trained"), many_scenes, {"SOLVER.MAX_ITER": 400})


@pytest.fixture(scope="session")
def trained_parts(trained, many_scenes, tmp_path_factory):
    """That run, fine-tuned with part pooling. On little but true boxes, the occlusion unit learns quickly."""
    options = {
        "MODEL.WEIGHTS": trained / "model_final.pth",
        "MODEL.ORCNN.PART_POOLING": True,
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": 1,
        "MODEL.ROI_HEADS.POSITIVE_FRACTION": 1,
        "DATASETS.TRAIN_SUBSET": "height=35:",
        "SOLVER.MAX_ITER": 200,
    }
    return short_run(tmp_path_factory.mktemp("trained_parts"), many_scenes, options)


@pytest.fixture
def use_data(monkeypatch):
    return lambda root: monkeypatch.setenv("DETECTRON2_DATASETS", str(root))


@pytest.fixture(autouse=True)
def _on_generated_scenes(scenes, use_data):
    use_data(scenes)
    with explained_failures(), one_thread():
        yield


@pytest.fixture(autouse=True)
def _without_a_gpu(monkeypatch):
    """These tests compare runs bit for bit, which a GPU does not repeat. The demo's test does use one."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
