"""Numba decorators for kernels, and the disk cache of their machine code."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache


@cache
def _create_cache_directory(source: Path, imported_sources: frozenset[Path]) -> Path | None:
    """Return a writable cache directory for the kernels in the file `source`, or None if there is none.

    Numba checks only a kernel's own file, so the directory is keyed by its whole `kernels` package,
    and by the `imported_sources` of other kernels that it calls.
    """
    paths = sorted(source.parent.glob("*.py")) if source.parent.name == "kernels" else [source]
    sources = b"".join(path.read_bytes() for path in [Path(__file__), *sorted({*paths, *imported_sources})])
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ubercrunch")
    directory = Path(
        os.environ.get("NUMBA_CACHE_DIR") or user_cache, hashlib.sha256(sources).hexdigest()[:16]
    )
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return directory if os.access(directory, os.W_OK | os.X_OK) else None


# Kernels allocate nothing, so they do without reference counts, which would dominate their time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _create_dispatcher[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher: Any = numba.njit(**(_OPTIONS | options))(function)
    resolve = dispatcher.get_call_template

    def resolve_widened(arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        # Otherwise each mix of int32, int64 and literals would compile the function again.
        plain = [numba.types.unliteral(argument) for argument in arguments]
        return resolve([numba.int64 if isinstance(a, numba.types.Integer) else a for a in plain], keywords)

    dispatcher.get_call_template = resolve_widened
    return cast(Function, dispatcher)


class _KernelCache(FunctionCache):
    """Numba's disk cache, in which a corrupt file is a cache miss and a failed write is ignored."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The public method first imports the whole compiler, for a runtime that no kernel uses.
        load = getattr(self, "_load_overload", super().load_overload)
        with suppress(Exception):  # Unpickling a corrupt file can raise any exception type.
            return load(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            try:
                super().save_overload(sig, data)
            except OSError:
                raise
            except Exception:  # Saving unpickles the index file, so a corrupt one must be replaced.
                self.flush()
                super().save_overload(sig, data)


def jit_kernel[Function: Callable[..., Any]](function: Function, nogil: bool = True) -> Function:
    """Compile a function that Python calls."""
    dispatcher: Any = _create_dispatcher(function, nogil=nogil)
    callees = [value.py_func for value in function.__globals__.values() if type(value) is type(dispatcher)]
    source, *imported_sources = (Path(callee.__code__.co_filename) for callee in [function, *callees])
    if cache_directory := _create_cache_directory(source, frozenset(imported_sources) - {source}):
        config: Any = numba.config
        previous_directory, config.CACHE_DIR = config.CACHE_DIR, str(cache_directory)
        try:
            dispatcher._cache = _KernelCache(function)
        finally:
            config.CACHE_DIR = previous_directory
    return cast(Function, dispatcher)


def jit_short_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that keeps the GIL, because it runs for less time than a thread switch takes."""
    return jit_kernel(function, nogil=False)


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _create_dispatcher(function, no_cpython_wrapper=True)


def jit_view[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a helper that returns an array view, which a call cannot do without reference counts."""
    return _create_dispatcher(function, no_cpython_wrapper=True, inline="always")


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a small helper, for which passing a tuple of arrays would cost more than its work."""
    return _create_dispatcher(function, no_cpython_wrapper=True, forceinline=True)
