"""The files and folders that commands leave: written whole or not at all, and versioned."""

import contextlib
import dataclasses
import fcntl
import glob
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import filelock

from hyper_mt.errors import UserError

FORMAT_VERSION = 1

Record = TypeVar("Record")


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
    if any(file.suffix != ".partial" for file in content):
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


def write_manifest(record: Any, path: Path) -> None:
    """Describe a folder in JSON: the format version and a dataclass's fields, except its `path`."""
    fields = {"format": FORMAT_VERSION, **dataclasses.asdict(record)}
    del fields["path"]
    with atomic_file(path) as file:
        file.write(json.dumps(fields, indent=2, ensure_ascii=False).encode() + b"\n")


def read_manifest(kind: Callable[..., Record], path: Path, expected: str) -> Record:
    """The dataclass that `write_manifest` stored. `expected` says what the folder should be."""
    if not path.is_file():
        raise UserError(f"{path.parent} has no {path.name}, so it is not {expected}")
    try:
        fields = json.loads(path.read_bytes())
        version = fields.pop("format")
        if version == FORMAT_VERSION:
            return kind(path=path.parent, **fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged: restore it from a copy") from None
    raise UserError(
        f"{path.parent} has format {version}, which this hyper_mt does not know: upgrade it"
    )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep a second training process out of the folder, and clear away what a killed one left."""
    try:
        with filelock.FileLock(folder / ".lock", timeout=10):
            for partial in folder.glob(".*.partial"):
                _remove(partial)
            yield
    except filelock.Timeout:
        raise UserError(
            f"another process is training in {folder}: wait for it, or choose another --out"
        ) from None
