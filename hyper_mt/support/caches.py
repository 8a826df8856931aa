"""Where downloads and compiled kernels are kept."""

import contextlib
import os
import tempfile
from pathlib import Path

from hyper_mt.errors import UserError


def cache_folder(*preferred: Path) -> Path:
    """The first of these that can be written to; else the user's cache, or a temporary one."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    # For a user with no home, the ~ stays.
    for folder in *preferred, *[home / "hyper_mt"] * home.is_absolute():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    folder = Path(tempfile.gettempdir(), f"hyper_mt-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    # Compiled code is loaded from here, so nobody else may have put it there.
    if folder.lstat().st_uid != os.getuid():
        raise UserError(
            f"{folder} belongs to another user: set XDG_CACHE_HOME to a folder of yours"
        )
    return folder
