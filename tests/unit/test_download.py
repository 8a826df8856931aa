"""Downloads from a server on loopback that misbehaves."""

import hashlib
import http.server
import random
import threading

import pytest

from hyper_mt.data import download
from hyper_mt.data.download import Download, fetch
from hyper_mt.errors import UserError
from tests.support import run

CONTENT = random.Random(0).randbytes(5000)


class Handler(http.server.BaseHTTPRequestHandler):
    """Each request takes the next of `plan`: a status, or how many bytes to send as a range."""

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        step = self.server.plan.pop(0)
        if isinstance(step, http.HTTPStatus):
            self.send_error(step)
            return
        start = start if self.server.has_ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        self.wfile.write(CONTENT[start : start + step])


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.starts, httpd.has_ranges = [], True
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/file"
        httpd.file = Download(httpd.url, f"md5:{hashlib.md5(CONTENT).hexdigest()}")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_dropped_connection_is_resumed_and_the_file_cached(host, has_ranges):
    host.plan, host.has_ranges = [1000, http.HTTPStatus.BAD_GATEWAY, 2000, 5000], has_ranges
    assert fetch(host.file).read_bytes() == fetch(host.file).read_bytes() == CONTENT
    assert host.starts == [0, 1000, 1000, 3000 if has_ranges else 2000]


def test_the_next_command_resumes_what_one_gave_up(host):
    host.plan = [1000, 0, 0]
    with pytest.raises(UserError, match=r"closed 4,000 bytes early.*resume"):
        fetch(host.file)
    host.plan = [5000]
    assert fetch(host.file).read_bytes() == CONTENT
    assert host.starts[-1] == 1000


def test_a_missing_file_is_not_asked_for_again(host):
    host.plan = [http.HTTPStatus.NOT_FOUND]
    with pytest.raises(UserError, match=r"cannot download .*404"):
        fetch(host.file)
    assert host.starts == [0]


def test_a_whole_file_with_the_wrong_checksum_is_not_kept(host, tmp_path):
    host.plan = [5000, 5000]
    with pytest.raises(UserError, match="wrong checksum"):
        fetch(Download(host.url, "md5:0123456789abcdef"))
    assert not list(tmp_path.rglob("file*"))
    (tmp_path / "whole").write_bytes(CONTENT)
    checksum = run("git", "hash-object", tmp_path / "whole").stdout.strip()
    assert fetch(Download(host.url, f"git:{checksum}")).read_bytes() == CONTENT
