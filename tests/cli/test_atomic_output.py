"""Whatever befalls a real process, its output is the old one or a whole new one, and nothing else is left."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

resource = pytest.importorskip("resource")

COMMAND = [sys.executable, "-m", "ubercrunch"]
FILE_COMMANDS = [
    "crunch molecules.kb --effort fast -o out/old.kb",
    "apply molecules.kb molecules.kb -o out/old.kb",
    "expand molecules.kb -o out/old.kb",
    "export molecules.kb --to html -o out/old.kb",
]
DIRECTORY_COMMANDS = ["expand many.kb --to facts -o out/new/", "export many.kb -o out/new/"]
PAUSE_AT_RENAME_SCRIPT = """
import select, sys
from ubercrunch.cli import main

def pause_at_rename(event, arguments):
    if event == "os.rename" and ".ubercrunch-" in str(arguments[0]):
        print("written", flush=True)
        # A signal that arrives just before a blocking read does not interrupt it, so Python would never
        # run the handler. The command itself has no such read while its handler is installed.
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            pass
        sys.stdin.readline()

sys.addaudithook(pause_at_rename)
main()
"""


@pytest.fixture(autouse=True)
def existing_output(corpora_directory):
    Path("many.kb").write_text("@c ?x {\np ?x\n}\n" + "".join(f"@c thing{n}\n" for n in range(9000)))
    Path("out").mkdir()
    Path("out/old.kb").write_text("old")


def read_output_directory():
    return {path.name: path.is_file() and path.read_text() for path in Path("out").iterdir()}


@contextmanager
def start_process(command, **options):
    """Yield a process with piped streams, and kill it on exit or after 60 seconds."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, **options) as process:
        timer = threading.Timer(60, process.kill)  # Reads from a pipe have no timeout parameter.
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            process.kill()


@contextmanager
def start_paused_process(line):
    """Yield a process that has written its temporary output, and renames it after a line on stdin."""
    with start_process([sys.executable, "-c", PAUSE_AT_RENAME_SCRIPT, *line.split()], text=True) as process:
        assert process.stdout.readline() == "written\n"
        yield process


@pytest.mark.parametrize("line", FILE_COMMANDS + DIRECTORY_COMMANDS)
def test_file_that_cannot_grow(line):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = subprocess.run(
        [*COMMAND, *line.split()], capture_output=True, text=True, preexec_fn=limit_file_size, timeout=120
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == f"error: cannot write {line.split()[-1]}: File too large"
    assert read_output_directory() == {"old.kb": "old"}


@pytest.mark.parametrize("line", ["expand many.kb -o out/old.kb", DIRECTORY_COMMANDS[0]])
def test_full_disk(line):
    small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16k disk out && eval "$0"']
    if (
        not shutil.which("unshare")
        or subprocess.run([*small_disk, "true"], capture_output=True, timeout=120).returncode
    ):
        pytest.skip("no file system can be mounted")
    script = f'echo old > out/old.kb; "$@" {line}; echo $?; ls -A out; cat out/old.kb'
    done = subprocess.run([*small_disk, script, *COMMAND], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["1", "old.kb", "old"]
    assert done.stderr == f"error: cannot write {line.split()[-1]}: No space left on device\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("line", ["expand families.kb", "show families.kb"])
def test_full_standard_output(line):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, *line.split()], stdout=full, stderr=subprocess.PIPE, text=True, timeout=120
        )
    assert done.returncode == 1
    assert done.stderr.endswith(": No space left on device\n") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("line", ["expand families.kb", "show families.kb"])
def test_no_standard_output(line):
    done = subprocess.run(
        [*COMMAND, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: os.close(1),
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (1, "error: cannot write to standard output: it is closed\n")


def test_pipe_that_closes_midway():
    Path("more.kb").write_text(Path("many.kb").read_text().replace("p ?x", "p ?x ?x ?x ?x ?x ?x ?x"))
    with start_process([*COMMAND, "expand", "more.kb"]) as process:
        assert process.stdout.readline() == b"#: ubercrunch 1\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("line", FILE_COMMANDS + DIRECTORY_COMMANDS)
def test_sigterm(line):
    with start_paused_process(line) as process:
        assert len(read_output_directory()) == 2
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert read_output_directory() == {"old.kb": "old"}


def test_last_concurrent_write_replaces_file_atomically(run):
    with (
        start_paused_process("expand many.kb -o out/old.kb") as first,
        start_paused_process("expand families.kb -o out/old.kb") as second,
    ):
        for process, source in [(second, "families.kb"), (first, "many.kb")]:
            process.communicate("\n")
            assert (process.returncode, read_output_directory()["old.kb"]) == (
                0,
                run(f"expand {source}").stdout,
            )
    assert list(read_output_directory()) == ["old.kb"]


def test_second_concurrent_write_to_directory_fails():
    with (
        start_paused_process(DIRECTORY_COMMANDS[0]) as first,
        start_paused_process(DIRECTORY_COMMANDS[1]) as second,
    ):
        first.communicate("\n")
        assert "cannot write out/new/" in second.communicate("\n")[1]
    assert (first.returncode, second.returncode) == (0, 1)
    assert sorted(read_output_directory()) == ["new", "old.kb"] and os.listdir("out/new") == ["p.facts"]


@pytest.mark.parametrize("command", ["crunch", "apply absent.kb", "expand", "export", "cluster"])
@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("nowhere/x.ucz", "does not exist"),
        ("x" * 300 + ".ucz", "too long"),
        ("out/old.kb/x.ucz", "does not exist"),
    ],
    ids=["no directory", "long name", "in a file"],
)
def test_invalid_output_is_rejected_before_reading(run, command, output, cause):
    assert cause in run(f"{command} absent.kb -o {output}", status=1).output


@pytest.mark.parametrize("command", ["expand", "export"])
def test_nonempty_output_directory_is_rejected_before_reading(run, command):
    assert "not empty" in run(f"{command} absent.kb -o out/", status=1).output
