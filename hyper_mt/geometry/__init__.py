"""The Lorentz model of hyperbolic space: pure functions, and a geoopt manifold on them."""
