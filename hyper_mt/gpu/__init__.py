"""Triton kernels for float32 on a GPU, over sentences packed without padding.

They compute what `nn` defines, and tests hold them to it. Every sum has a fixed order, so that a
run repeats to the bit. The number of rows is never compiled in.
"""

from hyper_mt.gpu.attention import Attention
from hyper_mt.gpu.linear import Linear
from hyper_mt.gpu.normalizer import log_normalizer
from hyper_mt.gpu.rotary import rotated

__all__ = ["Attention", "Linear", "log_normalizer", "rotated"]
