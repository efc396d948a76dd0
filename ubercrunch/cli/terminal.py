"""Output to the terminal: escaped lines of text, and progress on standard error."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

lazy from tqdm import tqdm

from ubercrunch.errors import OutputError
lazy from ubercrunch.search.config import Progress

type _ProgressCallback = Callable[[Progress | None], None]
"""Displays a progress report. None only advances the elapsed time."""

LOG_INTERVAL_SECONDS = 10.0
HEARTBEAT_INTERVAL_SECONDS = 1.0
_IDLE_HEARTBEAT_COUNT = 3
_COMPILING_MESSAGE = "Compiling for first use. This happens once, and can take a minute."


def write_lines(lines: Iterable[str], stream: TextIO | None) -> None:
    """Write `lines`, escaping control characters and those that the encoding of `stream` lacks."""
    if stream is None:
        raise OutputError("cannot write to standard output: it is closed")
    encoding = stream.encoding or "utf-8"
    text = "".join(f"{_escape_unprintable(line)}\n" for line in lines)
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write the report: {error.strerror or error}") from None


def _escape_unprintable(text: str) -> str:
    # Symbols come from the user's data, and must not inject terminal escape sequences.
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def print_stderr(message: str) -> None:
    """Write `message` as one line to standard error, unless that is closed."""
    if sys.stderr is not None:
        write_lines([message], sys.stderr)


def pluralize(count: int, noun: str) -> str:
    """Return `count` and `noun`, such as `1 tier` or `1,200 statements`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def display_progress(measure: str, activity: str = "") -> Iterator[_ProgressCallback]:
    """Yield a callback that redraws a status line on a terminal, and otherwise logs one periodically.

    Sizes are in `measure`. `activity` is the status when the callback gets no report.
    """
    start_time = last_time = time.monotonic()

    def format_status(progress: Progress | None) -> str:
        if progress is None:
            return activity
        saved = 1 - progress.size / progress.input_size if progress.input_size else 0.0
        concepts = pluralize(progress.concepts, "concept")
        return f"{progress.stage}: {concepts}, {progress.size:,.0f} {measure}, {saved:.1%} saved"

    def log_status(progress: Progress | None) -> None:
        nonlocal last_time
        if progress and progress.stage == "compiling":
            print_stderr(_COMPILING_MESSAGE)
        elif (now := time.monotonic()) - last_time >= LOG_INTERVAL_SECONDS:
            print_stderr(f"[{now - start_time:.0f} s] {format_status(progress)}")
            last_time = now

    def redraw_status(progress: Progress | None) -> None:
        if progress and progress.stage == "compiling":
            bar.write(_COMPILING_MESSAGE, sys.stderr)
        else:
            bar.set_description_str(format_status(progress), refresh=False)
            bar.update()

    if not sys.stderr.isatty():
        yield log_status
        return
    # Every update may redraw, as rounds vary in length; `mininterval` still limits the rate.
    with tqdm(bar_format="[{elapsed}] {desc}", leave=False, delay=0.5, miniters=0, dynamic_ncols=True) as bar:
        yield redraw_status


@contextmanager
def display_activity(activity: str) -> Iterator[_ProgressCallback]:
    """Like `display_progress`, with a heartbeat thread that shows `activity` while no report arrives."""
    with display_progress("bits", activity) as display:
        lock, finished, last_report_time = threading.Lock(), threading.Event(), 0.0

        def report_progress(progress: Progress | None) -> None:
            nonlocal last_report_time
            with lock:
                last_report_time = time.monotonic()
                display(progress)

        def send_heartbeats() -> None:
            while not finished.wait(HEARTBEAT_INTERVAL_SECONDS):
                with lock:
                    idle_seconds = time.monotonic() - last_report_time
                    if idle_seconds >= _IDLE_HEARTBEAT_COUNT * HEARTBEAT_INTERVAL_SECONDS:
                        display(None)

        thread = threading.Thread(target=send_heartbeats, daemon=True)
        thread.start()
        try:
            yield report_progress
        finally:
            finished.set()
            thread.join()
