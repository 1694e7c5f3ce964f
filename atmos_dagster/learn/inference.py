"""Run a prediction in NumPy or in JAX, whichever is quicker. Its code takes its library from its input."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

ROWS_PER_CHUNK = 4096
Function = Callable[[Any, Any, Any], Any]  # of fixed settings, arrays and rows


@cache
def _compiled(function: Function) -> Function:
    import jax

    return jax.jit(function, static_argnums=0)


def apply(function: Function, settings: Hashable, arrays: Any, X: np.ndarray) -> np.ndarray:
    """For less than a chunk, loading JAX and compiling would take far longer than the arithmetic."""
    if len(X) < ROWS_PER_CHUNK:
        return function(settings, arrays, X)
    import jax

    compiled, arrays = _compiled(function), jax.device_put(arrays)
    # The last chunk overlaps the one before, so that all have one shape.
    starts = [*range(0, len(X) - ROWS_PER_CHUNK, ROWS_PER_CHUNK), len(X) - ROWS_PER_CHUNK]
    with jax.default_matmul_precision("highest"):  # a GPU would round the factors, and then differ from NumPy
        *whole, last = (np.asarray(compiled(settings, arrays, X[start : start + ROWS_PER_CHUNK])) for start in starts)
    return np.concatenate([*whole, last[-len(X) % ROWS_PER_CHUNK :]])
