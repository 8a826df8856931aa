"""`--user-dir`: this package, or a researcher's own that builds on it."""

import argparse
import errno
import inspect
import sys
from pathlib import Path

from fairseq import utils

import hyper_mt
from hyper_mt.errors import UserError
from hyper_mt.runs.provenance import imported_user_dirs

PACKAGE = Path(hyper_mt.__file__).parent.resolve()


def import_user_dir(name: str | Path) -> None:
    """fairseq would call this package "not globally unique" if it came by another path."""
    path = Path(name).resolve()
    is_package = (path / "__init__.py").is_file()
    if path == PACKAGE or (str(name) == PACKAGE.name and not is_package):
        return
    if path.name == PACKAGE.name and is_package:
        raise UserError(
            f"--user-dir {name} is another copy of hyper_mt than the one in use, {PACKAGE}: "
            "install that copy, or put its parent folder on PYTHONPATH"
        )
    try:
        inspect.unwrap(utils.import_user_module)(argparse.Namespace(user_dir=str(name)))
    except FileNotFoundError as error:
        if not path.exists():
            error.errno, error.strerror, error.filename = errno.ENOENT, "No such folder", str(name)
        raise
    # fairseq looks beside its own folder too, so only the module knows where it is.
    found = Path(next(iter(sys.modules[Path(name).name or path.name].__path__))).resolve()
    if found not in imported_user_dirs:
        imported_user_dirs.append(found)
