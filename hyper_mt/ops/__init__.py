"""The operations that have kernels. Each file defines one, in plain PyTorch.

The definition is what counts: edit it, and `dispatch` stops using a kernel that no longer agrees.
"""
