"""`ops.orthogonal.orthogonalize`."""

from typing import Any

import numpy as np

from hyper_mt.ops.constants import NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.matrix import multiply, scratch, transpose
from hyper_mt.ops.cpu.rows import ONE
from hyper_mt.ops.cpu.simd import WIDE, Array, allocating, load, store
from hyper_mt.ops.cpu.threads import in_parallel


@allocating
def _orthogonalize(n: int, count: int, matrices: Array) -> None:
    """One of them, in place. Its norm is 1."""
    matrix = matrices[n]
    (rows, columns), (a, b, c) = matrix.shape, NEWTON_SCHULZ
    transposed, gram, factor = scratch(columns, rows), scratch(rows, rows), scratch(rows, rows)
    x = scratch(rows, columns)
    for _ in range(NEWTON_SCHULZ_STEPS):
        transpose(matrix, transposed, ONE)
        transpose(transposed, x, ONE)
        multiply(x, transposed, gram, False)
        multiply(gram, gram, factor, False)
        for i in range(rows):
            for j in range(0, rows, WIDE):
                store(factor, i, j, load(factor, i, j, WIDE) * c + load(gram, i, j, WIDE) * b)
            factor[i, i] += np.float32(a)
        multiply(factor, x, matrix, False)


@compiled
def orthogonalize(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_orthogonalize, division, args)
