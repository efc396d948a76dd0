import gzip
import io
import ntpath
import re
from types import SimpleNamespace

import pytest

import ubercrunch as uc
from ubercrunch.errors import InputError, OutputError
from ubercrunch.formats import input
from ubercrunch.formats.files import check_output, read_documents, write_document
from ubercrunch.formats.registry import FORMATS


@pytest.fixture
def merge_texts(tmp_path):
    def merge_and_write(*texts):
        paths = [tmp_path / f"{number}.kb" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        document, repeats = read_documents(paths)
        write_document(document, tmp_path / "out.kb")
        return (tmp_path / "out.kb").read_text(encoding="utf-8").splitlines()[1:], repeats

    return merge_and_write


def test_named_symbols_are_shared_and_anonymous_ones_private(merge_texts):
    assert merge_texts("p a\np _:x\np _:x.2", "p a\np _:x") == (["p a", "p _:x", "p _:x.2", "p _:x.3"], 1)


def test_one_scope_shares_anonymous_symbols(merge_texts):
    texts = ['#: scope "s"\np _:x', '#: scope "s"\nq _:x', '#: scope "t"\nr _:x']
    assert merge_texts(*texts)[0] == ["p _:x", "q _:x", "r _:x.2"]


def test_locals_are_private_even_in_one_scope(merge_texts):
    text = '#: scope "s"\n@c {\np _:x\n}\n@c'
    assert merge_texts(text, text)[0] == ['#: scope "s"', "p _:n1", "p _:n1.2"]


def test_concepts_and_exceptions_belong_to_their_file(merge_texts):
    assert merge_texts("@c {\np\n}\n@c\n! q", "@c {\nq\n}\n@c")[0] == ["p", "q"]


def test_typed_values_merge_by_value(merge_texts):
    assert merge_texts('#: codec "python"\n1\n1.0\n"\'1\'"', "1") == (
        ['#: codec "python"', "1.0", "1", "\"'1'\""],
        1,
    )


def test_a_bom_is_not_part_of_the_text(merge_texts):
    assert merge_texts("\ufeffp é")[0] == ["p é"]


def test_a_dash_is_standard_input_and_output(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"q\np")))
    write_document(read_documents(["-"]).document, "-")
    assert capsys.readouterr().out == "#: ubercrunch 1\np\nq\n"


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_other_encodings_are_rejected_with_their_position(tmp_path, bom):
    (tmp_path / "a.kb").write_bytes(bom + "a\r\né caf".encode() + b"\xe9\n")
    with pytest.raises(InputError, match=r"a\.kb:2:6: the text is not UTF-8 \(byte 0xE9\)"):
        read_documents([tmp_path / "a.kb"])


def test_missing_files_and_unknown_extensions_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"none\.kb: cannot be read"):
        read_documents([tmp_path / "none.kb"])
    (tmp_path / "a.xyz").touch()
    with pytest.raises(InputError, match=r"extension \.xyz; give --from with: kb"):
        read_documents([tmp_path / "a.xyz"])
    with pytest.raises(OutputError, match=r"extension \.xyz"):
        check_output(tmp_path / "a.xyz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.kb", "drinks zoé café\r\nprice café €2\r\n"),
        ("a.csv", "name,drink\r\nzoé,café\r\nal,thé\r\n"),
        ("a.json", '[{"vertex": {"id": "1", "attributes": {"label": "café"}}}]'),
        ("no_extension", "t # 0\nv 0 café\nv 1 thé\ne 0 1 x\n"),
        ("facts/drinks.facts", "zoé\tcafé\n"),
        (
            "a.graphml",
            '<?xml version="1.0" encoding="UTF-8"?><graphml><key id="k" for="node" attr.name="drink"/>'
            '<graph edgedefault="directed"><node id="n"><data key="k">café</data></node></graph></graphml>',
        ),
    ],
)
def test_encoding_gives_the_statements_of_the_utf8_file(tmp_path, name, text, encoding):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    source = tmp_path / name.split("/")[0]
    path.write_bytes(text.encode())
    expected = uc.read(source)
    path.write_bytes(text.encode(encoding))
    actual = uc.read(source, encoding=encoding)
    assert set(actual) == set(expected)
    assert "café" in str(list(actual))


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16", "utf-16-le", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("text", ["p кот\nq b\n", "кот пёс\n", "p кот"])
def test_undecodable_text_names_the_encoding_option(tmp_path, text, encoding):
    (tmp_path / "a.kb").write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match=r"a\.kb:1.*--encoding"):
        uc.read(tmp_path / "a.kb")


