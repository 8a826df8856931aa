import gc
import platform
import sys

import pytest

from hyper_mt.support.memory import lasting
from tests.support import run


def test_garbage_is_collected_again_after_the_imports_even_if_they_fail():
    gc.unfreeze()
    with pytest.raises(ImportError), lasting():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
    assert gc.get_freeze_count()


REALLOCATING = """
import resource
from hyper_mt.support.memory import reuse_freed_memory

reuse_freed_memory(of_any_size=True)
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(1 << 27)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="sets glibc's allocator")
def test_a_large_table_is_faulted_in_only_once():
    assert int(run(sys.executable, "-c", REALLOCATING).stdout) < 32
