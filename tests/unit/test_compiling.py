"""Numba's cache, compiling on a second core, and compiling for other processors."""

import platform
import re
import subprocess
import sys
import threading
from unittest import mock

import filelock
import pytest

from hyper_mt.decoding import compile_ahead as ahead
from hyper_mt.ops.cpu import compiling
from hyper_mt.ops.cpu.compiling import fresh_cache
from tests.support import run, write_lines


def test_compiled_kernels_are_forgotten_when_any_source_changes(tmp_path):
    sources = [write_lines(tmp_path / name, [name]) for name in ("caller.py", "callee.py")]
    (before := fresh_cache(tmp_path, sources)).mkdir()
    (other := tmp_path / "kernels-of-another-install").mkdir()
    assert (fresh_cache(tmp_path, sources), before.exists()) == (before, True)
    write_lines(sources[1], ["edited"])
    assert fresh_cache(tmp_path, sources) != before
    assert (before.exists(), other.exists()) == (False, True)


def double(x):
    return 2 * x


def test_a_kernel_that_is_being_compiled_elsewhere_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "cache", lambda: tmp_path)
    kernel, results = compiling.compiled(double), []
    assert kernel(1.5) == 3
    (lock,) = tmp_path.glob("*.lock")
    caller = threading.Thread(target=lambda: results.append(kernel(4)))
    with filelock.FileLock(lock):
        caller.start()
        caller.join(1)
        assert results == []
    caller.join()
    assert results == [8]


@pytest.mark.parametrize(
    ("cores", "is_done", "helpers"), [(2, False, 1), (2, True, 0), (1, False, 0)]
)
def test_a_helper_starts_only_with_work_and_a_core_for_it(
    tmp_path, monkeypatch, cores, is_done, helpers
):
    monkeypatch.setattr(ahead, "cache", lambda: tmp_path)
    monkeypatch.setattr(ahead, "usable_cores", lambda: cores)
    if is_done:
        (tmp_path / ahead.DONE).touch()
    with mock.patch("subprocess.Popen") as start:
        ahead.compile_ahead.__wrapped__()
    assert start.call_count == helpers


def test_the_helper_finishes_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "torch.py", ["raise SystemExit(1)"])
    monkeypatch.setattr(ahead, "cache", lambda: tmp_path)
    monkeypatch.setattr(ahead, "usable_cores", lambda: 2)
    with mock.patch("subprocess.Popen") as start:
        ahead.compile_ahead.__wrapped__()
    subprocess.run(*start.call_args.args, env=start.call_args.kwargs["env"], check=True)
    assert (compiling.cache() / ahead.DONE).exists()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_a_product_keeps_its_sums_in_the_registers_of_avx2(tmp_path):
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    program = (
        "from hyper_mt.ops.cpu.matrix import multiply; print(*multiply.inspect_asm().values())"
    )
    code = run(sys.executable, "-c", program, env={**haswell, "NUMBA_CACHE_DIR": str(tmp_path)})
    loops = [block for block in re.split(r"^\.LBB", code.stdout, flags=re.M) if "vfmadd" in block]
    assert loops
    assert not re.search(r"%ymm\d+, -?\d*\(%r[sb]p\)", "".join(loops))
