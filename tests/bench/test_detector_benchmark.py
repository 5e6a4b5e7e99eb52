import pytest
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils.events import EventStorage

import bench_detector
from speed.detector_cases import Case, Timer, make_work

SMALL = Case("Demo/reploss_small.yaml", ("MODEL.DEVICE", "cpu"), (96, 192), training=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("training", [False, True])
def test_every_contender_does_the_same_work(training):
    case = Case(SMALL.config_file, SMALL.overrides, SMALL.size, training)
    counts = {Timer.prepare(each) for each, _ in bench_detector.contenders("any", case, None).values()}
    assert counts == {2 * 64 if training else 100}


def test_the_rival_holds_nothing_of_ours():
    rival, _ = next(iter(bench_detector.contenders("inference", SMALL, None).values()))
    work, model = make_work(rival)
    with EventStorage():
        assert len(work()) == 1
    assert type(model) is GeneralizedRCNN
    assert not any(type(part).__module__.startswith("reploss") for part in model.modules())
