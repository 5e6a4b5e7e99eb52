import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_anchor_generator, build_proposal_generator
from detectron2.modeling.matcher import Matcher
from detectron2.structures import ImageList, pairwise_ioa, pairwise_iou
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from reploss.modeling import matching
from reploss_kernels import match_boxes
from tests.modeling import builders as make
from tests.modeling.builders import CROWD, PAIR

EVERY_ANCHOR = {"MODEL.RPN.BATCH_SIZE_PER_IMAGE": 10**6}


def rpn(options=None):
    torch.manual_seed(0)
    return build_proposal_generator(
        make.config(make.ONE_LEVEL | (options or {})), {"p3": ShapeSpec(channels=make.CHANNELS, stride=8)}
    )


def run_rpn(built, targets):
    images = ImageList(torch.empty(len(targets), 3, *make.SIZE), [make.SIZE] * len(targets))
    return make.run(built, images, make.features(len(targets)), targets)


def anchors_of(built):
    return built.anchor_generator([make.features(1)["p3"]])


def random_boxes(count, generator):
    corners = torch.randint(60, (count, 2), generator=generator)
    return make.boxes(
        torch.cat([corners, corners + torch.randint(5, 30, (count, 2), generator=generator)], 1)
    )


@pytest.mark.parametrize("boundary", [-1, 0])
def test_with_clipping_and_no_ignore_regions_it_is_the_stock_rpn(boundary):
    options = {"MODEL.CLIP_BOXES": True, "MODEL.RPN.BOUNDARY_THRESH": boundary}
    targets = [make.targets(CROWD), make.targets([]), make.targets(PAIR)]
    proposals, losses = run_rpn(rpn(options), targets)
    stock_proposals, stock_losses = run_rpn(rpn(options | {"MODEL.PROPOSAL_GENERATOR.NAME": "RPN"}), targets)
    assert_close(losses, stock_losses, rtol=0, atol=0)
    assert_close(*([each.proposal_boxes.tensor for each in found] for found in (proposals, stock_proposals)))


@pytest.mark.parametrize("seed", range(5))
def test_labels_equal_those_of_the_whole_matrix_ties_included(seed):
    generator = torch.Generator().manual_seed(seed)
    people, anchors = random_boxes(11, generator)[[*range(11), 0, 5]], random_boxes(500, generator)
    matcher = Matcher([0.3, 0.7], [0, -1, 1], allow_low_quality_matches=True)
    index, expected = matcher(pairwise_iou(people, anchors))
    labels, person = matching.label_boxes(anchors, make.targets(people.tensor), matcher)
    assert labels.equal(expected) and person.equal(index.masked_fill(expected != 1, -1))


def test_a_person_whom_no_anchor_touches_makes_no_positives():
    matcher = Matcher([0.5], [0, 1], allow_low_quality_matches=True)
    labels, _ = matching.label_boxes(make.boxes(CROWD), make.targets([[900, 900, 910, 930]]), matcher)
    assert not labels.any()


def test_no_tensor_grows_with_people_times_anchors(monkeypatch):
    monkeypatch.setattr(matching, "TOP_UP_PAIRS", 2**14)

    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            self.elements = max(self.elements, result.numel() if torch.is_tensor(result) else 0)
            return result

    built, generator = rpn({"MODEL.ORCNN.SCALE_COMPENSATION": True}), torch.Generator().manual_seed(0)
    anchors = built.anchor_generator([torch.empty(1, 1, 64, 128)])
    crowd = make.targets(random_boxes(400, generator).tensor, random_boxes(100, generator).tensor)
    with Largest() as largest:
        built.label_and_sample_anchors(anchors, [crowd])
    assert largest.elements <= anchors[0].tensor.numel()


def test_ignore_regions_remove_exactly_the_covered_non_positives():
    built, region = rpn(EVERY_ANCHOR), [[0, 0, 110, 128]]
    anchors = anchors_of(built)
    (plain, ignoring), _ = built.label_and_sample_anchors(
        anchors, [make.targets(CROWD), make.targets(CROWD, region)]
    )
    covered = pairwise_ioa(make.boxes(region), anchors[0])[0] > 0.5
    assert (covered & (plain == 1)).any() and (covered & (plain == 0)).any()
    assert ignoring.equal(plain.masked_fill(covered & (plain != 1), -1))


