"""The operations that have kernels."""
