"""Imports run one way, as docs/architecture.md draws them."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name

import pytest

from tests.conftest import ROOT, needs_detectron2

PACKAGE = ROOT / "projects" / "RepLoss" / "reploss"
TORCH_SIDE = {"torch", "detectron2", "reploss_kernels"}
SCORING = {"report", "metrics", "datasets"}
ALLOWED = {
    "datasets": set(),
    "demo": {"datasets"},
    "metrics": {"datasets"},
    "report": {"metrics", "datasets"},
    "modeling": TORCH_SIDE,
    "engine": {"modeling", *SCORING, *TORCH_SIDE},
    "inference": {"demo", "engine", "integrations", "modeling", *SCORING, *TORCH_SIDE},
    "integrations": {"torch", "reploss_kernels", *SCORING},
}
LAYERS = {"cli", *ALLOWED}


def imports_under(folder):
    for path in folder.rglob("*.py"):
        source_root = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
        package = ".".join(path.parent.relative_to(source_root).parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    names = imports_under(PACKAGE / layer)
    used = {name.removeprefix("reploss.").partition(".")[0] for name in names}
    assert used & (LAYERS | TORCH_SIDE) <= ALLOWED[layer] | {layer}


def test_every_package_has_its_rule():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == LAYERS


def test_only_the_command_line_parses_prints_or_exits():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        calls = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        # A spawned worker has no caller to raise to.
        assert not calls & {"print", "exit", *([] if path.name == "launch.py" else ["sys.exit"])}, path
    assert not any(
        name.startswith("argparse") for layer in ALLOWED for name in imports_under(PACKAGE / layer)
    )


def test_the_kernels_stand_alone():
    used = {name.partition(".")[0] for name in imports_under(ROOT / "kernels")}
    assert "torch" in used and not used & {"reploss", "detectron2"}


def test_scoring_loads_neither_torch_nor_detectron2():
    program = (
        "import sys, reploss.cli, reploss.datasets, reploss.metrics, reploss.report; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "reploss.metrics" in loaded and not TORCH_SIDE & set(loaded)


def test_inference_loads_neither_detectron2_nor_an_extra():
    program = "import sys, reploss.cli.predict, reploss.inference; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "reploss.inference" in loaded
    assert not {"detectron2", "av", "transformers", "onnx", "onnxruntime"} & set(loaded)


PUBLIC = [
    "reploss_kernels",
    *(f"reploss.{name}" for name in (*sorted(SCORING), "inference", "inference.nms")),
]
PUBLIC += [pytest.param(f"reploss.{name}", marks=needs_detectron2) for name in ("engine", "modeling")]


@pytest.mark.parametrize("module", PUBLIC)
def test_the_manual_lists_exactly_the_public_names(module):
    rows = [line.split("|") for line in (ROOT / "docs/api.md").read_text().splitlines()]
    listed = {
        name for row in rows if row[1:2] == [f" `{module}` "] for name in re.findall(r"`(\w+)`", row[2])
    }
    assert listed == set(import_module(module).__all__)
