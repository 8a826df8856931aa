"""Numba's cache, compiling on a second core, and compiling for other processors."""

import itertools
import platform
import re
import subprocess
import sys
import threading
from unittest import mock

import filelock
import numba
import numpy as np
import pytest

from hyper_mt.decoding import compile_ahead as ahead
from hyper_mt.ops.cpu import compiling, matrix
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


PRODUCT_ASSEMBLY = """
from hyper_mt.ops.cpu import matrix

matrix.{0}.compile(matrix._MATRICES)
print(*matrix.{0}.inspect_asm().values())
"""
AVX2, AVX512 = ("haswell", "+avx2,+fma"), ("znver4", "+avx512f,+avx512bw,+avx512bf16")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("processor", "kernel", "instruction"),
    [(AVX2, "multiply", "vfmadd"), (AVX512, "_multiply_pairs", "vdpbf16ps")],
)
def test_a_product_keeps_its_sums_in_registers(tmp_path, processor, kernel, instruction):
    target = dict(zip(("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"), processor, strict=True))
    program = PRODUCT_ASSEMBLY.format(kernel)
    code = run(sys.executable, "-c", program, env={**target, "NUMBA_CACHE_DIR": str(tmp_path)})
    loops = [part for part in re.split(r"^\.LBB", code.stdout, flags=re.M) if instruction in part]
    assert loops
    assert not re.search(r"%[yz]mm\d+, -?\d*\(%r[sb]p\)", "".join(loops))


@pytest.mark.parametrize(("lanes", "tallest"), [(16, 6), (64, 4)])
def test_either_processors_product_is_right_for_any_shape(lanes, tallest):
    multiply = numba.njit(matrix._MATRICES)(matrix._product(lanes, tallest))
    draw = np.random.default_rng(0).standard_normal
    for rows, columns, add in itertools.product((*range(1, 21), 64), (3, 16, 70), (False, True)):
        a, b = draw((7, rows), np.float32).T, draw((7, columns), np.float32)
        memory = draw((rows + 6, columns + 64), np.float32)
        expected = memory.copy()
        expected[:rows, :columns] = a @ b + add * memory[:rows, :columns]
        multiply(a, b, memory[:rows, :columns], add)
        np.testing.assert_allclose(memory, expected, atol=1e-5)
