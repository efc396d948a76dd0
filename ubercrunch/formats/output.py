"""Write files and directories atomically, and never over an input."""

import os
import platform
import secrets
import shutil
import signal
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
lazy import fcntl  # Windows has none.

from ubercrunch.errors import OutputError
from ubercrunch.formats.base import is_parts_directory, is_parts_file

FilePath = str | os.PathLike[str]

STANDARD_STREAM = "-"
_STDIN, _STDOUT = 0, 1
_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_temporary_paths: set[Path] = set()
"""The temporary files and directories that the signal handler must remove."""


def write_atomically(path: FilePath, chunks: Iterable[bytes], inputs: Iterable[FilePath] = ()) -> None:
    """Write `chunks` to the file `path`, through any symbolic link, or to standard output for `-`."""
    name = os.fspath(path)
    check_writable(name, inputs)
    with _convert_os_errors(name):
        if name == STANDARD_STREAM or (sys.stdout and _is_same_file(name, _STDOUT)):
            sys.stdout.flush()
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        elif _is_stream(name):
            with open(name, "wb") as stream:
                stream.writelines(chunks)
        else:
            _replace_file(Path(os.path.realpath(name)), chunks)


def write_directory(name: str, files: Iterable[tuple[str, Iterable[bytes]]]) -> None:
    """Write the new or empty directory `name` atomically. `files` has relative paths with their chunks."""
    with create_directory_atomically(name) as temporary:
        for relative_path, chunks in files:
            path = Path(os.path.normpath(temporary / relative_path))
            if temporary not in path.parents or "\0" in relative_path:
                raise OutputError(f"cannot write {name}: {relative_path!r} is no name for a file in it")
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "xb") as file:
                file.writelines(chunks)


@contextmanager
def create_directory_atomically(name: str, inputs: Sequence[FilePath] | None = None) -> Iterator[Path]:
    """Yield a temporary directory that, on success, becomes the new or empty directory `name`.

    If `inputs` is given, it may also replace a result in parts that is not among them.
    """
    check_output_directory(name, inputs)
    target = Path(os.path.realpath(name))
    with _convert_os_errors(name), _reserve_temporary_path(target) as temporary:
        _remove_abandoned_directories(target.parent)
        temporary.mkdir()
        with _lock_directory(temporary):
            yield temporary
            if inputs is not None and is_parts_directory(target):
                check_output_directory(name, inputs)
                _replace_directory(target, temporary)
            else:
                temporary.replace(target)


