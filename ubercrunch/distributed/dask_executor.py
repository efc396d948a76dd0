"""The executor on a Dask cluster, and the checks made when connecting to one.

Blocks pass between workers as files, so the loss of a worker loses only its running task.
"""

import hashlib
import importlib.metadata
import logging
import os
import pickle
import secrets
import shutil
import signal
import struct
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, override

lazy import cloudpickle
lazy import distributed
lazy from distributed.comm.core import CommClosedError

from ubercrunch.distributed.executor import Blocks, Executor, ItemReader
from ubercrunch.errors import ClusterError, OptionError

CONNECT_TIMEOUT_SECONDS = 4
FIRST_WORKER_TIMEOUT_SECONDS = 10
_NO_WORKER_TIMEOUT_SECONDS = 60
"""How long a run waits after it has lost all its workers."""
_POLL_INTERVAL_SECONDS = 2
_ITEM_RANGE = struct.Struct("<qq")
"""The start and end offsets of an item. A block file ends with one for each item, in reverse order."""
_LOGGER = logging.getLogger("ubercrunch")


@contextmanager
def connect_client(client: Any, workers: int | None) -> Iterator[distributed.Client]:
    """Yield a client whose workers run this build.

    `client` is a Dask client, a cluster, a scheduler address, or None to start `workers` local processes.
    """
    try:
        client_class = distributed.Client
    except ImportError:
        raise ClusterError("this needs Dask: pip install 'ubercrunch[dask]'") from None
    with ExitStack() as stack:
        if client is None or isinstance(client, str):  # Errors are raised, so logs would duplicate them.
            stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
        if client is None:
            client = stack.enter_context(client_class(stack.enter_context(_start_local_cluster(workers))))
            # The terminal sends SIGINT to every process, but only the driver should handle it.
            client.run(_ignore_interrupts)
        elif isinstance(client, str) or hasattr(client, "scheduler_address"):
            client = stack.enter_context(_open_client(client))
        elif not isinstance(client, client_class):
            raise OptionError(f"client must be a Dask Client, a cluster or an address, got {client!r:.60}")
        _check_workers(client)
        yield client


