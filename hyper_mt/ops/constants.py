"""Numbers that the PyTorch definitions and the kernels must agree on."""

# `lift` finds no direction in a vector whose squared length is below this.
NEGLIGIBLE = 1e-30
# `lift` cuts coordinates to this size, so that the sum of their squares fits float32.
MAX_COORDINATE = 1e17
# The smallest x₀ that `lift` gives.
MIN_TIME = 1.1
# An odd multiplier that spreads the bits of dropout's hash.
HASH_MIXER = 0x7FEB352D
# Each step of `orthogonalize` takes a singular value s to a·s + b·s³ + c·s⁵.
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
