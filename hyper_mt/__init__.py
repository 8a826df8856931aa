"""Hyperbolic machine translation, trained by Riemannian sharpness-aware minimisation."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hyper_mt.decoding.translator import Translator
    from hyper_mt.geometry.manifold import Lorentz
    from hyper_mt.kg.predictor import LinkPredictor
    from hyper_mt.ops.dispatch import use_kernels
    from hyper_mt.optim.adam import RiemannianAdam
    from hyper_mt.optim.muon import muon_groups
    from hyper_mt.optim.sam import RiemannianSAM

__version__ = "0.4.0"
__all__ = [
    "LinkPredictor",
    "Lorentz",
    "RiemannianAdam",
    "RiemannianSAM",
    "Translator",
    "muon_groups",
    "use_kernels",
]

# Imported on first use, so that `hyper-mt --help` and `hyper-mt score` need not load torch.
_HOMES = {
    "LinkPredictor": "kg.predictor",
    "Lorentz": "geometry.manifold",
    "RiemannianAdam": "optim.adam",
    "RiemannianSAM": "optim.sam",
    "Translator": "decoding.translator",
    "muon_groups": "optim.muon",
    "use_kernels": "ops.dispatch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


# `--user-dir hyper_mt` imports this file and nothing else.
if "fairseq" in sys.modules:
    importlib.import_module(f"{__name__}.plugin")
