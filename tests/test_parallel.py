"""The garbage collector is left as it was."""

import gc

import pytest

import ubercrunch as uc


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_failed_read_restores_the_garbage_collector(is_enabled, tmp_path):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(uc.InputError):
            uc.read(tmp_path / "absent.kb")
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
