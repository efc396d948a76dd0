"""What all readers and writers share: options, results, decoding, compression and reserved file names.

This module imports no NumPy, so that the command line can list formats quickly.
"""

import codecs
import io
import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zlib

from ubercrunch.errors import (
    COMPRESSION_RATIO_LIMIT,
    DECOMPRESSED_SIZE_LIMIT,
    SINGLE_LINE_FILE_LIMIT,
    VERSION_HEADER_PREFIX,
    InputError,
    OptionError,
    log_warning,
)
lazy from ubercrunch.core.document import Document

ONTOLOGY_FILE_NAME = "ontology.kb"
"""The file that holds the definitions of a result in parts."""
CHECKPOINT_SUFFIX = ".checkpoint"
CHECKPOINT_STATE_FILE = "ubercrunch-checkpoint.json"
BLOCK_DIRECTORY_PATTERN = "lines-" + "[0-9a-f]" * 16
"""Matches the directories in which a checkpoint keeps one file for each block."""

_PART_COUNT_HEADER = re.compile(rb"#: parts [0-9]+\s*")
_PART_FILE_NAME = re.compile(r"part-[0-9]{5,}\.kb")
# UTF-16 and UTF-32 without a BOM are often valid UTF-8, with a NUL beside each ASCII character.
_NUL_PADDING = re.compile(r"(?s).?\0|[^\r\n]*+(?:(?<=\0)|[\r\n]\0)")
_CHUNK_SIZE = 1 << 22
_TYPICAL_COMPRESSION_RATIO = 30


class StoredOptions(NamedTuple):
    """Which values of a `ReadOptions` came from an ontology and not from the user. Those need not match."""

    ignore: Collection[str | int] = ()
    anonymous: Collection[str] = ()
    ignored_arguments: Mapping[str, Collection[int]] = frozendict()
    """For each stored `relation:argument`, the lengths of the statements that already lack it."""
    has_id: bool = False
    has_relation: bool = False


