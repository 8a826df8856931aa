"""Fetching public archives, and reading single members out of them."""

import hashlib
import http.client
import os
import tarfile
import urllib.request
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hyper_mt.data.text import decode_lines
from hyper_mt.errors import UserError
from hyper_mt.support.files import atomic_file
from hyper_mt.support.progress import say, track

MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "sha256:…", "md5:…", or "git:…" for what `git hash-object` prints

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        kind, expected = self.checksum.split(":")
        start = (
            hashlib.sha1(b"blob %d\0" % path.stat().st_size) if kind == "git" else hashlib.new(kind)
        )
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).hexdigest() == expected


def fetch(download: Download, archives: Path | None = None) -> Path:
    """The file: from `archives` if that is given, else from the cache, else from the network."""
    if archives is not None:
        path = archives / download.name
        if not path.is_file():
            raise UserError(
                f"{path} does not exist: put {download.url} there, or leave out --archives"
            )
        if not download.matches(path):
            say(f"{path} differs from the published file, so results may not be comparable")
        return path
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hyper_mt")
    path = cache / download.checksum[-12:] / download.name
    if not (path.is_file() and download.matches(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            for block in _blocks(download):
                file.write(block)
            file.flush()
            if not download.matches(Path(file.name)):
                raise UserError(
                    f"{download.url} arrived with the wrong checksum: try again, or fetch it "
                    "yourself and pass its folder as --archives"
                )
    return path


def _blocks(download: Download) -> Iterator[bytes]:
    say(f"downloading {download.url}")
    try:
        with urllib.request.urlopen(download.url, timeout=60) as response:
            total = -(-response.length // MEGABYTE) if response.length else None
            yield from track(iter(lambda: response.read(MEGABYTE), b""), download.name, "MB", total)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"cannot download {download.url} ({error}): check the network, or fetch it elsewhere "
            "and pass its folder as --archives"
        ) from error


def member_lines(archive: Path, name: str) -> Iterator[str]:
    """The lines of one file in a tar archive. Nothing is unpacked to the disk."""
    try:
        with tarfile.open(archive) as members:
            for member in members:
                if member.isfile() and PurePosixPath(member.name) == PurePosixPath(name):
                    yield from decode_lines(members.extractfile(member), f"{name} in {archive}")
                    return
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UserError(f"{archive} is cut short or is no tar archive: fetch it again") from error
    raise UserError(f"{archive} does not hold {name}: fetch it again")
