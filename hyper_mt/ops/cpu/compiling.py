"""Compiling with Numba, into a cache that is never stale."""

import functools
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from hyper_mt.support.caches import cache_folder


def compiled(function: Callable[..., Any], signature: str | None = None, **options: Any) -> Any:
    """`numba.njit`, cached in our folder. The program's own functions keep theirs."""
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache())
    try:
        return numba.njit(signature, cache=True, **options)(function)
    finally:
        numba.config.CACHE_DIR = theirs


@functools.cache
def _cache() -> Path:
    here, chosen = Path(__file__).parent, os.environ.get("NUMBA_CACHE_DIR")
    root = cache_folder(Path(chosen) if chosen else here / "__pycache__")
    return fresh_cache(root, [*sorted(here.glob("*.py")), here.parent / "constants.py"])


def fresh_cache(root: Path, sources: list[Path]) -> Path:
    """A folder for these sources as they are now. Those of their earlier states are removed.

    Numba notices a change to a kernel's own file, but not to the files of those it calls.
    """
    place, content = (
        hashlib.sha256(text).hexdigest()[:12]
        for text in (bytes(sources[0].parent), b"".join(map(Path.read_bytes, sources)))
    )
    folder = root / f"kernels-{place}-{content}"
    for other in set(root.glob(f"kernels-{place}-*")) - {folder}:
        shutil.rmtree(other, ignore_errors=True)
    return folder