@pytest.mark.parametrize("pairs", [1, 1000])
def test_scale_compensation_lowers_the_threshold_and_tops_up_to_the_mean(pairs, monkeypatch):
    monkeypatch.setattr(matching, "TOP_UP_PAIRS", pairs)

    def anchor(left, iou):
        return [left, 0, left + 100 * iou, 100]

    people = make.boxes([anchor(0, 1), anchor(200, 1), anchor(400, 1)])
    ious = {
        0: [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.36, 0.34],
        200: [0.3, 0.15, 0.25, 0.2],
        400: [0.12, 0.09, 0.05],
    }
    anchors = make.boxes([anchor(left, iou) for left, values in ious.items() for iou in values])
    matches = match_boxes(people.tensor, anchors.tensor)
    positive, person = matching.compensate_scale(people, anchors, matches, matches.is_best)
    # The first stage gives 7, 1 and 1 anchors, so the mean is 3. The last person has no more above 0.1.
    assert positive.tolist() == [True] * 7 + [False] + [True, False, True, True] + [True, False, False]
    assert person[positive].tolist() == [0] * 7 + [1] * 3 + [2]


def test_a_topped_up_anchor_regresses_to_the_person_it_was_given_to():
    people = make.boxes([[0, 0, 100, 100], [100, 0, 200, 100]])
    anchors = make.boxes([[0, 0, 100, 100]] * 3 + [[100, 0, 200, 100], [60, 0, 130, 100]])
    matches = match_boxes(people.tensor, anchors.tensor)
    positive, person = matching.compensate_scale(people, anchors, matches, matches.is_best)
    assert matches.truth_index[-1] == 0 and positive[-1] and person[-1] == 1


def test_compactness_is_the_loss_of_each_persons_mean_residual():
    built = rpn(EVERY_ANCHOR | {"MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT": 2, "MODEL.RPN.SMOOTH_L1_BETA": 0.1})
    targets = [make.targets(CROWD), make.targets([]), make.targets(PAIR)]
    (anchors,) = anchors_of(built)
    deltas = torch.randn(3, len(anchors), 4)
    labels, matched = built.label_and_sample_anchors([anchors], targets)
    losses = make.run(built.losses, [anchors], [deltas[..., 0]], labels, [deltas], matched)

    expected = 0
    for image in (0, 2):
        positives, people = anchors[labels[image] == 1], targets[image].gt_boxes
        person = pairwise_iou(people, positives).argmax(dim=0)
        wanted = built.box2box_transform.get_deltas(positives.tensor, people.tensor[person])
        residuals = deltas[image, labels[image] == 1] - wanted
        means = [residuals[person == one].mean(dim=0) for one in person.unique() if (person == one).sum() > 1]
        terms = [F.smooth_l1_loss(mean, torch.zeros(4), beta=0.1, reduction="sum") for mean in means]
        expected += 2 * len(positives) * sum(terms) / len(terms) / (3 * built.batch_size_per_image)
    assert_close(losses["loss_rpn_com"], expected, rtol=1e-5, atol=0)


def test_proposals_cross_the_edge_unchanged():
    built, full_body = rpn().eval(), [[-20.5, -30, 20, 70], [170, 60, 210, 160.25]]
    inputs = [make.boxes(full_body)], [torch.tensor([[2.0, 1.0]])], [torch.zeros(1, 2, 4)], [make.SIZE]
    (found,) = built.predict_proposals(*inputs)
    assert found.proposal_boxes.tensor.tolist() == full_body and found.image_size == make.SIZE


def test_small_anchors_get_four_centres_in_a_cell():
    sizes = {"MODEL.ANCHOR_GENERATOR.SIZES": [[20, 50]], "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[4.0]]}
    cfg = make.config(sizes | {"MODEL.ORCNN.DENSE_ANCHORS_BELOW": 100})
    (anchors,) = build_anchor_generator(cfg, [ShapeSpec(stride=8)])([torch.empty(1, 1, 1, 1)])
    assert anchors.get_centers().tolist() == [[2, 2], [6, 2], [2, 6], [6, 6], [4, 4]]
    assert (anchors.tensor[:, 3] - anchors.tensor[:, 1]).tolist() == [40, 40, 40, 40, 100]


def test_an_anchor_that_is_not_finite_stops_training_and_is_left_out_of_inference():
    deltas = torch.zeros(1, len(PAIR), 4)
    deltas[0, 0, 0] = torch.nan
    inputs = [make.boxes(PAIR)], [torch.tensor([[2.0, 1.0]])], [deltas], [make.SIZE]
    (found,) = rpn().eval().predict_proposals(*inputs)
    assert found.proposal_boxes.tensor.tolist() == PAIR[1:]
    with pytest.raises(FloatingPointError):
        rpn().predict_proposals(*inputs)
