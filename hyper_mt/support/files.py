"""The files and folders that commands leave: written whole or not at all."""

import contextlib
import fcntl
import glob
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from hyper_mt.errors import UserError

LOCK = ".lock"


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is whole and on the disk."""
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/stdout, must not be replaced.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = _partial(path)
    try:
        with partial.open("wb") as file, _held(partial):
            yield file
            file.flush()
            os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, whose content appears at `path` only if the block succeeds."""
    refuse_existing(path)
    path = path.resolve()
    # An existing folder may be a mount point or someone's working directory, so it stays.
    partial = _partial(path / "content" if path.exists() else path)
    partial.mkdir(parents=True)
    try:
        with _held(partial):
            yield partial
            if partial.parent == path:
                # The manifest, which marks a folder as whole, comes last.
                for file in sorted(partial.iterdir(), key=lambda file: file.suffix == ".json"):
                    file.replace(path / file.name)
            else:
                partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def refuse_existing(path: Path) -> None:
    content = path.iterdir() if path.is_dir() else [path] if path.exists() else []
    if any(file.suffix != ".partial" and file.name != LOCK for file in content):
        raise UserError(
            f"{path} already exists and is not empty: remove it, or choose another --out"
        )


def _partial(path: Path) -> Path:
    """This process's name for `path` until it is whole. Clears away those of killed processes."""
    for other in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.partial"):
        with contextlib.suppress(OSError), _held(other) as is_abandoned:
            if is_abandoned:
                _remove(other)
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


@contextlib.contextmanager
def _held(path: Path) -> Iterator[bool]:
    """A lock that ends with its process. False if it is taken, or the file system has none."""
    descriptor, is_ours = os.open(path, os.O_RDONLY), False
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def copy_file(source: Path, destination: Path) -> None:
    with source.open("rb") as original, atomic_file(destination) as file:
        shutil.copyfileobj(original, file)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep a second training process out of the folder, and clear away what a killed one left.

    A folder that did not exist, and into which nothing is written, is removed again.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK, timeout=10).acquire()
    except filelock.Timeout:
        raise UserError(
            f"another process is training in {folder}: wait for it, or choose another folder"
        ) from None
    with lock:
        try:
            for partial in folder.glob(".checkpoint*.partial"):
                _remove(partial)
            yield
        finally:
            if made and [file.name for file in folder.iterdir()] == [LOCK]:
                (folder / LOCK).unlink()
                with contextlib.suppress(OSError):
                    for path in made:
                        path.rmdir()
