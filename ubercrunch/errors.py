"""What ubercrunch tells a user about bad input: errors, warnings, and the limits of docs/limits.md."""

from collections.abc import Collection
lazy import logging


class UbercrunchError(Exception):
    """The base class of every error that ubercrunch raises on purpose. Its message is fit to show a user."""


class InputError(UbercrunchError):
    """Input that cannot be read.

    Attributes
    ----------
    cause : str
        The message without its location.
    file : str or None
        The input, if known.
    line, column : int or None
        The position, counted from 1, if known.

    Examples
    --------
    >>> str(InputError("unexpected token", "data.kb", 3, 7))
    'data.kb:3:7: unexpected token'
    """

    def __init__(
        self, cause: str, file: str | None = None, line: int | None = None, column: int | None = None
    ) -> None:
        super().__init__(cause, file, line, column)
        self.cause = cause
        self.file = file
        self.line = line
        self.column = column

    def __str__(self) -> str:
        location = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        return f"{location}: {self.cause}" if location else self.cause


class OutputError(UbercrunchError):
    """A result that cannot be written as asked. No file was changed."""


class OptionError(UbercrunchError, ValueError):
    """An option outside its range, or options that do not go together."""


class InputOptionError(InputError, OptionError):
    """A read option that is invalid for any data."""


class OutputOptionError(OutputError, OptionError):
    """A write option that is invalid for any data."""


class ClusterError(UbercrunchError):
    """A Dask cluster that cannot be reached, or cannot do the work."""


class LossError(UbercrunchError):
    """A result that does not expand to its input: a bug, detected before anything is written."""

    def __str__(self) -> str:
        return "the result does not expand to the input, so it was dropped; please report this bug"


LINE_LIMIT = 1 << 26
"""Bytes in a line, in the formats where a line is a statement or a record."""

SINGLE_LINE_FILE_LIMIT = 1 << 30
"""Bytes in a line, in the formats where a whole file may be one line, as JSON and XML often are."""

VERSION_HEADER_PREFIX = "#: ubercrunch "
"""How a statement file that we wrote starts. Its lines may be as long as `UNBROKEN_LIMIT` allows."""

ARITY_LIMIT = 100_000
"""Symbols in a statement or a call, its first one included. Saved files are exempt, so that all open."""

NESTING_LIMIT = 200
"""Levels of JSON, GraphML and RDF's triple terms."""

RDF_XML_NESTING_LIMIT = 5_000
"""Levels of RDF/XML, where each item of a list may add two."""

TERM_NESTING_LIMIT = 100
"""Levels of Prolog terms and S-expressions."""

VALUE_NESTING_LIMIT = 50
"""Levels of tuples and frozensets in a saved symbol."""

ATTRIBUTE_NESTING_LIMIT = 20
"""Levels of lists and dictionaries in a graph's attribute."""

COMPONENT_LIMIT = 2048
"""Components of one composite, not counting those inside them."""

PREDICATE_LIMIT = 10_000
"""Candidate predicates, each of which has a learner."""

COLUMN_LIMIT = 2000
"""Numeric columns that are discretized together."""

CHANNEL_LIMIT = 256
"""Channels of a time series."""

ENTITY_LIMIT = 10_000
"""Characters that an XML entity stands for."""

EXPANSION_LIMIT = 100_000_000
"""Tokens that a document's calls produce, counting the lines of every tier."""

EXPANSION_RATIO_LIMIT, MAX_EXPANSION_LIMIT = 30, 1_000_000_000
"""Many calls may also produce this many times their own tokens, as deep ontologies of large data do."""

CLOSURE_LIMIT = 15_000_000
"""Tokens that a document's rules derive, unless `EXPANSION_RATIO_LIMIT` times its other tokens is more."""

JOIN_STEP_LIMIT = 200_000_000
"""Statements that the joins of a closure try, in addition to 100 for each token that is not derived."""

DECOMPRESSED_SIZE_LIMIT = 1 << 30
"""Bytes that any compressed file may hold."""

COMPRESSION_RATIO_LIMIT = 100
"""A compressed file may also hold this many times its own size, where that is more."""

ARCHIVE_TEXT_LIMIT = 2_000_000_000
"""Bytes of text in an archive."""

ARITY_LIMIT_MESSAGE = f"a statement has more than {ARITY_LIMIT:,} symbols, which is the limit"


def log_warning(message: str) -> None:
    """Log `message` to the `ubercrunch` logger, with control characters escaped.

    Without a handler, `logging` writes it to standard error.
    """
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in message)
    logging.getLogger("ubercrunch").warning("note: %s", escaped)


def log_dropped_hierarchies(names: Collection[str]) -> None:
    """Log the number of dropped hierarchies. Their `names` can contain values that `ignore` dropped."""
    if names:
        log_warning(
            f"dropped {len(names):,} of the hierarchies, whose concepts or records are not in the result"
        )


def log_unexported_hierarchies(export: str) -> None:
    """Log that the format `export` cannot hold hierarchies."""
    log_warning(f"the {export} export leaves out the hierarchies; owl, html, json and ucz hold them")