def check_writable(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Raise `OutputError` if writing the file `path` would fail or replace one of `inputs`."""
    name = os.fspath(path)
    if name == STANDARD_STREAM:
        if sys.stdout is None:
            raise OutputError("cannot write to standard output: it is closed")
        return
    if not name:
        raise OutputError("cannot write a file with an empty name")
    if is_directory_path(name):
        raise OutputError(f"cannot write {name}: it names a directory")
    if os.path.exists(name) and not os.access(name, os.W_OK):
        raise OutputError(f"cannot write {name}: it is read-only")
    if _is_stream(name):
        return
    ancestors = Path(os.path.realpath(name)).parents if os.path.exists(name) else ()
    for source in inputs:
        is_inside_input = any(_is_same_file(ancestor, source) for ancestor in ancestors)
        if is_inside_input or _is_same_file(name, _STDIN if source == STANDARD_STREAM else source):
            raise OutputError(f"cannot write {name}: it is also an input; choose another name")
    _check_parent_writable(name)


def check_output_directory(name: str, inputs: Iterable[FilePath] | None = None) -> None:
    """Raise `OutputError` if `create_directory_atomically(name, inputs)` would fail."""
    target = Path(os.path.realpath(name))
    with _convert_os_errors(name):
        if target.is_file():
            raise OutputError(f"cannot write {name}: it is a file, and this output is a directory")
        if target.exists() and (entries := os.listdir(target)):
            if inputs is None or not is_parts_directory(target) or not all(map(is_parts_file, entries)):
                raise OutputError(f"cannot write {name}: it names a directory that is not empty")
            for source in (Path(os.path.realpath(source)) for source in inputs):
                if source.is_relative_to(target) or target.is_relative_to(source):
                    raise OutputError(f"cannot write {name}: it is also an input; choose another name")
    _check_parent_writable(name)


def is_directory_path(name: str) -> bool:
    """Return whether `name` is an existing directory or ends with a path separator."""
    return name != STANDARD_STREAM and (os.path.isdir(name) or name.endswith(("/", os.sep)))


def _check_parent_writable(name: str) -> None:
    target = Path(os.path.realpath(name))
    if not os.path.isdir(target.parent):
        raise OutputError(f"cannot write {name}: the directory {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write {name}: the directory {target.parent} is read-only")
    # Permissions do not reveal a name that is too long or a full disk, so this tries both.
    with _convert_os_errors(name), _reserve_temporary_path(target) as temporary:
        with suppress(FileNotFoundError):
            target.stat()
        temporary.write_bytes(b"\n")


def _replace_file(target: Path, chunks: Iterable[bytes]) -> None:
    with _reserve_temporary_path(target) as temporary:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)


def _replace_directory(target: Path, temporary: Path) -> None:
    # A rename cannot replace a non-empty directory, so `target` is renamed first and removed last.
    backup = temporary.with_suffix(".old")
    target.rename(backup)
    try:
        temporary.rename(target)
    except OSError:
        backup.rename(target)
        raise
    _remove_path(backup)


@contextmanager
def _reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`, and remove it on exit or when a signal ends the process."""
    # `tempfile` would make the file private, whatever the umask.
    temporary = target.parent / f"{_get_temporary_prefix()}{secrets.token_hex(8)}.tmp"
    with ExitStack() as stack:
        for number in _TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, _handle_termination))
        _temporary_paths.add(temporary)
        stack.callback(_temporary_paths.discard, temporary)
        stack.callback(_remove_path, temporary)
        yield temporary


def _get_temporary_prefix() -> str:
    return f".ubercrunch-{zlib.crc32(os.fsencode(platform.node())):08x}-"


def _handle_termination(signal_number: int, _frame: object) -> None:
    for temporary in list(_temporary_paths):
        _remove_path(temporary)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    os._exit(128 + signal_number)  # PID 1 in a container ignores signals that it does not handle.


def _remove_abandoned_directories(parent: Path) -> None:
    """Remove the temporary directories of killed runs on this host. Locks may not be visible to others."""
    for temporary in parent.glob(f"{_get_temporary_prefix()}*.tmp"):
        # A run locks its directory before it writes to it, so an empty one may be in use.
        with suppress(OSError), _lock_directory(temporary, blocking=False) as is_abandoned:
            if is_abandoned and not temporary.is_symlink() and any(temporary.iterdir()):
                _remove_path(temporary)


@contextmanager
def _lock_directory(directory: Path, blocking: bool = True) -> Iterator[bool]:
    """Yield whether this process got the lock, which the system releases however the process ends."""
    with ExitStack() as stack:
        is_locked = False
        with suppress(ImportError, OSError):
            operation = fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB)
            stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(descriptor, operation)
            is_locked = True
        yield is_locked


def _remove_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def _convert_os_errors(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # A reader such as `head` closed the pipe, which is not an error to report.
    except OSError as error:
        destination = "to standard output" if name == STANDARD_STREAM else name
        raise OutputError(f"cannot write {destination}: {error.strerror or error}") from None


def _is_stream(name: str) -> bool:
    """Return whether `name` is a device or a pipe, which is written into and not replaced."""
    return os.path.exists(name) and not os.path.isfile(name)


def _is_same_file(path: FilePath, other: FilePath | int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.stat(other))
    except OSError:
        return False
