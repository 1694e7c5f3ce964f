"""Run a prediction in NumPy or in JAX, whichever is quicker. Its code takes its library from its input."""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np

FEWEST_ROWS_FOR_JAX = 4096  # below this, loading JAX and compiling would take far longer than the arithmetic
BLOCKS_PER_CALL, ROWS_PER_BLOCK = 8, 1024  # a block's layers stay in the cache
Function = Callable[[Any, Any, Any], Any]  # of fixed settings, arrays and rows


@cache
def _compiled(function: Function, settings: Hashable) -> Callable[[Any, Any], Any]:
    import jax

    return jax.jit(lambda arrays, blocks: jax.lax.map(partial(function, settings, arrays), blocks))


def apply(function: Function, settings: Hashable, arrays: Any, X: np.ndarray) -> np.ndarray:
    if len(X) < FEWEST_ROWS_FOR_JAX:
        return function(settings, arrays, X)
    import jax

    compiled, arrays, rows = _compiled(function, settings), jax.device_put(arrays), BLOCKS_PER_CALL * ROWS_PER_BLOCK
    *whole, last = np.split(X, range(rows, len(X), rows))
    chunks = [*whole, np.pad(last, ((0, rows - len(last)), (0, 0)))]  # so that all have one shape
    with jax.default_matmul_precision("highest"):  # a GPU would round the factors, and then differ from NumPy
        outputs = [compiled(arrays, chunk.reshape(BLOCKS_PER_CALL, ROWS_PER_BLOCK, -1)) for chunk in chunks]
    return np.concatenate(outputs).reshape(len(chunks) * rows, -1)[: len(X)]