class ReadOptions(NamedTuple):
    """How to read the inputs. A reader gets only the fields that its `Format.options` lists."""

    format: str | None = None
    """The name of a format, which overrides the extensions."""
    separate: bool = False
    """Whether each file is a separate example."""
    anonymous: tuple[str, ...] = ()
    """Patterns of the symbols that are arbitrary ids."""
    ignore: tuple[str, ...] = ()
    """The columns, relations and `relation:argument`s to drop."""
    id: str | None = None
    """The column that names the rows."""
    facts_only: bool = False
    """Whether to skip what is not data, such as rules and directives."""
    header: bool | None = None
    """Whether a table's first row names its columns. None means that it does, unless it looks like data."""
    delimiter: str | None = None
    """The cell separator. None means that it is detected."""
    base: str | None = None
    """The base of RDF's relative IRIs, in files that declare none."""
    relation: Literal["first", "second"] | None = None
    """The position of relations, in inputs that declare none."""
    encoding: str | None = None
    """The text encoding of the inputs. None means UTF-8."""
    skip_invalid: bool = False
    """Whether to skip and log invalid lines or molecules instead of raising `InputError`."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator of numeric columns. None means that each column's cells decide."""
    stored: StoredOptions = StoredOptions()

    @property
    def explicit_anonymous(self) -> list[str]:
        """The patterns of `anonymous` that the user gave."""
        return [pattern for pattern in self.anonymous if pattern not in self.stored.anonymous]

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as keywords of `ubercrunch.read`."""
        values = self._replace(stored=StoredOptions())._asdict()
        return {key: value for key, value in values.items() if value != self._field_defaults[key]}


class ReadResult(NamedTuple):
    """A document, and the number of duplicate lines that reading dropped."""

    document: "Document"  # noqa: UP037 (NamedTuple evaluates annotations, which would import NumPy)
    duplicate_count: int


def parse_read_options(**keywords: Any) -> ReadOptions:
    """Validate the keywords of `ubercrunch.read`. A single name stands for a list of one."""
    if unknown_keys := keywords.keys() - ({*ReadOptions._fields} - {"stored"}):
        raise TypeError(f"got an unexpected keyword argument {min(unknown_keys)!r}")
    choices_by_key = {"relation": ("first", "second"), "header": (True, False), "decimal": (".", ",")}
    for key, choices in choices_by_key.items():
        if keywords.get(key) not in (None, *choices):
            raise OptionError(f"{key} must be one of {', '.join(map(str, choices))}, got {keywords[key]!r}")
    if (encoding := keywords.get("encoding")) is not None:
        try:
            "a".encode(encoding).decode(encoding, "replace")
        except LookupError, TypeError, ValueError:
            cause = f"--encoding must name a text encoding, such as cp1252 or utf-16, got {encoding!r}"
            raise OptionError(cause) from None
    for key in "anonymous", "ignore":
        names = () if keywords.get(key) is None else keywords[key]
        keywords[key] = (names,) if isinstance(names, str | int) else tuple(names)
    return ReadOptions(**keywords)


def report_invalid(error: InputError, skip_invalid: bool) -> None:
    """Raise `error`, which describes one invalid line or record, or only log it if `skip_invalid`."""
    if not skip_invalid:
        raise error
    log_warning(f"skipped {error}")


def decode_text(content: bytes, source_name: str, encoding: str | None = None) -> str:
    """Decode `content` with `encoding`, by default UTF-8, and drop a BOM.

    Raises `InputError`, with the position of the first invalid byte.
    """
    codec = encoding or "UTF-8"
    try:
        text = content.decode(codec).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        prefix = error.object[: error.start].decode(codec, "ignore").removeprefix("\ufeff")
        lines = re.split(r"\r\n?|\n", prefix)
        cause = (
            f"the text is not {codec} (byte 0x{error.object[error.start]:02X}); "
            "give its encoding with --encoding, such as cp1252 or utf-16"
        )
        raise InputError(cause, source_name, len(lines), len(lines[-1]) + 1) from None
    is_explicit_utf8 = encoding and codecs.lookup(encoding).name.startswith("utf-8")
    if not is_explicit_utf8 and "\0" in text and _NUL_PADDING.match(text):
        cause = (
            f"the text has NUL characters when decoded as {codec}; give its encoding with --encoding, "
            "such as utf-16-le or utf-16-be, or utf-8 if they are data"
        )
        raise InputError(cause, source_name, 1)
    return text


def find_long_lines[Text: (bytes, str)](text: Text, length: int, line_end: Text) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of each line longer than `length`, without visiting every short one."""
    start = 0
    while start + length < len(text):
        end = text.rfind(line_end, start, start + length + 1)
        if end < 0:
            end = text.find(line_end, start + length)
            end = len(text) if end < 0 else end
            yield start, end
        start = end + 1


class _Compression(NamedTuple):
    open_stream: Callable[[IO[bytes]], Any]
    create_compressor: Callable[[], Any]


_COMPRESSIONS = {
    # Unlike `gzip`, zlib records no time, so equal data gives equal files.
    ".gz": _Compression(lambda file: gzip.open(file), lambda: zlib.compressobj(9, wbits=31)),  # noqa: SIM115
    ".bz2": _Compression(lambda file: bz2.BZ2File(file), lambda: bz2.BZ2Compressor()),
    ".xz": _Compression(lambda file: lzma.LZMAFile(file), lambda: lzma.LZMACompressor()),  # noqa: SIM115
}


def strip_compression_suffix(name: str) -> str:
    """Return the file name `name` without .gz, .bz2 or .xz."""
    return os.path.splitext(name)[0] if _get_compression(name) else name


