"""The Lorentz Transformer (HyboNet; Chen et al., 2022) in plain PyTorch."""
