"""`nn.rotary.rotate`, in place."""

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.simd import Array


@compiled
def rotate(query_key_value: Array, turns: Array, direction: float) -> None:
    """`turns` has a row for each row of the other, or one for all. Direction −1 turns back."""
    pairs = turns.shape[1] // 2
    for i in range(len(query_key_value)):
        row, turn = query_key_value[i], turns[min(i, len(turns) - 1)]
        for head in range(0, 2 * len(row) // 3, 2 * pairs):
            for pair in range(1, pairs):
                j, cos, sin = head + 2 * pair, turn[pair], direction * turn[pairs + pair]
                row[j], row[j + 1] = (
                    row[j] * cos - row[j + 1] * sin,
                    row[j] * sin + row[j + 1] * cos,
                )
