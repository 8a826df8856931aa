"""Numba kernels for float32 on the CPU.

They compute what `nn`, `optim` and `kg` define, and tests hold them to it. torch.compile's code
for the same layers makes several trips through memory for each `lift`, and keeps far more of it.
"""
