"""The parts of an archive that are not entropy-coded: its frame, declared sizes and text encoding."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

from ubercrunch.errors import ARCHIVE_TEXT_LIMIT, EXPANSION_LIMIT
from ubercrunch.formats.archive.kernels.coder import MAX_COUNTER_BITS, MIN_COUNTER_BITS

MAGIC = b"\x89UCZ"
VERSION = 2
"""The newest format version. An archive has the oldest version that holds its sections."""

ANONYMOUS_PREFIX = b"\xfe"
"""Starts the name of an anonymous symbol, and never occurs in UTF-8."""

BASE_WORK, WORK_PER_BYTE = 1 << 22, 1 << 10
"""The work budget of an archive, which guards against decompression bombs. A cell or byte of text costs 1."""
STEP_WORK = 64
"""The cost of a number or name that is coded individually."""

_SYMBOL_WORK = 8
_NAME_SIZE = _CHECKSUM_SIZE = 4
_MAX_VARINT_SIZE = 8


class ArchiveError(Exception):
    """An archive that cannot be read."""


class CorruptArchiveError(ArchiveError):
    """Content that no writer produces."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"the archive is damaged: {detail}")


class ArchiveSizes(NamedTuple):
    """The `size` section, which a reader checks before it allocates anything."""

    is_typed: int
    """1 if the texts of named symbols come from `encode_value`."""
    relation_position: int
    listed_count: int
    symbol_count: int
    text_size: int
    """An upper bound on the bytes of all texts, terminators included."""
    row_count: int
    cell_count: int

    @property
    def work(self) -> int:
        return self.text_size + self.cell_count + _SYMBOL_WORK * self.symbol_count

    @property
    def counter_bits(self) -> int:
        return max(MIN_COUNTER_BITS, min((32 * self.work).bit_length(), MAX_COUNTER_BITS))

    def get_limit_error(self) -> str | None:
        """Return a description of the limit that these sizes exceed, if any."""
        if max(self.symbol_count, self.cell_count) > EXPANSION_LIMIT:
            return f"an archive holds at most {EXPANSION_LIMIT:,} symbols in its lines"
        if self.text_size > ARCHIVE_TEXT_LIMIT:
            return f"an archive holds at most {ARCHIVE_TEXT_LIMIT:,} bytes of text"
        return None


def pack_sections(sections: dict[str, bytes]) -> bytes:
    """Return the archive of `sections`, with its magic number, version, length and checksum."""
    body = b"".join(name.encode() + pack_varints([len(data)]) + data for name, data in sections.items())
    content = MAGIC + bytes([_get_required_version(sections)]) + pack_varints([len(body)]) + body
    return content + _compute_checksum(content)


def unpack_sections(archive: bytes) -> dict[str, bytes]:
    """Invert `pack_sections`. Raises `ArchiveError` unless `archive` is intact and has a known version."""
    if not archive or not MAGIC.startswith(archive[: len(MAGIC)]):
        raise ArchiveError("this is not an ubercrunch archive: it does not start with the magic number")
    try:
        if (version := archive[len(MAGIC)]) > VERSION:
            limit = f"this program reads up to version {VERSION}; upgrade ubercrunch"
            raise ArchiveError(f"this archive has format version {version}, and {limit}")
        if not version:
            raise CorruptArchiveError("its format version is 0")
        length, start = _read_varint(archive, len(MAGIC) + 1)
    except IndexError:
        raise ArchiveError(f"the archive is truncated after byte {len(archive)}") from None
    end = start + length
    if len(archive) < (expected_size := end + _CHECKSUM_SIZE):
        raise ArchiveError(f"the archive is truncated: it has {len(archive):,} of {expected_size:,} bytes")
    if archive[end:expected_size] != _compute_checksum(archive[:end]):
        raise CorruptArchiveError("its checksum does not match")
    if len(archive) > expected_size:
        raise CorruptArchiveError("other data follows its end")
    try:
        sections = _split_sections(archive[start:end])
    except IndexError:
        raise CorruptArchiveError("a section runs past the end") from None
    if version < (required := _get_required_version(sections)):
        raise CorruptArchiveError(
            f"its format version is {version}, and its sections need version {required}"
        )
    return sections


def pack_varints(numbers: Iterable[int]) -> bytes:
    """Return `numbers` in unsigned LEB128."""
    packed = bytearray()
    for number in numbers:
        while number >= 0x80:
            packed.append(number & 0x7F | 0x80)
            number >>= 7
        packed.append(number)
    return bytes(packed)


def unpack_sizes(section: bytes) -> ArchiveSizes:
    """Parse the `size` section."""
    numbers, offset = [], 0
    try:
        for _ in ArchiveSizes._fields:
            number, offset = _read_varint(section, offset)
            numbers.append(number)
    except IndexError:
        raise CorruptArchiveError("a size is missing") from None
    if offset < len(section):
        raise CorruptArchiveError("it declares too many sizes")
    return ArchiveSizes(*numbers)


def pack_text(text: str) -> bytes:
    """Return `text` in UTF-8. Lone surrogates are allowed."""
    return text.encode("utf-8", "surrogatepass")


def unpack_text(text: bytes) -> str:
    """Invert `pack_text`."""
    try:
        return text.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise CorruptArchiveError("a text is not UTF-8") from None


def _get_required_version(sections: dict[str, bytes]) -> int:
    return 2 if "rule" in sections else 1


def _read_varint(packed: bytes, start: int) -> tuple[int, int]:
    """Return the number at `start` and its end offset. Raises `IndexError` if `packed` is truncated."""
    number = 0
    for index in range(_MAX_VARINT_SIZE):
        number |= (packed[start + index] & 0x7F) << 7 * index
        if packed[start + index] < 0x80:
            return number, start + index + 1
    raise CorruptArchiveError("a number is too long")


def _split_sections(body: bytes) -> dict[str, bytes]:
    sections, offset = {}, 0
    while offset < len(body):
        name = body[offset : offset + _NAME_SIZE].decode("latin-1")
        length, start = _read_varint(body, offset + _NAME_SIZE)
        if (offset := start + length) > len(body):
            raise IndexError(offset)
        if name in sections:
            raise CorruptArchiveError(f"it has the section {name!a} twice")
        sections[name] = body[start:offset]
    return sections


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_SIZE, "little")
