"""`ops.rotary.rotate`."""

from typing import Any

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.lanes import crossed, zipped
from hyper_mt.ops.cpu.simd import LANES, Array, kernel, load, store
from hyper_mt.ops.cpu.threads import in_parallel, share


@kernel
def rotate(query_key_value: Array, cos_sin: Array, direction: float, out: Array) -> None:
    """Direction −1 rotates back."""
    head_dim, rotated = cos_sin.shape[1], 2 * out.shape[1] // 3
    for i in range(len(out)):
        # A vector that reaches past its head is mended by the next store.
        for head in range(0, rotated, head_dim):
            for j in range(0, head_dim, LANES):
                cos = load(cos_sin, i, j // 2, LANES)
                sin = load(cos_sin, i, (head_dim + j) // 2, LANES) * direction
                x = load(query_key_value, i, head + j, LANES)
                turned = crossed(x * -1.0, x) * zipped(sin, sin)
                store(out, i, head + j, x * zipped(cos, cos) + turned)
        for j in range(rotated, out.shape[1], LANES):
            store(out, i, j, load(query_key_value, i, j, LANES))


@kernel
def _part(part: int, parts: int, x: Array, cos_sin: Array, direction: float, out: Array) -> None:
    start, stop = share(len(x), part, parts)
    rotate(x[start:stop], cos_sin[start:stop], direction, out[start:stop])


@compiled
def rotate_all(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_part, division, args)
