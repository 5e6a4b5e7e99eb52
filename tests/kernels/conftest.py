import warnings

import pytest
import torch

from reploss_kernels.fused import HAS_TRITON, INTERPRETED
from tests.kernels.harness import Backend

TRITON = Backend("triton", "cpu" if INTERPRETED else "cuda")
FUSED = [
    pytest.param(Backend("cpu", "cpu"), id="cpu"),
    pytest.param(TRITON, id="triton", marks=pytest.mark.skipif(not HAS_TRITON, reason="needs Triton")),
]
REFERENCES = [pytest.param(Backend("reference", "cpu"), id="reference")]
if torch.cuda.is_available():
    REFERENCES.append(pytest.param(Backend("reference", "cuda"), id="reference-cuda"))


@pytest.fixture(params=REFERENCES + FUSED)
def backend(request):
    return request.param


@pytest.fixture(params=FUSED)
def fused(request):
    return request.param


@pytest.fixture(autouse=True)
def quiet_interpreter():
    """The interpreter's NumPy reports divisions in lanes that the kernels then discard."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")
        yield


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Fresh memory is often zero, which would hide an unwritten value. This mode fills it with NaN."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
