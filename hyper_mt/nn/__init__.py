"""Layers whose inputs and outputs are points of the hyperboloid."""
