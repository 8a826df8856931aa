"""Triton kernels for float32 on a GPU, over sentences packed without padding.

They compute what `nn` defines, and tests hold them to it. Every sum has a fixed order, so that a
run repeats to the bit. The number of rows is never compiled in.
"""

from hyper_mt.ops.cuda.attention import Attention
from hyper_mt.ops.cuda.linear import Linear
from hyper_mt.ops.cuda.normalizer import log_normalizer
from hyper_mt.ops.cuda.rotary import rotated

__all__ = ["Attention", "Linear", "log_normalizer", "rotated"]
