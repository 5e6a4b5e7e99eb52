from itertools import islice

import pytest
import torch
from torch.testing import assert_close

from reploss.engine import Trainer, build_detector
from reploss.engine.training import replay
from reploss.errors import UserError
from reploss.modeling.backbones import trunk_of
from tests.modeling import builders as make

FROZEN = {"MODEL.BACKBONE.FREEZE_AT": 5, "SOLVER.REPLAY": 3}


def fresh(sizes):
    return make.batch([make.targets(make.CROWD[:2], size=size) for size in sizes])


@pytest.fixture
def model():
    torch.manual_seed(0)
    return build_detector(make.config(FROZEN))


def test_the_backbone_sees_each_image_once_and_earlier_ones_come_back(model):
    passes = []
    trunk_of(model).stem.register_forward_hook(lambda *_: passes.append(1))
    source = ([image | {"number": number} for image in fresh([make.SIZE] * 2)] for number in range(100))
    drawn = []
    for batch in islice(replay.replayed(source, model, 3), 30):
        with replay.features_of(batch, model):
            make.run(model, batch)
        drawn.append([image["number"] for image in batch])
    assert len(passes) == 20
    assert all(max(numbers) <= step // 3 for step, numbers in enumerate(drawn))
    assert any(min(numbers) < step // 3 for step, numbers in enumerate(drawn))
    make.run(model, batch)
    assert len(passes) == 21


def test_each_image_gets_its_own_features_whatever_the_sizes(model):
    batch = next(replay.replayed([fresh([(128, 100), (120, 192)])], model, 1))
    with replay.features_of(batch, model):
        images = model.preprocess_image(batch).tensor
        served = trunk_of(model)(images)
    for name, stacked in served.items():
        assert stacked.shape == trunk_of(model)(images)[name].shape
        for image, maps in zip(batch, stacked, strict=True):
            (own,) = trunk_of(model)(model.preprocess_image([image]).tensor)[name]
            assert_close(maps[:, : own.shape[1], : own.shape[2]], own, rtol=2**-8, atol=0)


def test_the_oldest_images_leave_a_full_pool(model, monkeypatch):
    monkeypatch.setattr(replay, "POOL_BYTES", 1)
    source = ([image | {"number": number} for image in fresh([make.SIZE])] for number in range(4))
    assert [image["number"] for (image,) in replay.replayed(source, model, 2)] == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_backbone_that_would_learn_is_refused():
    cfg = make.config(FROZEN | {"MODEL.BACKBONE.FREEZE_AT": 3})
    with pytest.raises(UserError, match="FREEZE_AT to 5"):
        Trainer(cfg, build_detector(cfg))
