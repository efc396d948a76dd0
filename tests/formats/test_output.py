import os
import stat
import subprocess
import sys

import pytest

from ubercrunch.errors import OutputError
from ubercrunch.formats.output import check_writable, create_directory_atomically, write_atomically


@pytest.fixture
def old_file(tmp_path):
    path = tmp_path / "old.kb"
    path.write_bytes(b"old")
    return path


def test_a_failure_leaves_the_old_file_and_nothing_else(old_file):
    def iter_chunks():
        yield b"half"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_atomically(old_file, iter_chunks())
    assert old_file.read_bytes() == b"old"
    assert list(old_file.parent.iterdir()) == [old_file]


def test_new_files_get_the_usual_permissions_and_old_ones_keep_theirs(old_file):
    new = old_file.with_name("new.kb")
    write_atomically(new, [b"x"])
    assert new.stat().st_mode == old_file.stat().st_mode
    old_file.chmod(0o640)
    write_atomically(old_file, [b"x"])
    assert stat.S_IMODE(old_file.stat().st_mode) == 0o640


def test_a_symbolic_link_is_written_through(old_file):
    link = old_file.with_name("link.kb")
    link.symlink_to(old_file)
    write_atomically(link, [b"n", b"ew"])
    assert link.is_symlink()
    assert old_file.read_bytes() == b"new"


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_an_input_is_never_replaced(old_file, make_link):
    link = old_file.with_name("link.kb")
    make_link(old_file, link)
    for output, source in [(old_file, old_file), (link, old_file), (old_file, link)]:
        with pytest.raises(OutputError, match="also an input"):
            write_atomically(output, [b"new"], inputs=[source])
    assert old_file.read_bytes() == b"old"


def test_a_pipe_is_written_into_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, [b"new"])
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_unwritable_paths_are_rejected_early(tmp_path):
    with pytest.raises(OutputError, match="names a directory"):
        check_writable(tmp_path)
    with pytest.raises(OutputError, match="does not exist"):
        check_writable(tmp_path / "missing" / "out.kb")


def test_only_abandoned_temporary_directories_are_removed(tmp_path):
    killed = (
        "import os, sys\nfrom ubercrunch.formats.output import create_directory_atomically\n"
        "with create_directory_atomically(sys.argv[1]) as directory:\n"
        " (directory / 'scratch').touch(); os.kill(os.getpid(), 9)"
    )
    with create_directory_atomically(str(tmp_path / "live")) as live:
        (live / "part").touch()
        subprocess.run([sys.executable, "-c", killed, tmp_path / "killed"], check=False, timeout=60)
        assert len(os.listdir(tmp_path)) == 2
        with create_directory_atomically(str(tmp_path / "later")):
            pass
    assert sorted(os.listdir(tmp_path)) == ["later", "live"] and os.listdir(tmp_path / "live") == ["part"]
