import os
import random
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ubercrunch.cli import main
from ubercrunch.core.document import Call, Definition, Document, Rule, SymbolTable
from ubercrunch.core.expansion import expand
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, OutputError
from ubercrunch.formats.archive.container import (
    ArchiveSizes,
    pack_sections,
    pack_varints,
    unpack_sections,
    unpack_sizes,
)
from ubercrunch.formats.archive.reader import read_archive
from ubercrunch.formats.archive.writer import write_archive
from ubercrunch.formats.kb.writer import write_kb

KEPT = Path(__file__).parent / "kept" / "1"
ARCHIVE = (KEPT / "everything.ucz").read_bytes()
RULES_ARCHIVE = (KEPT.parent / "2" / "rules.ucz").read_bytes()
FUZZ_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))


def get_error_cause(archive):
    with pytest.raises(InputError) as raised:
        read_archive(archive, "data.ucz")
    assert raised.value.file == "data.ucz"
    return raised.value.cause


def replace_sizes(archive, **changes):
    sections = unpack_sections(archive)
    sizes = unpack_sizes(sections["size"])
    return pack_sections(sections | {"size": pack_varints(sizes._replace(**changes))})


def replace_version(archive, version):
    content = archive[:4] + bytes([version]) + archive[5:-4]
    return content + zlib.crc32(content).to_bytes(4, "little")


@pytest.mark.parametrize("archive", [ARCHIVE, RULES_ARCHIVE], ids=["version 1", "version 2"])
def test_every_truncation_is_reported(archive):
    for length in range(1, len(archive)):
        assert "is truncated" in get_error_cause(archive[:length])


@pytest.mark.parametrize("archive", [ARCHIVE, RULES_ARCHIVE], ids=["version 1", "version 2"])
def test_every_flipped_bit_is_detected(archive):
    for offset in range(len(archive)):
        for bit in range(8):
            cause = get_error_cause(
                archive[:offset] + bytes([archive[offset] ^ 1 << bit]) + archive[offset + 1 :]
            )
            assert offset < 7 or cause == "the archive is damaged: its checksum does not match"


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (b"", "not an ubercrunch archive"),
        (b"likes ann bob\n", "not an ubercrunch archive"),
        (ARCHIVE[:4] + b"\x03anything", "version 3, and this program reads up to version 2; upgrade"),
        (replace_version(RULES_ARCHIVE, 1), "its format version is 1, and its sections need version 2"),
        (pack_sections(unpack_sections(RULES_ARCHIVE) | {"rule": b""}), "the archive is damaged"),
        (ARCHIVE + ARCHIVE, "other data follows its end"),
        (pack_sections(unpack_sections(ARCHIVE) | {"tree": b""}), "unknown section 'tree'; upgrade"),
        (pack_sections({}), "a section is missing"),
        (pack_sections(unpack_sections(ARCHIVE) | {"size": b"\0"}), "a size is missing"),
        (
            pack_sections(unpack_sections(ARCHIVE) | {"syms": unpack_sections(ARCHIVE)["syms"] + b"\0"}),
            "not as long as",
        ),
        (replace_sizes(ARCHIVE, symbol_count=0), "contradict"),
        (replace_sizes(ARCHIVE, text_size=5), "more text than it declares"),
        (replace_sizes(ARCHIVE, text_size=1 << 40), "at most 2,000,000,000 bytes of text"),
        (replace_sizes(ARCHIVE, cell_count=1 << 40), "at most 100,000,000 symbols"),
        (replace_sizes(ARCHIVE, cell_count=50_000_000), "more work than its size allows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_archive_reports_cause(archive, cause):
    assert cause in get_error_cause(archive)


def test_exponential_expansion_is_rejected(make_document):
    doubling = [Definition(f"c{n + 1}", (), (), (), (Call(n, ()), Call(n, ()))) for n in range(40)]
    definitions = (Definition("c0", (), ("x",), ((0, ~0),)), *doubling)
    bomb = replace(
        make_document(["r"], [[0]]), definitions=definitions, calls={40: np.zeros((1, 0), np.int32)}
    )
    with pytest.raises(OutputError, match="would be refused: @c25 would expand past the limit"):
        write_archive(bomb)


def test_invalid_concept_name_is_rejected(make_document):
    document = make_document(["r"], [[0]], definitions=(Definition("two words", (), (), ((0,),)),))
    with pytest.raises(OutputError, match="'@two words' is not a name"):
        write_archive(document)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (Rule((0, ~0), (), (), ("x",)), "a rule needs a head and at least one body statement"),
        (Rule((0,), ((0, 0),)), "a rule needs at least one ?variable"),
        (Rule((0, ~1), ((0, ~0),), (), ("x", "y")), "the variable ?y is unbound"),
        (Rule((0, ~0), ((0, ~0),), ((~0, ~1),), ("x", "y")), "the variable ?y is unbound"),
        (Rule((0, ~0), ((0, ~0, ~1),), (), ("x", "x")), "?x is listed twice"),
        (Rule((0, ~0), ((0, ~0),), (), ("two words",)), "'?two words' is not a name"),
        (Rule((1, ~0), ((0, ~0),), (), ("x",)), "cannot have the anonymous symbol _:a"),
    ],
)
def test_invalid_rule_is_rejected(rule, cause):
    symbols = SymbolTable(["r", "a"], np.array([False, True]))
    document = Document(symbols, {}, metadata=Metadata(scope="lab"), rules=(rule,))
    with pytest.raises(OutputError, match="would be refused: rule 1 is invalid") as raised:
        write_archive(document)
    assert cause in str(raised.value)


