import gc

import pytest

from hyper_mt.support.memory import lasting


def test_garbage_is_collected_again_after_the_imports_even_if_they_fail():
    gc.unfreeze()
    with pytest.raises(ImportError), lasting():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
    assert gc.get_freeze_count()
