"""The deadline, SIGINT handling and progress reports of a running search."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal, override

from numba.core import event

from ubercrunch.search.config import Progress, SearchConfig, StopReason

REPORT_SECONDS = 0.1
"""The minimum interval between progress reports."""


class SearchMonitor(event.Listener):
    """Decides when a search must stop. Compilation time does not count against `config.time_limit`."""

    def __init__(self, config: SearchConfig) -> None:
        self.stop_request: StopReason = "finished"
        """Why this monitor asks for a stop, or "finished" while it does not."""
        self._recorded_reason: StopReason = "finished"
        self._progress = config.progress
        self._deadline = time.time() + (math.inf if config.time_limit is None else config.time_limit)
        self._next_report_time, self._has_compiled = 0.0, False
        self._compile_start_times: list[float] = []
        self._parent: SearchMonitor | None = None
        self._time_fraction, self._start_time = 1.0, time.time()

    def __getstate__(self) -> dict[str, Any]:
        """Drop the callback. The deadline is in wall-clock time, so it holds on another machine."""
        return {**self.__dict__, "_progress": None}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Listen for compilation, and make the first SIGINT request a stop instead of raising."""
        with event.install_listener("numba:compile", self), ExitStack() as stack:
            is_main_thread = threading.current_thread() is threading.main_thread()
            if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                previous_handler = signal.signal(signal.SIGINT, self._handle_sigint)
                stack.callback(signal.signal, signal.SIGINT, previous_handler)
            yield

    def create_child(self, time_fraction: float = 1.0, is_quiet: bool = True) -> SearchMonitor:
        """Return a monitor for a subtask that gets `time_fraction` of the remaining time."""
        child = SearchMonitor(SearchConfig(progress=None if is_quiet else self._progress))
        child._parent, child._time_fraction = self, time_fraction
        return child

    def should_stop(self) -> bool:
        """Return whether the deadline has passed or the user has interrupted."""
        if parent := self._parent:
            self._deadline = self._start_time + self._time_fraction * (parent._deadline - self._start_time)
            if parent.should_stop():
                self.stop_request = parent.stop_request
        if self.stop_request == "finished" and time.time() >= self._deadline:
            self.stop_request = "time limit"
        return self.stop_request != "finished"

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the deadline: 0 after it, and infinity without a time limit."""
        return max(0.0, self._deadline - time.time())

    def record_stop_reason(self, reason: StopReason) -> None:
        """Record that a subtask stopped for `reason`. This does not stop the other subtasks."""
        if reason != "finished":
            self._recorded_reason = reason

    @property
    def stop_reason(self) -> StopReason:
        """Why the search, or any of its subtasks, stopped."""
        return self._recorded_reason if self.stop_request == "finished" else self.stop_request

    def report_progress(
        self, stage: Literal["searching", "repairing"], concept_count: int, size: float, input_size: float
    ) -> None:
        """Call the progress callback, at most once per `REPORT_SECONDS`."""
        if self._progress and time.time() >= self._next_report_time:
            self._next_report_time = time.time() + REPORT_SECONDS
            self._progress(Progress(stage, concept_count, size, input_size))

    @override
    def on_start(self, _: Any) -> None:
        """Handle the start of a Numba compilation, which may be nested in another."""
        if self._progress and not self._has_compiled:
            self._has_compiled = True
            self._progress(Progress("compiling", 0, 0.0, 0.0))
        self._compile_start_times.append(time.time())

    @override
    def on_end(self, _: Any) -> None:
        """Extend the deadline by the duration of an outermost compilation."""
        start_time = self._compile_start_times.pop()
        if not self._compile_start_times:
            self._deadline += time.time() - start_time

    def _handle_sigint(self, *_: object) -> None:
        if self.stop_request == "interrupted":
            raise KeyboardInterrupt
        self.stop_request = "interrupted"


def report_compilation(progress: Callable[[Progress], None] | None) -> AbstractContextManager[None]:
    """Return a context in which `progress` is called once if a kernel has to be compiled."""
    return event.install_listener("numba:compile", SearchMonitor(SearchConfig(progress=progress)))
