"""Compressed files, told by their suffix."""

import bz2
import contextlib
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from hyper_mt.errors import UserError
from hyper_mt.support.files import atomic_file

# On the disk, or in a zip archive.
File = Path | zipfile.Path

CODECS: dict[str, Any] = {".gz": gzip, ".xz": lzma, ".bz2": bz2}


def plain_name(file: File) -> PurePath:
    """Without a compression suffix."""
    name = PurePath(file.name)
    return name.with_suffix("") if name.suffix.lower() in CODECS else name


def find_file(name: str | Path) -> Path | None:
    """The file of that name, or else its compressed twin."""
    paths = (Path(f"{name}{suffix}") for suffix in ("", *CODECS))
    return next((path for path in paths if path.exists() and not path.is_dir()), None)


@contextlib.contextmanager
def reading(file: File) -> Iterator[Any]:
    with file.open("rb") as stream, decompressed(stream, str(file)) as content:
        yield content


@contextlib.contextmanager
def decompressed(stream: Any, name: str) -> Iterator[Any]:
    """gzip needs no suffix, as it may come through a pipe."""
    suffix = PurePath(name).suffix.lower().replace(".gz", "")
    codec = gzip if stream.peek(2).startswith(b"\x1f\x8b") else CODECS.get(suffix)
    try:
        yield codec.open(stream) if codec else stream
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise UserError(f"{name} is cut short or damaged: fetch it again") from None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Any]:
    """Whole or not at all."""
    codec = CODECS.get(path.suffix.lower())
    with atomic_file(path) as file, contextlib.ExitStack() as stack:
        if codec is gzip:  # which would store the hidden name that the file has meanwhile
            yield stack.enter_context(gzip.GzipFile(path.name, "wb", fileobj=file))
        else:
            yield stack.enter_context(codec.open(file, "wb")) if codec else file
