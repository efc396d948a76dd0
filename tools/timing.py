"""Time and memory of functions and subprocesses.

A child's peak memory starts at its parent's. `run_process` therefore runs this file in a bare interpreter,
which starts the command. This module must import only the standard library.
"""

import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

UBERCRUNCH = (sys.executable, "-m", "ubercrunch")


class ProcessResult(NamedTuple):
    """The outcome of a process. `seconds` is wall time, and equals the timeout if the process timed out."""

    status: Literal["finished", "timeout", "failed"]
    seconds: float
    peak_bytes: int
    output: str = ""
    cpu_seconds: float = 0.0


def measure_cpu_seconds(
    function: Callable[[], object], repeat_count: int = 1, aggregate: Callable = min
) -> float:
    """Return `aggregate` of the CPU times of `repeat_count` calls of `function`, including subprocesses."""

    def get_cpu_seconds() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    durations = []
    for _ in range(repeat_count):
        start = get_cpu_seconds()
        function()
        durations.append(get_cpu_seconds() - start)
    return aggregate(durations)


def run_process(
    command: Sequence[str | Path], timeout: float, environment: Mapping[str, str] | None = None
) -> ProcessResult:
    """Run `command` for at most `timeout` seconds. If it fails, print the end of its stderr."""
    with tempfile.NamedTemporaryFile("r") as usage_file:
        process = subprocess.run(
            [sys.executable, "-I", "-S", __file__, usage_file.name, str(timeout), *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment,
            check=True,
        )
        exit_code, seconds, peak_bytes, cpu_seconds = json.load(usage_file)
    status = "timeout" if seconds >= timeout else "failed" if exit_code else "finished"
    if status == "failed":
        print(f"{command[0]} exited with code {exit_code}\n{process.stderr[-2000:]}", file=sys.stderr)
    return ProcessResult(status, min(seconds, timeout), peak_bytes, process.stdout, cpu_seconds)


def run_crunch(*arguments: str | Path) -> tuple[ProcessResult, dict[str, Any]]:
    """Run `ubercrunch crunch` and return its result and JSON report. Exit if it does not finish."""
    result = run_process([*UBERCRUNCH, "crunch", *arguments, "--json"], 3600)
    if result.status != "finished":
        sys.exit(f"crunch {arguments[0]} ended with status {result.status!r}")
    return result, json.loads(result.output)


def run_peer_script(interpreter: str, script: str, payload: object) -> Any:
    """Run `script` in `interpreter` with `payload` as JSON on stdin, and parse its stdout as JSON."""
    return json.loads(
        subprocess.check_output([interpreter, "-c", script], input=json.dumps(payload), text=True)
    )


def format_cost(result: ProcessResult) -> str:
    """Format the wall time and peak memory of `result`. `≥` marks a timeout."""
    if result.status == "failed":
        return "failed"
    return f"{'≥ ' * (result.status == 'timeout')}{result.seconds:.2f} s, {result.peak_bytes / 1e6:,.0f} MB"


def _monitor_process(command: Sequence[str], timeout: float) -> tuple[int, float, int, float]:
    start = time.perf_counter()
    with subprocess.Popen(command) as process:
        # A timeout on wait() would poll, which adds up to 50 ms.
        timer = threading.Timer(timeout, process.kill)
        timer.daemon = True
        timer.start()
        exit_code = process.wait()
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return exit_code, seconds, usage.ru_maxrss * unit, usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_monitor_process(sys.argv[3:], float(sys.argv[2]))))
