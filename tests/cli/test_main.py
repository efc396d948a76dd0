"""What shows only in a real process: imports, pipes and terminals."""

import os
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "ubercrunch"]


@pytest.mark.parametrize(
    ("line", "excluded_module"),
    [
        ("--help", "numpy"),
        ("crunch --help", "numpy"),
        ("show families.kb", "numba"),
        ("expand families.kb", "numba"),
    ],
)
def test_heavy_libraries_load_only_when_needed(line, excluded_module):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stderr
    imported = {entry.rsplit("|", 1)[-1].strip() for entry in log.splitlines()}
    assert "click" in imported and excluded_module not in imported


@pytest.mark.parametrize("command", ["expand", "show"])
def test_closed_pipe_is_quiet(command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, command, "families.kb"], stdout=writer, stderr=subprocess.PIPE, timeout=120
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def run_in_terminal(command):
    controller_fd, terminal = pytest.importorskip("pty").openpty()
    pytest.importorskip("termios").tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while select.select([controller_fd], [], [], 60)[0] and (chunk := os.read(controller_fd, 4096)):
                shown += chunk
        try:
            process.wait(timeout=10)
        finally:
            process.kill()
    os.close(controller_fd)
    assert process.returncode == 0, shown
    return shown.decode()


def test_expanded_names_reach_a_terminal_escaped():
    Path("in.kb").write_text("p _:a\x1bc\n")
    assert run_in_terminal([*COMMAND, "expand", "in.kb"]).splitlines()[-1] == "p _:a\\u001bc"


def test_progress_on_a_terminal_redraws_one_line():
    script = """
import time
from ubercrunch import Progress
from ubercrunch.cli.terminal import display_progress
with display_progress("bits") as listener:
    time.sleep(0.6)
    listener(Progress("searching", 3, 50, 100))
"""
    shown = run_in_terminal([sys.executable, "-c", script])
    assert "] searching: 3 concepts, 50 bits, 50.0% saved" in shown and "\n" not in shown


def test_hash_seed_changes_no_byte():
    command = [*COMMAND, "crunch", "molecules.kb", "-o", "-"]
    first, second = (
        subprocess.run(
            command, capture_output=True, check=True, env={**os.environ, "PYTHONHASHSEED": seed}, timeout=120
        ).stdout
        for seed in "12"
    )
    assert first == second and b"@carbon6" in first


@pytest.mark.parametrize(
    "line",
    [
        "crunch - --seed -1",
        "crunch - --top -1",
        "show - --depth 0",
        "find - c --limit -1",
        "crunch - --workers 1",
    ],
)
def test_option_out_of_range_gives_one_line_and_status_1(run, line):
    message = run(line, "a b\n", status=1).stderr
    assert message.startswith("error: ") and message.count("\n") == 1
