import numpy as np
import pytest

from reploss.datasets import Annotations, Detections, read_citypersons, read_coco_results
from reploss.errors import UserError
from reploss.metrics import error_budget, evaluate

ALL = "height=0:"
PEOPLE = [(x, 0, 40, 100) for x in (0, 25, 200, 400, 600, 800, 1000, 1200)]
RIDER = (1400, 0, 40, 100)
ERRORS = {
    "background": [(2000, 0, 40, 100)],
    "duplicate": [(202, 0, 40, 100)] * 2,
    "loose": [(400, 60, 40, 100), (1400, 70, 40, 100), (1200, 70, 40, 100)],
    "crowd": [(10, 50, 40, 100)] * 4,
}


def scored(without=None, images=20):
    """Errors and hits in turn, by falling score. The last person is never found."""
    ranked = [(None, PEOPLE[2])]
    for (kind, boxes), person in zip(ERRORS.items(), PEOPLE[3:7], strict=True):
        ranked += [(kind, box) for box in boxes] + [(None, person)]
    ranked += [(None, PEOPLE[0]), *[("background", ERRORS["background"][0])] * 30, (None, PEOPLE[1])]
    boxes = [box for kind, box in ranked if not kind or kind != without]
    ignore = [False] * 7 + [without == "never_found", True]
    annotations = Annotations.from_arrays(range(images), [0] * 9, [*PEOPLE, RIDER], ignore=ignore)
    return evaluate(annotations, Detections([0] * len(boxes), boxes, -np.arange(len(boxes))), subsets=[ALL])


def test_each_cost_equals_scoring_again_without_those_errors():
    budget = error_budget(scored())
    assert budget.mr == scored().subsets[ALL].mr
    assert [cost.count for cost in budget.costs.values()] == [31, 2, 3, 4, 1]
    for kind, cost in budget.costs.items():
        assert cost.mr_without == pytest.approx(scored(kind).subsets[ALL].mr)
        assert 0 < cost.gain == budget.mr - cost.mr_without
    assert budget.costs[budget.largest].gain == max(cost.gain for cost in budget.costs.values())


def test_one_person_never_found_does_not_outrank_a_real_loss():
    people = Annotations.from_arrays(range(100), range(100), [PEOPLE[0]] * 100)
    found = Detections([0] * 60 + list(range(99)), [RIDER] * 60 + [PEOPLE[0]] * 99, [2] * 60 + [1] * 99)
    budget = error_budget(evaluate(people, found, subsets=[ALL]))
    assert budget.costs["never_found"].collapses and budget.costs["never_found"].mr_without == 0
    assert (budget.largest, budget.costs["background"].mr_without) == ("background", pytest.approx(1))


@pytest.mark.parametrize(("protocol", "kind"), [("caltech", "duplicate"), ("citypersons", "loose")])
def test_a_duplicate_is_judged_by_the_protocols_shapes(protocol, kind):
    thin = (110, 100, 18, 100)
    found = Detections([0, 0], [thin, (100, 100, 41, 100)], [2, 1])
    budget = error_budget(evaluate(Annotations.from_arrays([0], [0], [thin]), found, protocol, [ALL]))
    assert [name for name, cost in budget.costs.items() if cost.count] == [kind]


def test_the_budget_of_csp(real_data):
    folder = real_data / "citypersons"
    evaluation = evaluate(
        read_citypersons(folder / "val_gt.json"), read_coco_results(folder / "detections/csp.json")
    )
    left = {kind: round(cost.mr_without, 2) for kind, cost in error_budget(evaluation).costs.items()}
    assert left == {"background": 10.02, "duplicate": 10.9, "loose": 8.72, "crowd": 9.92, "never_found": 7.78}
    assert error_budget(evaluation, "heavy").mr == evaluation.subsets["heavy"].mr
    with pytest.raises(UserError, match="choose from reasonable, small"):
        error_budget(evaluation, "tall")
