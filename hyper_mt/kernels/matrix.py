"""Products of small matrices, for which a BLAS call costs more than the arithmetic."""

from collections.abc import Callable

from hyper_mt.kernels.simd import LANES, Array, full, kernel, load, store


def _product(lanes: int) -> Callable[[Array, Array, Array], None]:
    def multiply(a: Array, b: Array, out: Array) -> None:
        """out = a·b. The rows of b and out are contiguous; a may have any strides."""
        last = len(a) - 1
        for column in range(0, b.shape[1], lanes):
            for i0 in range(0, len(a), 4):
                # Four rows at a time share each load from b. A short block repeats its last row.
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                sum0 = sum1 = sum2 = sum3 = full(0.0, lanes)
                for k in range(len(b)):
                    row = load(b, k, column, lanes)
                    sum0 += row * a[i0, k]
                    sum1 += row * a[i1, k]
                    sum2 += row * a[i2, k]
                    sum3 += row * a[i3, k]
                store(out, i0, column, sum0)
                store(out, i1, column, sum1)
                store(out, i2, column, sum2)
                store(out, i3, column, sum3)

    return multiply


multiply_narrow = kernel(_product(LANES))
multiply_wide = kernel(_product(4 * LANES))


@kernel
def multiply_transposed(a: Array, b: Array, out: Array, scratch: Array) -> None:
    """out = a·bᵀ. `scratch` has room for bᵀ."""
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            scratch[j, i] = b[i, j]
    multiply_narrow(a, scratch[: b.shape[1], : b.shape[0]], out)
