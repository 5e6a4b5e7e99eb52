"""Seeded inputs, and one way to run a loss on a backend and hold it against the oracle."""

from dataclasses import dataclass

import torch

from reploss_kernels import compactness_loss, repulsion_loss
from tests.kernels import oracle

NAN, INF = float("nan"), float("inf")


@dataclass(frozen=True)
class Backend:
    name: str
    device: str

    @property
    def raises_on_bad_index(self):
        return self.device == "cpu" and self.name != "triton"

    def place(self, inputs):
        """The differentiable input as a fresh leaf, and the others, all on this backend's device."""
        moved = {k: v.to(self.device) if torch.is_tensor(v) else v for k, v in inputs.items()}
        return moved.pop(next(iter(moved))).detach().requires_grad_(), moved

    def call(self, values, others, **options):
        if "gt_boxes" in others:
            return repulsion_loss(values, **others, **options, backend=self.name)
        return (compactness_loss(values, **others, **options, backend=self.name),)

    def run(self, inputs):
        """Values [terms, B] and gradients [terms, B, N, 4], as the oracle gives them."""
        values, others = self.place(inputs)
        terms = self.call(values, others, reduction="none")
        gradients = [torch.autograd.grad(term.sum(), values, retain_graph=True)[0] for term in terms]
        return torch.stack(terms).detach().cpu(), torch.stack(gradients).cpu()

    def check(self, inputs, tolerance=1e-4):
        actual = self.run(inputs)
        assert_matches(actual, expected(inputs), tolerance)
        return actual


def expected(inputs):
    return (oracle.repulsion if "gt_boxes" in inputs else oracle.compactness)(**inputs)


def assert_matches(actual, wanted, tolerance=1e-4):
    torch.testing.assert_close(actual[0].double(), wanted[0].double(), rtol=tolerance, atol=0)
    for gradient, true in zip(actual[1], wanted[1], strict=True):
        assert_gradient(gradient, true, tolerance)


def assert_gradient(actual, wanted, tolerance=1e-4):
    """Relative in each element. Where opposing pushes cancel, a tenth of the largest is the scale."""
    floor = max(0.1 * tolerance * float(wanted.abs().max()), 1e-12)
    torch.testing.assert_close(actual.double(), wanted.double(), rtol=tolerance, atol=floor)


def scene(pred, truth, target, proposals=None, classes=None, **options):
    """One image, from lists."""
    return {
        "pred_boxes": torch.tensor([pred], dtype=torch.float32),
        "gt_boxes": torch.tensor([truth], dtype=torch.float32),
        "target_index": torch.tensor([target]),
        "proposals": None if proposals is None else torch.tensor([proposals], dtype=torch.float32),
        "gt_classes": None if classes is None else torch.tensor([classes]),
        **options,
    }


def crowd(seed, images=2, rows=13, truths=5, positive=0.8, extent=80, grid=None, classes=None, **options):
    """Boxes jittered around overlapping people. A coarse `grid` makes ties and touching edges common."""
    random = torch.Generator().manual_seed(seed)

    def snap(boxes):
        return boxes if grid is None else (boxes / grid).round() * grid

    corner = torch.rand(images, truths, 2, generator=random) * torch.tensor([extent, 60])
    size = torch.tensor([25, 60]) * (1 + torch.rand(images, truths, 2, generator=random))
    truth = snap(torch.cat([corner, corner + size], 2))
    target = torch.randint(truths, (images, rows), generator=random)
    own = truth.gather(1, target[..., None].expand(-1, -1, 4))
    return {
        "pred_boxes": snap(own + 8 * torch.randn(own.shape, generator=random)),
        "gt_boxes": truth,
        "target_index": torch.where(torch.rand(images, rows, generator=random) < positive, target, -1),
        "proposals": snap(own + 8 * torch.randn(own.shape, generator=random)),
        "gt_classes": classes and torch.randint(classes, (images, truths), generator=random),
        **options,
    }


def residuals(seed, images=2, rows=13, truths=5, positive=0.8, **options):
    return {
        "residuals": 1.5 * torch.randn(images, rows, 4, generator=torch.Generator().manual_seed(seed)),
        "target_index": crowd(seed, images, rows, truths, positive)["target_index"],
        "num_targets": truths,
        **options,
    }


def differentiable(inputs):
    return next(iter(inputs.values()))
