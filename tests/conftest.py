import functools
import http.server
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from hyper_mt.data.synthetic import generate
from hyper_mt.ops.dispatch import recheck_kernels
from tests import toy
from tests.interpreter import use_interpreter
from tests.support import cli, write_lines

if not torch.cuda.is_available():
    use_interpreter()


@pytest.fixture(autouse=True)
def _seeded_and_contained(tmp_path, monkeypatch):
    recheck_kernels()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def _no_kernel_is_silently_dropped(request, caplog):
    """A faulty kernel would fail its probe, and its tests would then pass on the definition."""
    yield
    if "edit" not in request.node.nodeid:
        assert not [r.message for r in caplog.get_records("call") if "edited" in r.message]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(params=["1 thread", "2 threads", "interpreter", "cuda"])
def kernel_device(request, monkeypatch):
    """Each way in which kernels run. Without a GPU, Triton's interpreter runs the GPU's."""
    if "thread" in request.param:
        torch.set_num_threads(int(request.param[0]))
        return "cpu"
    if torch.cuda.is_available() != (request.param == "cuda"):
        pytest.skip("the GPU kernels run on a GPU if there is one, and else in the interpreter")
    if request.param == "cuda":
        return "cuda"
    pytest.importorskip("triton", "3.7")  # an older interpreter fails with today's NumPy
    monkeypatch.setattr("hyper_mt.ops.backends._is_on_suitable_gpu", lambda _: True)
    return "cpu"


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("HYPER_MT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("HYPER_MT_DATA names no folder of public corpora")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A prepared synthetic corpus of 250 training pairs."""
    folder, pairs = tmp_path_factory.mktemp("corpus"), generate(290, seed=1)
    for split, part in ("train", pairs[:250]), ("valid", pairs[250:270]), ("test", pairs[270:]):
        for language, lines in zip(("en", "de"), zip(*part, strict=True), strict=True):
            write_lines(folder / f"{split}.{language}", lines)
    splits = [x for split in ("train", "valid", "test") for x in (f"--{split}", folder / split)]
    cli(
        "prepare",
        "--source",
        "en",
        "--target",
        "de",
        *splits,
        "--vocab-size",
        250,
        "--out",
        folder / "data",
    )
    return folder / "data"


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The toy corpus, prepared, and a finished run that translates it. Not to be changed."""
    folder = tmp_path_factory.mktemp("learned")
    data = toy.prepare(folder, toy.pairs())
    cli(*toy.training(data, folder / "run"))
    return SimpleNamespace(data=data, run=folder / "run")


@pytest.fixture
def server(tmp_path):
    """A folder, and the loopback address at which it is served."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()