def test_command_reports_truncation_and_writes_no_output(tmp_path):
    (tmp_path / "cut.ucz").write_bytes(ARCHIVE[:100])
    result = CliRunner().invoke(main, ["expand", str(tmp_path / "cut.ucz"), "-o", str(tmp_path / "out.kb")])
    assert result.exit_code == 1
    assert f"cut.ucz: the archive is truncated: it has 100 of {len(ARCHIVE):,} bytes" in result.stderr
    assert not (tmp_path / "out.kb").exists()


def mutate_archive(archive, rng):
    """Corrupt a section and recompute the checksum, so that the corruption reaches the decoder."""
    sections = unpack_sections(archive)
    name = rng.choice(list(sections))
    if name == "size":
        return replace_sizes(
            archive, **{rng.choice(ArchiveSizes._fields): rng.randrange(rng.choice([2, 50, 5000]))}
        )
    part = bytearray(sections[name])
    offset = rng.choice([rng.randrange(len(part)), max(0, len(part) - rng.randint(1, 6))])
    match rng.randrange(4):
        case 0:
            part[offset] ^= 1 << rng.randrange(8)
        case 1:
            part[offset:] = rng.randbytes(len(part) - offset)
        case 2:
            part[offset:] = bytes([rng.choice([0, 255])]) * rng.randrange(200)
        case 3:
            del part[offset : offset + rng.randint(1, 9)]
    return pack_sections(sections | {name: bytes(part)})


@pytest.mark.parametrize("names", [["1/everything", "1/molecules", "1/scoped"], ["2/rules"]], ids=["1", "2"])
def test_mutated_archive_is_rejected_or_valid(names):
    """docs/architecture.md says how to run this for longer, with every index of the kernels checked."""
    rng = random.Random(0)
    archives = [(KEPT.parent / f"{name}.ucz").read_bytes() for name in names]
    causes = set()
    for _ in range(FUZZ_ROUNDS):
        archive = mutate_archive(rng.choice(archives), rng)
        try:
            document = read_archive(archive, "forged").document
        except InputError as error:
            causes.add(error.cause)
        else:
            with suppress(OutputError):
                "".join(write_kb(expand(document)))
    assert len(causes) >= 6
