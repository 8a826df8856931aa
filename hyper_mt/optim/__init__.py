"""Optimizers for parameters on manifolds. They need only PyTorch and geoopt."""
