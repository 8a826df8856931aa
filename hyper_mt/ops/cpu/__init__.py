"""Numba kernels for float32 on the CPU.

They compute what `nn`, `optim` and `kg` define, and tests hold them to it. torch.compile's code
for the same layers makes several trips through memory for each `lift`, and keeps far more of it.
"""

import contextlib
from pathlib import Path


def forget_stale_code(folder: Path) -> None:
    """Numba notices a change to a kernel's own file, but not to the files of those it calls."""
    sources = [*folder.glob("*.py"), *folder.parents[1].glob("geometry/constants.py")]
    newest = max(source.stat().st_mtime for source in sources)
    for cached in folder.glob("__pycache__/*.nbi"):
        with contextlib.suppress(OSError):
            if cached.stat().st_mtime < newest:
                cached.unlink()


forget_stale_code(Path(__file__).parent)