def test_nul_is_data_in_explicit_utf8(tmp_path):
    (tmp_path / "a.kb").write_bytes(b"p\0 a\n")
    assert set(uc.read(tmp_path / "a.kb", encoding="utf8")) == {("p\0", "a")}


def test_encoding_does_not_apply_to_archives(tmp_path):
    uc.read([("p", "é")]).save(tmp_path / "a.ucz")
    assert set(uc.read(tmp_path / "a.ucz", encoding="utf-16")) == {("p", "é")}


@pytest.mark.parametrize("encoding", ["ansi-1252", "", "base64", "idna", 1252])
def test_unknown_encoding_is_an_option_error(tmp_path, encoding):
    with pytest.raises(uc.OptionError, match="--encoding must name a text encoding"):
        uc.read(tmp_path, encoding=encoding)


def test_skip_invalid_logs_each_skipped_line(tmp_path, caplog):
    lines = [
        "p a",
        "likes(a, b).",
        "@c z",
        "@c ?x {",
        "q ?x",
        "}",
        "@c b",
        "@c b c",
        'r "open',
        "s ?x",
        "t {",
    ]
    (path := tmp_path / "a.kb").write_text("\n".join([*lines, "u a"]))
    with pytest.raises(InputError, match=r"a\.kb:2:6"):
        uc.read(path)
    kb = uc.read(path, skip_invalid=True)
    assert (set(kb), kb.repeats) == ({("p", "a"), ("q", "b"), ("u", "a")}, 0)
    assert sorted(map(int, re.findall(r"a\.kb:(\d+)", caplog.text))) == [2, 3, 8, 9, 10, 11]


@pytest.mark.parametrize("text", ["@c ?x {\np(?x)\nq ?x\n}\n@c a", "@c ?x\np ?x\nq b\n}\n@c a"])
def test_skip_invalid_rejects_an_invalid_definition(tmp_path, text):
    (tmp_path / "a.kb").write_text(text)
    with pytest.raises(InputError):
        uc.read(tmp_path / "a.kb", skip_invalid=True)


def test_skip_invalid_requires_an_input_that_takes_it(tmp_path):
    (tmp_path / "a.json").write_text("[]")
    with pytest.raises(uc.OptionError, match=r"--skip-invalid is for kb.*but the input is json"):
        uc.read(tmp_path / "a.json", skip_invalid=True)


@pytest.mark.parametrize(
    ("format", "data_files", "other_files"),
    [
        (None, ["fishing_licence.kb", "LICENSE.kb", "license/a.kb", "readme.kb.gz"], [".git/x", "LICENSE"]),
        (None, ["a.kb"], [".hidden.kb", "MIT-LICENSE.txt", "notes.md", "set_readme.txt"]),
        ("rows", ["a.txt", "fishing_licence.txt"], ["README.txt", "b.dat"]),
    ],
)
def test_directory_reads_data_files_and_logs_the_others(tmp_path, caplog, format, data_files, other_files):
    for index, name in enumerate(data_files + other_files):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        content = f"p {index}\n".encode()
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert set(uc.read(tmp_path, format=format)) == {("p", str(i)) for i in range(len(data_files))}
    (message,) = caplog.messages
    assert f": {', '.join(name.split('/')[0] for name in other_files)};" in message


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([r"C:\in\a.kb", r"c:\in\sub\b.kb"], ["a.kb", "sub/b.kb"]),
        ([r"C:\in\a.kb", r"D:\in\a.kb", r"\\host\share\x\a.kb"], ["C/a.kb", "D/a.kb", "HOST_SHARE/a.kb"]),
    ],
)
def test_addresses_of_windows_paths(monkeypatch, names, expected):
    monkeypatch.setattr(input, "os", SimpleNamespace(path=ntpath))
    inputs = input.assign_addresses([input.InputSource(name, FORMATS["kb"]) for name in names])
    assert [source.address for source in inputs] == expected
