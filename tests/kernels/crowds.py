"""Boxes, and ways to make a graph of a function, for the tests of NMS, RoIAlign and matching."""

import io
import warnings

import pytest
import torch

NAN, INF = float("nan"), float("inf")
ODD_BOXES = torch.tensor(
    [
        [5, 5, 5, 5],
        [5, 5, 5, 5],
        [5, 5, 5, 90],
        [90, 90, 10, 10],
        [90, 10, 10, 90],
        [NAN, 0, 50, 50],
        [0, 0, 50, NAN],
        [0, 0, INF, 50],
        [-INF, -INF, INF, INF],
        [-3e38, -3e38, 3e38, 3e38],
        [-1e18, -1e18, 1e18, 1e18],
        [-1e18, -1e18, 1e18, 1e18],
        [0, 0, 1e-22, 1e-22],
        [0, 0, 1e-22, 1.2e-22],
    ]
)


def crowd(count, seed=0, *, side=300, whole=False):
    """Boxes around count / 8 people, and scores. `whole` rounds both, so that IoUs and scores tie."""
    random = torch.Generator().manual_seed(seed)
    people = count // 8 + 1
    corner = side * (torch.rand(people, 2, generator=random) - 0.2)
    size = 8 * 10 ** torch.rand(people, 1, generator=random) * torch.tensor([0.5, 1.0])
    person = torch.randint(people, (count,), generator=random)
    boxes = torch.cat([corner, corner + size], 1)[person]
    boxes += 0.1 * size.tile(2)[person] * torch.randn(count, 4, generator=random)
    scores = torch.rand(count, generator=random)
    return ((boxes / 4).round(), scores.round(decimals=1)) if whole else (boxes, scores)


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def traced(function, example):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch traces only for ONNX")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        warnings.filterwarnings("error", category=torch.jit.TracerWarning, module="reploss_kernels")
        return torch.jit.trace(Wrapped(function), example, check_trace=False)


def through_onnx(function, example):
    runtime = pytest.importorskip("onnxruntime")
    names, file = [f"input{place}" for place in range(len(example))], io.BytesIO()
    axes = {name: {0: f"{name}_rows"} for name in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Wrapped(function), example, file, input_names=names, dynamic_axes=axes, dynamo=False
        )
    session = runtime.InferenceSession(file.getvalue())

    def run(*inputs):
        feed = {name: each.detach().numpy() for name, each in zip(names, inputs, strict=True)}
        outputs = tuple(torch.from_numpy(each) for each in session.run(None, feed))
        return outputs[0] if len(outputs) == 1 else outputs

    return run


def compiled(function, example):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


GRAPHS = [traced, through_onnx, compiled]
