"""Numba kernels for float32 on the CPU, where `torch.compile` leaves too much on the table.

They work on NumPy arrays, and each is tested against the PyTorch definition.
"""
