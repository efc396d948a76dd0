import os
import subprocess
import sys

import numba
import pytest
from numba.core.caching import FunctionCache
from numba.core.cpu import CPUTargetOptions

CRUNCH_SCRIPT = """
import sys
import ubercrunch as uc

ontology = uc.crunch([(r, i, -i) for r in "pq" for i in range(1, 50)], effort="fast")
print(len(ontology.concepts), "numba.np.linalg" in sys.modules)
"""
KERNEL_SCRIPT = """
from ubercrunch.jit import jit_kernel

@jit_kernel
def add_one(value):
    return value + 1

print(add_one(1), add_one(1.5), add_one.stats.cache_hits.total())
"""


def run_python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.check_output(command, text=True, env=environment, timeout=280)


def test_compiled_kernels_load_without_the_compiler():
    run_python("-c", CRUNCH_SCRIPT)
    assert run_python("-c", CRUNCH_SCRIPT) == "1 False\n"


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_empty_and_truncated_cache_files_are_rebuilt(tmp_path, pattern):
    (script := tmp_path / "script.py").write_text(KERNEL_SCRIPT)

    def run_script():
        return run_python(script, NUMBA_CACHE_DIR=str(tmp_path))

    assert run_script() == "2 2.5 0\n"
    for size in 0, 100:
        for path in tmp_path.rglob(pattern):
            os.truncate(path, size)
        assert run_script() == "2 2.5 0\n"
    assert run_script() == "2 2.5 2\n"


def test_numba_has_the_internal_attributes_that_jit_uses():
    required_attributes = [
        (numba.njit(lambda: None), ["_cache", "get_call_template"]),
        (FunctionCache, ["_load_overload", "load_overload", "save_overload", "flush"]),
        (CPUTargetOptions, ["_nrt", "no_cfunc_wrapper", "no_cpython_wrapper"]),
    ]
    assert [name for owner, names in required_attributes for name in names if not hasattr(owner, name)] == []
