"""Every way of differentiating gives the reference's value, or raises and names the reference."""

import pytest
import torch
from torch import autograd, func
from torch.autograd import forward_ad, functional
from torch.utils.checkpoint import checkpoint

from tests.kernels.harness import Backend, assert_gradient, crowd, residuals

pytestmark = pytest.mark.parametrize("make", [crowd, residuals])


def direction(x):
    return torch.linspace(-1, 2, x.numel(), device=x.device).sin().view_as(x)


def total(f):
    return lambda x: f(x).sum()


def gradient(f, x, **options):
    return autograd.grad(f(x).sum(), x, **options)[0]


def gradient_with_a_graph(f, x):
    return gradient(f, x, create_graph=True)


def by_the_upstream(f, x):
    terms = f(x)
    upstream = torch.ones_like(terms, requires_grad=True)
    (first,) = autograd.grad(terms, x, upstream, create_graph=True)
    return autograd.grad((first * direction(x)).sum(), upstream)[0]


def dual_upstream(f, x):
    terms = f(x)
    with forward_ad.dual_level():
        upstream = forward_ad.make_dual(torch.ones_like(terms), direction(terms))
        return forward_ad.unpack_dual(autograd.grad(terms, x, upstream)[0]).tangent


def vmapped_upstream(f, x):
    terms = f(x)
    return func.vmap(lambda row: autograd.grad(terms, x, row)[0])(torch.stack([terms, -2 * terms]).detach())


def gradient_of_a_gradient(f, x):
    """The other summand keeps the graph alive, so a dropped term would pass unseen."""
    return autograd.grad(gradient_with_a_graph(f, x).square().sum() + 1e-6 * x.sum(), x)[0]


def backward_through_a_gradient(f, x):
    (gradient_with_a_graph(f, x).square().sum() + 1e-6 * x.sum()).backward()
    return x.grad


def forward_mode(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, direction(x)))).tangent


def compiled(f, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(f, backend=backend, fullgraph=True)


def traced_forward_mode(f, x):
    try:
        forward_mode(compiled(torch.sin, "eager"), x.detach())
    except torch._dynamo.exc.Unsupported:
        pytest.skip("this PyTorch compiles nothing that takes a dual tensor")
    return forward_mode(compiled(f, "eager"), x.detach())


FIRST_ORDER = {
    "create_graph": gradient_with_a_graph,
    "one term of two": lambda f, x: gradient(lambda x: f(x, terms=slice(-1, None)), x),
    "jacobian": functional.jacobian,
    "vectorized jacobian": lambda f, x: functional.jacobian(f, x, vectorize=True),
    "vectorized jacobian, compiled": lambda f, x: functional.jacobian(compiled(f), x, vectorize=True),
    "functional.jvp": lambda f, x: functional.jvp(f, x, direction(x))[1],
    "by the upstream": by_the_upstream,
    "dual upstream": dual_upstream,
    "vmapped upstream": vmapped_upstream,
    "checkpoint": lambda f, x: gradient(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "by the upstream, traced": lambda f, x: by_the_upstream(compiled(f, "eager"), x),
}
SECOND_ORDER = {
    "grad of grad": gradient_of_a_gradient,
    "backward of grad": backward_through_a_gradient,
    "hessian": lambda f, x: functional.hessian(total(f), x),
    "vectorized hessian": lambda f, x: functional.hessian(total(f), x, vectorize=True),
    "hvp": lambda f, x: functional.hvp(total(f), x, direction(x))[1],
    "vhp": lambda f, x: functional.vhp(total(f), x, direction(x))[1],
    "grad of grad, traced": lambda f, x: gradient_of_a_gradient(compiled(f, "eager"), x),
}
TRANSFORMS = {
    "forward mode": forward_mode,
    "forward mode, no graph": lambda f, x: forward_mode(f, x.detach()),
    "forward jacobian": lambda f, x: functional.jacobian(f, x, vectorize=True, strategy="forward-mode"),
    "grad": lambda f, x: func.grad(total(f))(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (direction(x),))[1],
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(total(f))(x),
    "vmap": lambda f, x: func.vmap(f)(torch.stack([x, x + 1])),
    "vmap of grad": lambda f, x: func.vmap(func.grad(total(f)))(torch.stack([x, x + 1])),
    "functionalize": lambda f, x: func.functionalize(f)(x.detach()),
    "compiled grad": lambda f, x: compiled(func.grad(total(f)))(x.detach()),
    "forward mode, traced": traced_forward_mode,
}


def apply(way, backend, make):
    x, others = backend.place(make(0, rows=6, truths=3, positive=1))

    def f(x, terms=slice(None)):
        return torch.cat(backend.call(x, others, reduction="none")[terms])

    return way(f, x).detach().cpu()


def assert_as_the_reference(way, backend, make):
    wanted = apply(way, Backend("reference", "cpu"), make)
    assert wanted.any()
    assert_gradient(apply(way, backend, make), wanted)


@pytest.mark.parametrize("way", FIRST_ORDER)
def test_first_derivatives_are_the_references(fused, make, way):
    assert_as_the_reference(FIRST_ORDER[way], fused, make)


@pytest.mark.parametrize("way", SECOND_ORDER)
def test_second_derivatives_are_refused(fused, make, way):
    with pytest.raises(RuntimeError, match='no second derivative; use backend="reference"'):
        apply(SECOND_ORDER[way], fused, make)


@pytest.mark.parametrize("way", TRANSFORMS)
def test_a_named_backend_refuses_transforms(fused, make, way):
    with pytest.raises(RuntimeError, match='use backend="reference"'):
        apply(TRANSFORMS[way], fused, make)


@pytest.mark.parametrize("way", TRANSFORMS)
def test_auto_serves_transforms(make, way):
    assert_as_the_reference(TRANSFORMS[way], Backend("auto", "cpu"), make)


def test_only_the_first_argument_has_a_tangent(make):
    backend = Backend("auto", "cpu")
    x, others = backend.place(make(0) | {"image_weights": torch.ones(2)})
    with forward_ad.dual_level():
        for name, value in others.items():
            if torch.is_tensor(value) and value.is_floating_point():
                others[name] = forward_ad.make_dual(value, direction(value))
        assert all(forward_ad.unpack_dual(term).tangent is None for term in backend.call(x, others))


def test_predictions_may_change_in_place_before_the_backward_pass(fused, make):
    leaf, others = fused.place(make(0))
    wanted = autograd.grad(fused.call(leaf, others), leaf)[0]
    values = leaf + 0
    terms = fused.call(values, others)
    values.clamp_(0, 1)
    assert torch.equal(autograd.grad(terms, leaf)[0], wanted)
