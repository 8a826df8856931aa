"""`ops.rotary.rotate`, in place."""

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.simd import Array


@compiled
def rotate(query_key_value: Array, cos_sin: Array, direction: float) -> None:
    """Direction −1 rotates back."""
    pairs = cos_sin.shape[1] // 2
    for i in range(len(query_key_value)):
        row, angles = query_key_value[i], cos_sin[i]
        for head in range(0, 2 * len(row) // 3, 2 * pairs):
            for pair in range(pairs):
                j, cos, sin = head + 2 * pair, angles[pair], direction * angles[pairs + pair]
                row[j], row[j + 1] = (
                    row[j] * cos - row[j + 1] * sin,
                    row[j] * sin + row[j + 1] * cos,
                )
