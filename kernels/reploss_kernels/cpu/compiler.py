"""How the CPU kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from numba import njit

from .. import formulas as shared_formulas
from . import lanes

_SOURCES = sorted(Path(shared_formulas.__file__).parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest()[:12]

inlined: Callable[[Callable], Any] = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)


def kernel(function: Callable) -> Any:
    # Numba names its cache after the function, and by itself misses an edit to a callee's file.
    function.__qualname__ += f"_{_DIGEST}"
    jit = partial(njit, function, nogil=True, error_model="numpy")
    try:
        return jit(cache=True)
    except RuntimeError:  # No folder is writable, as in a read-only container.
        return jit()


bind = partial(shared_formulas.bind, lanes, inlined)
formulas = bind()
