"""Compiling with Numba, into a cache that is never stale."""

import functools
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from hyper_mt.support.caches import cache_folder


def compiled(function: Callable[..., Any], signature: str | None = None, **options: Any) -> Any:
    """`numba.njit`, cached in our folder. Other kernels cast their arguments to a `signature`."""
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher._cache = _Cache(function)
    compile_or_load, call_template = dispatcher.compile, dispatcher.get_call_template

    def in_turn(types: Any) -> Any:
        """One process compiles, and others that need the same wait to load it."""
        lock = cache() / f"{function.__module__}.{function.__name__}.lock"
        with global_compiler_lock, filelock.FileLock(lock):
            return compile_or_load(types)

    def when_called(*arguments: Any) -> Any:
        """Not at import: a caller that comes from the cache has this function in it."""
        if signature and not dispatcher.overloads:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return call_template(*arguments)

    dispatcher.compile, dispatcher.get_call_template = in_turn, when_called
    return dispatcher


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        """The program's own functions keep their folder."""
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache())
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = theirs

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it needs to compile, in a fifth of a second."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


@functools.cache
def cache() -> Path:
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
