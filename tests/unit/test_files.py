import subprocess
import sys

import pytest

from hyper_mt.support import files

WRITER = """
import pathlib, sys
from hyper_mt.support import files
with getattr(files, sys.argv[1])(pathlib.Path(sys.argv[2])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("kind", ["atomic_file", "atomic_folder"])
def test_a_killed_writers_remains_are_cleared_but_not_a_living_ones(tmp_path, kind):
    path, pipes = tmp_path / "out[1]", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def remains_after_writing():
        with getattr(files, kind)(path):
            pass
        path.rmdir() if path.is_dir() else path.unlink()
        return len(list(tmp_path.iterdir()))

    with subprocess.Popen([sys.executable, "-c", WRITER, kind, path], **pipes) as writer:
        writer.stdout.readline()
        assert remains_after_writing() == 1
        writer.kill()
    assert remains_after_writing() == 0
