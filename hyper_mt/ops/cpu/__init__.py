"""Numba kernels for float32 on the CPU.

torch.compile's code for the same operations makes several trips through memory for each `lift`,
and keeps far more of it.
"""