def read_decompressed(name: str, stream: IO[bytes], line_limit: int) -> bytes:
    """Read `stream`, decompressed as the suffix of `name` says.

    Raises `InputError` if it is corrupt, too large, or has a line of more than `line_limit` bytes.
    """
    if not (compression := _get_compression(name)):
        return _join_chunks(_read_chunks(stream, _CHUNK_SIZE, line_limit, name))
    content = stream.read()

    def decompress() -> Iterator[bytes]:
        return _read_chunks(compression.open_stream(io.BytesIO(content)), _CHUNK_SIZE, line_limit, name)

    try:
        chunks = decompress()
        prefix = _join_chunks(islice(chunks, 1 + _TYPICAL_COMPRESSION_RATIO * len(content) // _CHUNK_SIZE))
        # The rest is first only measured, so that rejecting a decompression bomb takes no memory.
        for size in accumulate(map(len, chunks), initial=len(prefix)):
            _check_decompressed_size(size, len(content), name)
        return prefix if size == len(prefix) else _join_chunks(decompress())
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot be decompressed: {error}", name) from None


def iter_file_chunks(name: str, line_limit: int, chunk_size: int) -> Iterator[bytes]:
    """Yield what `read_decompressed` returns for the file `name`, in chunks of `chunk_size` bytes."""
    try:
        file_size, compression = os.path.getsize(name), _get_compression(name)
        with open(name, "rb") as file:
            stream = compression.open_stream(file) if compression else file
            for chunk in _read_chunks(stream, chunk_size, line_limit, name):
                _check_decompressed_size(stream.tell(), file_size, name)
                yield chunk
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", name) from None


def compress_chunks(name: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `chunks`, compressed as the suffix of `name` says."""
    if not (compression := _get_compression(name)):
        yield from chunks
        return
    compressor = compression.create_compressor()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _get_compression(name: str) -> _Compression | None:
    return _COMPRESSIONS.get(os.path.splitext(name)[1].lower())


def _check_decompressed_size(size: int, compressed_size: int, name: str) -> None:
    if size > (limit := max(DECOMPRESSED_SIZE_LIMIT, COMPRESSION_RATIO_LIMIT * compressed_size)):
        raise InputError(f"it decompresses to more than {limit:,} bytes, which is the limit", name)


def _read_chunks(stream: IO[bytes], chunk_size: int, line_limit: int, name: str) -> Iterator[bytes]:
    """Yield chunks of `stream`, and raise `InputError` as soon as a line exceeds `line_limit` bytes.

    Only lines that span chunks are measured, so `chunk_size` must be below `line_limit`.
    """
    line_number, line_length = 1, 0
    for index, chunk in enumerate(iter(partial(stream.read, chunk_size), b"")):
        if index == 0 and chunk.startswith(VERSION_HEADER_PREFIX.encode()):
            line_limit = SINGLE_LINE_FILE_LIMIT
        line_ends = [offset for offset in (chunk.find(b"\n"), chunk.find(b"\r")) if offset >= 0]
        line_length += min(line_ends, default=len(chunk))
        if line_length > line_limit:
            cause = f"this line is longer than {line_limit:,} bytes, which is the limit"
            raise InputError(cause, name, line_number)
        if line_ends:
            line_number += chunk.count(b"\n") or chunk.count(b"\r")
            line_length = len(chunk) - 1 - max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        yield chunk


def _join_chunks(chunks: Iterable[bytes]) -> bytes:
    """Return `b"".join(chunks)`, using half the memory."""
    buffer = io.BytesIO()
    buffer.writelines(chunks)
    return buffer.getvalue()


def format_part_name(index: int) -> str:
    """Return the file name of the part `index` of a result in parts."""
    return f"part-{index:05}.kb"


def is_parts_file(name: str) -> bool:
    """Return whether a result in parts can contain a file called `name`."""
    return name == ONTOLOGY_FILE_NAME or bool(_PART_FILE_NAME.fullmatch(name))


def is_parts_directory(directory: str | os.PathLike[str]) -> bool:
    """Return whether `directory` holds a result in parts."""
    try:
        with open(os.path.join(directory, ONTOLOGY_FILE_NAME), "rb") as file:
            headers = iter(lambda: line if b"#:" in (line := file.readline())[:5] else b"", b"")
            return any(map(_PART_COUNT_HEADER.fullmatch, headers))
    except OSError:
        return False


def create_block_directory_name() -> str:
    """Return a random name that matches `BLOCK_DIRECTORY_PATTERN`."""
    return f"lines-{secrets.token_hex(8)}"


def is_checkpoint(path: str) -> bool:
    """Return whether `path` is a directory that holds a checkpoint."""
    return os.path.isfile(os.path.join(path, CHECKPOINT_STATE_FILE))


def remove_checkpoint(path: str) -> None:
    """Remove the checkpoint in the directory `path`, and the directory if that leaves it empty."""
    with suppress(OSError):
        Path(path, CHECKPOINT_STATE_FILE).unlink(missing_ok=True)
        for directory in Path(path).glob(BLOCK_DIRECTORY_PATTERN):
            shutil.rmtree(directory)
        os.rmdir(path)
