"""Numbers that the PyTorch definitions and the kernels must agree on."""

# `lift` finds no direction in a vector whose squared length is below this.
NEGLIGIBLE = 1e-30
# `lift` cuts coordinates to this size, so that the sum of their squares fits float32.
MAX_COORDINATE = 1e17
# The smallest x₀ that `lift` gives.
MIN_TIME = 1.1
# An odd multiplier that spreads the bits of dropout's hash.
HASH_MIXER = 0x7FEB352D
