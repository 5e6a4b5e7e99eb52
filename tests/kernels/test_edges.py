"""Edges that the two losses share."""

import pytest
import torch

from reploss_kernels import CompactnessLoss, RepulsionLoss
from tests.kernels.harness import INF, NAN, assert_gradient, crowd, differentiable, expected, residuals

both_losses = pytest.mark.parametrize("make", [crowd, residuals])


@both_losses
def test_rows_that_are_not_positives_may_hold_anything(backend, make):
    inputs = make(0, positive=0.6)
    clean = backend.run(inputs)
    others = inputs["target_index"] < 0
    inputs["target_index"][others] = torch.tensor([-1, -7, -(2**40)]).repeat(20)[: others.sum()]
    for key in {"pred_boxes", "proposals", "residuals"} & inputs.keys():
        inputs[key][others] = torch.tensor([NAN, -INF, INF, 1e38])
    values, gradients = backend.run(inputs)
    assert torch.equal(values, clean[0]) and torch.equal(gradients, clean[1])
    assert gradients.any() and not gradients[:, others].any()


@both_losses
@pytest.mark.parametrize("bad", [NAN, INF, -INF])
@pytest.mark.parametrize("corner", [0, 3])
def test_a_non_finite_positive_breaks_its_image_alone(backend, make, bad, corner):
    inputs = make(1)
    positive = inputs["target_index"][0] >= 0
    differentiable(inputs)[0, positive.nonzero()[-1], corner] = bad
    values, gradients = backend.run(inputs)
    assert values[:, 0].isnan().all() and gradients[:, 0, positive].isnan().all()
    assert not gradients[:, 0, ~positive].any()
    assert values[:, 1].isfinite().all() and gradients[:, 1].isfinite().all()
    assert all(term.isnan() for term in backend.call(*backend.place(inputs)))


@both_losses
@pytest.mark.parametrize("index", [5, 10**6, 2**32, 2**62])
def test_an_index_past_the_last_target(backend, make, index):
    inputs = make(2, truths=5)
    inputs["target_index"][1, 3] = index
    if backend.raises_on_bad_index:
        with pytest.raises(ValueError, match=f"is {index} in image 1, row 3, out of range for 5"):
            backend.run(inputs)
    else:
        values, gradients = backend.run(inputs)
        assert values[:, 1].isnan().all() and gradients[:, 1, inputs["target_index"][1] >= 0].isnan().all()
        assert values[:, 0].isfinite().all()


@both_losses
@pytest.mark.parametrize("lacking", ["positives", "images", "rows", "truths"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_nothing_to_do_gives_a_zero_attached_to_the_graph(backend, make, lacking, reduction):
    images = 0 if lacking == "images" else 2
    inputs = make(3, images, rows=0 if lacking == "rows" else 5, positive=0)
    differentiable(inputs).fill_(NAN)
    if lacking == "truths":
        inputs |= {"gt_boxes": torch.zeros(2, 0, 4)} if make is crowd else {"num_targets": 0}
    values, others = backend.place(inputs)
    for term in backend.call(values, others, reduction=reduction):
        assert term.shape == ((images,) if reduction == "none" else ()) and not term.any()
        assert not torch.autograd.grad(term.sum(), values, retain_graph=True)[0].any()


@both_losses
def test_inputs_are_left_alone_and_only_the_first_gets_a_gradient(backend, make):
    values, others = backend.place(make(4) | {"image_weights": torch.ones(2)})
    tensors = [values, *filter(torch.is_tensor, others.values())]
    before = [tensor.detach().clone() for tensor in tensors]
    for tensor in tensors:
        tensor.requires_grad_(tensor.is_floating_point())
    sum(backend.call(values, others)).backward()
    assert all(map(torch.equal, tensors, before))
    assert values.grad.any() and all(tensor.grad is None for tensor in tensors[1:])


@both_losses
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_one_image_without_the_batch_axis(backend, make, reduction):
    inputs = make(5, images=1)
    true_values, true_gradients = expected(inputs)
    single = {k: v[0] if torch.is_tensor(v) else v for k, v in inputs.items()}
    values, others = backend.place(single | {"image_weights": torch.tensor(2.0)})
    terms = backend.call(values, others, reduction=reduction)
    sum(terms).backward()
    torch.testing.assert_close(torch.stack(terms).double().cpu(), 2 * true_values[:, 0], rtol=1e-4, atol=0)
    assert_gradient(values.grad.cpu(), 2 * true_gradients.sum(0)[0])


@both_losses
def test_a_term_may_be_scaled_in_place_and_differentiated_twice(backend, make):
    inputs = make(6)
    values, others = backend.place(inputs)
    term = backend.call(values, others, reduction="sum")[-1]
    term *= 3
    term.backward(retain_graph=True)
    term.backward()
    assert_gradient(values.grad.cpu(), 6 * expected(inputs)[1][-1])


@both_losses
def test_no_grad_gives_the_same_values(backend, make):
    values, others = backend.place(make(7))
    wanted = torch.stack(backend.call(values, others))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            terms = torch.stack(backend.call(values, others))
        assert torch.equal(terms, wanted) and not terms.requires_grad


def test_modules_pass_on_their_settings(backend):
    inputs, weights = crowd(9, classes=2), torch.tensor([2.0, 3.0])
    values, others = backend.place(inputs | {"image_weights": weights})
    terms = RepulsionLoss(0.1, 0.2, "none", backend.name)(values, **others)
    wanted = expected(inputs | {"sigma_gt": 0.1, "sigma_box": 0.2})[0] * weights
    torch.testing.assert_close(torch.stack(terms).double().cpu(), wanted, rtol=1e-4, atol=0)

    inputs = residuals(9)
    values, others = backend.place(inputs | {"image_weights": weights})
    term = CompactnessLoss(0.3, "none", backend.name)(values, **others)
    wanted = expected(inputs | {"beta": 0.3})[0][0] * weights
    torch.testing.assert_close(term.double().cpu(), wanted, rtol=1e-4, atol=0)
