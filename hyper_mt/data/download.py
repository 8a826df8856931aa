"""Fetching public archives, and reading single members out of them."""

import hashlib
import http.client
import ssl
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath

import filelock

from hyper_mt.data.text import compose, decode_lines
from hyper_mt.errors import UserError
from hyper_mt.support.caches import cache_folder
from hyper_mt.support.progress import say, track

MEGABYTE = 1 << 20
# Seconds to wait after each try in a row that brought nothing new.
PAUSES = 0.5, 1, 2, 4, 8

_NETWORK_ERRORS = (
    urllib.error.URLError,
    http.client.HTTPException,
    ConnectionError,
    TimeoutError,
    ssl.SSLError,
)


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


def fetch(download: Download, archives: Path | None = None, stand_in: bool = False) -> Path:
    """The file: from `archives` if that is given, else from the cache, else from the network.

    Args:
        stand_in: the file in `archives` need not be the published one.
    """
    if archives is not None:
        return _given(download, archives / download.name, stand_in)
    path = cache_folder() / download.checksum[-12:] / download.name
    path.parent.mkdir(exist_ok=True)
    with filelock.FileLock(path.with_name(".lock")):
        if not (path.is_file() and download.matches(path)):
            part = path.with_name(path.name + ".part")
            _download(download.url, part)
            if not download.matches(part):
                part.unlink()
                raise UserError(
                    f"{download.url} arrived whole, but with the wrong checksum: try again, or "
                    "fetch it yourself and pass its folder as --archives"
                )
            part.replace(path)
    return path


def _given(download: Download, path: Path, stand_in: bool) -> Path:
    if not path.is_file():
        raise UserError(f"{path} does not exist: put {download.url} there, or leave out --archives")
    if not download.matches(path):
        if not stand_in:
            raise UserError(
                f"{path} has the wrong checksum: fetch {download.url} again, or add --stand-in "
                "if it is meant to differ"
            )
        say(f"{path} is a stand-in, so results are not comparable with published ones")
    return path


def _download(url: str, part: Path) -> None:
    """Complete `part`. Whatever has arrived stays there, for the next try or the next command."""
    part.touch()
    say(f"downloading {url}")
    most, failures = part.stat().st_size, 0
    while True:
        try:
            _append_rest(url, part)
            return
        except _NETWORK_ERRORS as error:
            size = part.stat().st_size
            most, failures = max(size, most), 0 if size > most else failures + 1
            if failures == len(PAUSES) or _is_final(error):
                raise UserError(
                    f"cannot download {url} ({error}): check the network and run the command "
                    "again to resume, or fetch it elsewhere and pass its folder as --archives"
                ) from error
            say(f"the download broke off after {size:,} bytes ({error}); resuming")
            time.sleep(PAUSES[failures])


def _is_final(error: Exception) -> bool:
    passing = HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS
    return (
        isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code not in passing
    )


def _append_rest(url: str, part: Path) -> None:
    start = part.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        response = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing was missing
        raise
    # A server may ignore the range, and send it all.
    with (
        response,
        part.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file,
    ):
        total = -(-response.length // MEGABYTE) if response.length else None
        for block in track(iter(lambda: response.read(MEGABYTE), b""), part.stem, "MB", total):
            file.write(block)
        if response.length:
            raise ConnectionError(f"the connection closed {response.length:,} bytes early")


def member_lines(archive: Path, name: str) -> Iterator[str]:
    """The lines of one file in a tar archive. Nothing is unpacked to the disk.

    Nobody can mend a published file, so what is not text in it becomes a space.
    """
    try:
        with tarfile.open(archive) as members:
            for member in members:
                if member.isfile() and PurePosixPath(member.name) == PurePosixPath(name):
                    file = members.extractfile(member)
                    yield from map(compose, decode_lines(file, f"{archive}:{name}", lenient=True))
                    return
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UserError(f"{archive} is cut short or is no tar archive: fetch it again") from error
    raise UserError(f"{archive} does not hold {name}: fetch it again")
