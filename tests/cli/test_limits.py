"""Input past a limit is refused with the limit, and input at it is read."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

import ubercrunch as uc
from ubercrunch.errors import ARITY_LIMIT
from ubercrunch.formats import base, input
from ubercrunch.formats.base import find_long_lines
from ubercrunch.formats.registry import FORMATS

RDF = '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="http://e.org/">'
TRIPLE = "<http://e.org/a> <http://e.org/p> "


def test_long_lines():
    assert list(find_long_lines("abc\nabcd\n\nab\nabcde", 3, "\n")) == [(4, 8), (13, 18)]


@pytest.mark.parametrize("format", [name for name, entry in FORMATS.items() if entry.get_reader])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_every_reader_rejects_a_long_line(format, end, monkeypatch):
    monkeypatch.setattr(base, "_CHUNK_SIZE", 16)
    monkeypatch.setattr(
        input, "SINGLE_LINE_FILE_LIMIT" if FORMATS[format].may_be_one_line else "LINE_LIMIT", 40
    )
    Path("in.gz").write_bytes(gzip.compress(end.join([b"a" * 40, b"", b"a" * 41, b""])))
    with pytest.raises(uc.InputError, match=r"in\.gz:3: this line is longer than 40 bytes"):
        uc.read("in.gz", format=format)


@pytest.mark.parametrize(
    ("format", "line", "separator", "location"),
    [
        ("kb", "{}", " ", "in:2"),
        ("kb", "! {} # note", " ", "in:2"),
        ("rows", "{}", "\t", "in:2"),
        ("rows", "{}", ",", "in:2"),
        ("sexp", "({})", " ", "in"),
    ],
)
def test_arity(format, line, separator, location):
    def read(arity):
        Path("in").write_text("\n" + line.format(separator.join(["a"] * arity)))
        return uc.read("in", format=format)

    assert list(map(len, read(ARITY_LIMIT))) == ([] if "!" in line else [ARITY_LIMIT])
    with pytest.raises(uc.InputError, match=f"^{location}: a statement has more than 100,000 symbols"):
        read(ARITY_LIMIT + 1)


@pytest.mark.parametrize("name", ["out.kb", "out.kb.gz", "out.json", "out.ucz"])
def test_saved_file_opens_past_the_limits_on_arity_and_lines(name, monkeypatch):
    monkeypatch.setattr(base, "_CHUNK_SIZE", 100)
    monkeypatch.setattr(input, "LINE_LIMIT", 100)
    for module in "kb.reader", "input", "files":
        monkeypatch.setattr(f"ubercrunch.formats.{module}.ARITY_LIMIT", 10)
    wide = tuple(f"s{n}" for n in range(200))
    Path("in.kb").write_text("#: ubercrunch 1\n" + " ".join(wide))
    uc.load("in.kb").save(name)
    assert list(uc.load(name).expand()) == [wide]


def test_arity_in_python():
    with pytest.raises(uc.InputError, match="more than 100,000 symbols"):
        uc.read([("a",) * (ARITY_LIMIT + 1)])


@pytest.mark.parametrize(
    ("name", "text", "allowed", "limit"),
    [
        ("in.pl", lambda n: "f(" * n + "a" + ")" * n + ".", 100, "100"),
        ("in.sexp", lambda n: "(f " * n + "a" + ")" * n, 100, "100"),
        ("in.json", lambda n: "[" * n + "]" * n, 200, "200"),
        ("in.nt", lambda n: f"{TRIPLE}<<( " * n + TRIPLE + '")>>"' + " )>>" * n + " .", 200, "200"),
        ("in.ttl", lambda n: f"{TRIPLE}<<( # )>>\n" * n + TRIPLE + '"<<("' + " )>>" * n + " .", 200, "200"),
        ("in.rdf", lambda n: RDF + "<e:A><e:p>" * n + "</e:p></e:A>" * n + "</r:RDF>", 2000, "5,000"),
    ],
)
def test_nesting(name, text, allowed, limit):
    Path(name).write_text(text(allowed))
    assert len(uc.read(name))
    Path(name).write_text(text(50_000))
    with pytest.raises(uc.InputError, match=f"nested more than {limit} deep"):
        uc.read(name)


def test_highly_compressed_file_is_read_completely(monkeypatch):
    monkeypatch.setattr(base, "_CHUNK_SIZE", 100)
    Path("in.kb.gz").write_bytes(gzip.compress(b"p a\n" * 50_000 + b"p b"))
    assert set(uc.read("in.kb.gz")) == {("p", "a"), ("p", "b")}


def test_large_compressed_file_may_exceed_fixed_limit(monkeypatch):
    monkeypatch.setattr(base, "DECOMPRESSED_SIZE_LIMIT", 100)
    Path("in.kb.gz").write_bytes(gzip.compress("".join(f"p {n}\n" for n in range(1000)).encode()))
    assert len(uc.read("in.kb.gz")) == 1000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_running_out_of_memory_gets_a_message():
    tiers = "".join(f"@c{n + 1} ?x {{\n@c{n} _:a\n@c{n} _:b\np ?x _:a _:b\n}}\n" for n in range(23))
    Path("in.kb").write_text(f"@c0 ?x {{\nq ?x\n}}\n{tiers}@c23 a\n")
    capped = ["sh", "-c", 'ulimit -v 400000; exec "$@"', "sh", sys.executable, "-m", "ubercrunch"]
    done = subprocess.run([*capped, "show", "in.kb"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert done.stderr.startswith("error: out of memory") and done.stderr.count("\n") == 1
