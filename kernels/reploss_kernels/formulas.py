"""The box formulas that the ops share, written once for the Triton and CPU backends.

Nothing here runs as it stands: `bind` gives each backend a copy in which `tl` is its own language.
A box is a tuple (x1, y1, x2, y2) of tiles, and a gradient is a tuple in the same order.
Argument types are quoted because Triton would look them up while compiling.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

Tile = Any
Box = Any
tl: Any = None


def area(box: "Box") -> Tile:
    return (box[2] - box[0]) * (box[3] - box[1])


def overlap(a: "Box", b: "Box") -> tuple:
    """Width and height of the intersection, and whether there is one. An inverted box has none."""
    width = tl.minimum(a[2], b[2]) - tl.maximum(a[0], b[0])
    height = tl.minimum(a[3], b[3]) - tl.maximum(a[1], b[1])
    return width, height, (width > 0.0) & (height > 0.0)


def add(a: "Box", b: "Box") -> Box:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def bind(language: Any, jit: Callable[[Any], Any], *own: ModuleType) -> Any:
    """A module of these formulas and an op's `own`, which call `language` and are compiled by `jit`."""
    copy = ModuleType(__name__)
    scope = vars(copy)
    for source in (globals(), *map(vars, own)):
        scope.update(source, tl=language)
    for name, formula in list(scope.items()):
        # From Python 3.14, a module's annotations are a function too.
        if isinstance(formula, FunctionType) and name not in ("bind", "__annotate__"):
            scope[name] = jit(FunctionType(formula.__code__, scope, name))
    return copy
