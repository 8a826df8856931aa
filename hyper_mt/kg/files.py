"""Finding a graph's files: in a folder, in a tar or zip archive, or alone."""

import contextlib
import functools
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from hyper_mt.data.compression import plain_name
from hyper_mt.data.text import compose, decode_lines, read_lines
from hyper_mt.errors import UserError

# Each file's name within its folder or archive, and what opens it.
Members = dict[str, Callable[[], Any]]

SUFFIXES = ".txt", ".tsv", ".csv"
_ARCHIVES = ".tar", ".tgz", ".zip"


def read_files(path: Path, splits: Sequence[str], encoding: str) -> dict[str, list[str]]:
    """The lines of each split's file or, if there is only one file, of that. By their names."""
    is_archive = plain_name(path).suffix.lower() in _ARCHIVES or (
        path.is_file() and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path))
    )
    if not (path.is_dir() or is_archive):
        return {str(path): list(read_lines(path, encoding))}
    with _members(path) as members:
        visible = [name for name in members if not _is_hidden(name)]
        is_one_file = len(visible) == 1 and not path.is_dir()
        files = {}
        for name in visible if is_one_file else [_find(split, visible, path) for split in splits]:
            with members[name]() as file:
                lines = decode_lines(io.BufferedReader(file), str(path / name), encoding)
                files[str(path / name)] = list(map(compose, lines))
        return files


@contextlib.contextmanager
def _members(path: Path) -> Iterator[Members]:
    """Nothing is unpacked to the disk."""
    if path.is_dir():
        yield {f.name: functools.partial(f.open, "rb") for f in path.iterdir() if not f.is_dir()}
        return
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                files = (member for member in zipped.infolist() if not member.is_dir())
                yield {file.filename: functools.partial(zipped.open, file) for file in files}
        else:
            with tarfile.open(path) as tarred:
                yield {
                    m.name: functools.partial(tarred.extractfile, m) for m in tarred if m.isfile()
                }
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        RuntimeError,
    ):
        raise UserError(f"{path} is cut short, locked or no archive: fetch it again") from None


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


def _find(split: str, names: list[str], path: Path) -> str:
    for suffix in SUFFIXES:
        found = sorted(
            name for name in names if plain_name(Path(name)).name.lower() == split + suffix
        )
        if len({PurePosixPath(name).parent for name in found}) > 1:
            raise UserError(
                f"{path} holds both {found[0]} and {found[-1]}: unpack it, and name one folder"
            )
        if found:
            return found[0]
    raise UserError(
        f"{path / split}.txt is missing: add it, or name a single file to have it split"
    )
