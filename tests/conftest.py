import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

# Without a GPU the real kernels run in Triton's interpreter, which must be chosen before import.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

ROOT = Path(__file__).resolve().parent.parent

if find_spec("detectron2") is None:
    collect_ignore = ["demo", "engine", "modeling"]
    collect_ignore += [f"bench/test_{name}.py" for name in ("ablation", "detector_benchmark", "memory")]
needs_detectron2 = pytest.mark.skipif(find_spec("detectron2") is None, reason="needs Detectron2")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real annotations, detections and images, which is not part of the project."""
    folder = Path(os.environ.get("REPLOSS_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no real test data at {folder}; set REPLOSS_TEST_DATA")
    return folder