def _start_local_cluster(worker_count: int | None) -> Any:
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,  # The workers hold no data that Dask could spill.
        silence_logs=logging.CRITICAL,
    )


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _open_client(cluster: Any) -> distributed.Client:
    try:
        return distributed.Client(cluster, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError, AssertionError, RuntimeError:
        address = getattr(cluster, "scheduler_address", cluster)
        message = f"no Dask scheduler answers at {address}; an address has the form tcp://HOST:8786"
        raise ClusterError(message) from None


def _check_workers(client: distributed.Client) -> None:
    """Raise `ClusterError` unless `client` has workers, all with this Python version and this build."""
    try:
        client.wait_for_workers(1, timeout=FIRST_WORKER_TIMEOUT_SECONDS)
        versions: Any = client.get_versions()
    except TimeoutError:
        raise ClusterError(f"the scheduler had no worker for {FIRST_WORKER_TIMEOUT_SECONDS} s") from None
    except (OSError, RuntimeError) as error:
        raise ClusterError(f"the scheduler does not answer: {error}") from None
    expected = ".".join(map(str, sys.version_info[:2]))
    for worker, report in versions["workers"].items():
        if not (actual := report["host"]["python"]).startswith(expected + "."):
            raise _create_mismatch_error(worker, f"Python {actual}", f"Python {expected}")

    def get_worker_build_id() -> str:
        # A nested function is pickled by value, so this also runs on a worker that lacks this module.
        try:
            return str(importlib.import_module(__name__).get_build_id())
        except ImportError, AttributeError:
            installed = [package.version for package in importlib.metadata.distributions(name="ubercrunch")]
            return f"another build of ubercrunch {installed[0]}" if installed else "no ubercrunch"

    for worker, actual in client.run(get_worker_build_id).items():
        if actual != get_build_id():
            raise _create_mismatch_error(worker, actual, get_build_id())


@cache
def get_build_id() -> str:
    """Return the package version with a hash of the sources, since two checkouts may share a version."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_text("utf-8").encode() for path in sources))
    return f"ubercrunch {importlib.metadata.version('ubercrunch')} (sources {digest.hexdigest()[:8]})"


def _create_mismatch_error(worker: str, actual: str, expected: str) -> ClusterError:
    return ClusterError(
        f"the worker {worker} has {actual}, but this is {expected}; install the same everywhere"
    )


def check_shared_directory(client: distributed.Client, directory: Path) -> None:
    """Raise `ClusterError` unless every worker can write in `directory`, which the driver has created."""
    for worker, is_writable in client.run(os.access, os.fspath(directory), os.W_OK | os.X_OK).items():
        if not is_writable:
            raise ClusterError(
                f"the worker {worker} cannot write in {directory.parent}; "
                "the output must be on storage that all machines mount at the same path"
            )


class DaskExecutor(Executor):
    """Evaluates blocks on the workers of `client`, and persists them in the shared `scratch_directory`."""

    def __init__(self, client: distributed.Client, scratch_directory: Path) -> None:
        self._client, self._scratch_directory, self._file_ids = client, scratch_directory, count()

    @override
    def collect[T](self, blocks: Blocks[T]) -> list[T]:
        function_path = self._scratch_directory / f"{next(self._file_ids)}.step"
        function_path.write_bytes(cloudpickle.dumps(blocks.read))
        futures = []
        try:
            futures = self._client.map(
                _run_task, range(blocks.count), path=str(function_path), build_id=get_build_id(), pure=False
            )
            self._wait_for_futures(futures)
            outputs = self._client.gather(futures)
            for _, messages in outputs:
                for level, message in messages:
                    _LOGGER.log(level, message)
            return [result for result, _ in outputs]
        except distributed.KilledWorker:
            raise ClusterError(
                "one task killed several workers; if they ran out of memory, reduce --partition-size"
            ) from None
        except CancelledError, CommClosedError, ConnectionError:
            raise ClusterError("the connection to the scheduler was lost") from None
        finally:
            for future in futures:
                future.release()
            function_path.unlink(missing_ok=True)

    @override
    def persist_items(self, blocks: Blocks[Iterable[Any]]) -> tuple[list[int], ItemReader]:
        """Write each block to a file, which is deleted when the driver drops the returned reader."""
        files = _BlockFiles(self._scratch_directory / str(next(self._file_ids)))
        files.directory.mkdir()
        weakref.finalize(files, shutil.rmtree, files.directory, ignore_errors=True)
        item_counts = Blocks(blocks.count, lambda index: files.write_block(index, blocks.read(index)))
        return self.collect(item_counts), files.read_item

    def _wait_for_futures(self, futures: list[Any]) -> None:
        deadline = time.monotonic() + _NO_WORKER_TIMEOUT_SECONDS
        while pending := [future for future in futures if future.status != "finished"]:
            try:
                for future in pending:
                    if future.status != "finished":
                        future.result(timeout=_POLL_INTERVAL_SECONDS)
            except TimeoutError:
                if self._has_workers():
                    deadline = time.monotonic() + _NO_WORKER_TIMEOUT_SECONDS
                elif time.monotonic() > deadline:
                    raise ClusterError(f"no worker remained for {_NO_WORKER_TIMEOUT_SECONDS} s") from None

    def _has_workers(self) -> bool:
        try:
            return bool(self._client.nthreads())
        except OSError, RuntimeError:
            raise CancelledError from None


class _BlockFiles:
    """A directory with one file of pickled items for each block."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def write_block(self, block: int, items: Iterable[Any]) -> int:
        # A task may run twice concurrently, so the file is renamed only when it is complete.
        temporary_path, ranges = self.directory / secrets.token_hex(8), []
        with open(temporary_path, "wb") as file:
            for item in items:
                start = file.tell()
                pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
                ranges.append(_ITEM_RANGE.pack(start, file.tell()))
            file.writelines(reversed(ranges))
        temporary_path.replace(self.directory / str(block))
        return len(ranges)

    def read_item(self, block: int, index: int) -> Any:
        with open(f"{self.directory}/{block}", "rb", buffering=0) as file:
            file.seek(-_ITEM_RANGE.size * (index + 1), os.SEEK_END)
            start, end = _ITEM_RANGE.unpack(file.read(_ITEM_RANGE.size))
            file.seek(start)
            return pickle.loads(file.read(end - start))


def _run_task(block: int, path: str, build_id: str) -> tuple[Any, list[tuple[int, str]]]:
    """Call the function pickled at `path` on `block`. Return its result and log messages to the driver."""
    if get_build_id() != build_id:  # The worker joined after the others were checked.
        raise _create_mismatch_error(distributed.get_worker().address, get_build_id(), build_id)
    thread_id, messages = threading.get_ident(), []

    def capture_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id:
            messages.append((record.levelno, record.getMessage()))
        return record.thread != thread_id

    _LOGGER.addFilter(capture_record)
    try:
        return pickle.loads(Path(path).read_bytes())(block), messages
    finally:
        _LOGGER.removeFilter(capture_record)
