"""`KnowledgeBase`, and its conversion from and to files, tuples and records."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from ubercrunch.core.arrays import count_rows
from ubercrunch.core.document import Document, Statement, decode_rows, get_identity_key, get_value
from ubercrunch.core.expansion import expand
from ubercrunch.core.hierarchy_data import AttachedHierarchy
from ubercrunch.core.orientation import orient_document, restore_source_order
from ubercrunch.errors import InputError, OptionError
from ubercrunch.formats.base import ReadOptions, ReadResult, parse_read_options
from ubercrunch.formats.files import read_data, write_data
from ubercrunch.formats.filters import apply_declared_options, combine_results
from ubercrunch.formats.output import STANDARD_STREAM, FilePath
from ubercrunch.formats.symbols import intern_statements
from ubercrunch.formats.tabular.records import decode_records, read_records, to_pandas, to_polars
from ubercrunch.validation import validate_choice
lazy from ubercrunch.analysis.discretization import get_cuts
lazy from ubercrunch.core.equality import are_documents_equal

type Source = FilePath | Iterable[Sequence[Hashable]] | Expandable
RecordShape = Literal["dicts", "pandas", "polars"]

_CONVERTERS = {"add_edges_from": "from_networkx", "get_edgelist": "from_igraph", "columns": "from_records"}
"""The function that converts each kind of graph or frame, by an attribute that identifies that kind."""


class Expandable(ABC):
    """The base of `Ontology`, which lets this module accept an ontology without importing it."""

    @abstractmethod
    def expand(self) -> KnowledgeBase:
        """Return the plain statements that this stands for."""


class KnowledgeBase(Set[Statement]):
    """An immutable set of statements, each a tuple of values. `read` creates one.

    Values of different types are different symbols, so `1`, `1.0` and `True` stay distinct.
    Two knowledge bases are equal if they differ only in the names of anonymous symbols.

    Attributes
    ----------
    repeats : int
        The number of duplicate statements that reading dropped.
    files : tuple of paths
        The inputs, which saving never replaces.

    Examples
    --------
    >>> kb = read([("likes", "ann", "bob"), ("likes", "bob", "cy")])
    >>> len(kb), ("likes", "ann", "bob") in kb
    (2, True)
    """

    def __init__(
        self,
        document: Document,
        repeats: int = 0,
        files: Sequence[FilePath] = (),
        hierarchies: tuple[AttachedHierarchy, ...] = (),
    ) -> None:
        self.document = document
        """The statements as arrays of symbol ids, relation-first."""
        self.repeats = repeats
        self.files = tuple(file if file == STANDARD_STREAM else os.path.abspath(file) for file in files)
        self._hierarchies = hierarchies
        """The hierarchies that `files` held, which `crunch` updates."""

    @property
    def cuts(self) -> dict[str, tuple[float, ...]] | None:
        """The cut points of each numeric column, or None if the numbers were not discretized."""
        return get_cuts(self.document.metadata)

    def save(self, path: FilePath, format: str | None = None) -> None:
        """Write the statements atomically.

        Parameters
        ----------
        path : str or path-like
            The output. `-` is standard output, and a path that ends with `/` is a directory.
        format : str, optional
            The name of a format. By default that of the extension, or else that of the source.

        Raises
        ------
        OutputError
            If `path` is an input, or the format cannot hold a statement.
        """
        write_data(self.document, path, self.files, format)

    def __len__(self) -> int:
        return count_rows(self.document.statements)

    def __iter__(self) -> Iterator[Statement]:
        return self._decode_statements(self._values)

    def __contains__(self, statement: object) -> bool:
        return isinstance(statement, tuple) and tuple(map(get_identity_key, statement)) in self._identity_keys

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Set):
            return NotImplemented
        try:
            other_document = read(other).document
        except InputError:
            return False
        return are_documents_equal(restore_source_order(self.document), restore_source_order(other_document))

    def __repr__(self) -> str:
        return f"<KnowledgeBase of {len(self):,} statements>"

    @classmethod
    def _from_iterable(cls, statements: Iterable[Any]) -> Set[Any]:
        """Build the result of a `Set` operator."""
        return read(statements)

    @cached_property
    def _values(self) -> list[Hashable]:
        symbols = self.document.symbols
        return [get_value(symbols, symbol) for symbol in range(len(symbols))]

    @cached_property
    def _identity_keys(self) -> frozenset[Statement]:
        return frozenset(self._decode_statements(list(map(get_identity_key, self._values))))

    def _decode_statements(self, values: Sequence[Hashable]) -> Iterator[Statement]:
        return decode_rows(restore_source_order(self.document).statements, values)

    def _replace_document(self, document: Document) -> KnowledgeBase:
        """Return a copy with the statements of `document`. Those that have merged count as `repeats`."""
        repeats = self.repeats + len(self) - count_rows(document.statements)
        return KnowledgeBase(document, repeats, self.files, self._hierarchies)


def read(
    source: Source,
    *more: FilePath,
    format: str | None = None,
    separate: bool = False,
    anonymous: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    id: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    base: str | None = None,
    facts_only: bool = False,
    relation: Literal["first", "second"] | None = None,
    encoding: str | None = None,
    skip_invalid: bool = False,
    decimal: Literal[".", ","] | None = None,
) -> KnowledgeBase:
    """Read the statements of files and directories, or of an iterable of tuples.

    The options are those of the commands, which docs/data.md describes. Statements in memory take only
    `anonymous`, `ignore`, `relation` and `decimal`.

    Parameters
    ----------
    source : path, iterable of tuples of hashable values, or Ontology
        The input. `-` is standard input. An ontology, saved or not, is read as its expansion.
    *more : paths
        Further inputs, if `source` is a path.
    format : str, optional
        The name of the inputs' format, as for `--from`. By default the extension decides.
    separate : bool
        Whether each file is a separate example.
    anonymous : str or iterable of str
        Regular expressions for the symbols that are arbitrary ids.
    ignore : str or iterable of str
        The columns, relations and `relation:argument`s to drop.
    id : str, optional
        The column that names the rows.
    header : bool, optional
        Whether a table's first row names its columns. By default it does, unless it looks like data.
    delimiter : str, optional
        The cell separator, which is detected by default.
    base : str, optional
        The base of RDF's relative IRIs, in files that declare none.
    facts_only : bool
        Whether to skip a logic program's rules and directives.
    relation : {"first", "second"}, optional
        The position of the relation in each statement, in inputs that declare none.
    encoding : str, optional
        The text encoding, by default UTF-8.
    skip_invalid : bool
        Whether to skip and log invalid lines instead of raising an error.
    decimal : {".", ","}, optional
        The decimal separator of numeric columns whose cells do not determine it.

    Returns
    -------
    KnowledgeBase

    Raises
    ------
    InputError
        If an input cannot be read.

    Examples
    --------
    >>> kb = read([("age", "ann", 1), ("age", "ann", 1.0), ("age", "ann", 1)])
    >>> list(kb), kb.repeats
    ([('age', 'ann', 1), ('age', 'ann', 1.0)], 1)
    """
    options = parse_read_options(
        format=format,
        separate=separate,
        anonymous=anonymous,
        ignore=ignore,
        id=id,
        header=header,
        delimiter=delimiter,
        base=base,
        facts_only=facts_only,
        relation=relation,
        encoding=encoding,
        skip_invalid=skip_invalid,
        decimal=decimal,
    )
    if isinstance(source, str | os.PathLike):
        return read_paths([source, *more], options)
    if more:
        raise OptionError("read takes either paths or one iterable of statements")
    return read_statements(source, options)


def read_paths(paths: Sequence[FilePath], options: ReadOptions) -> KnowledgeBase:
    """Return the statements of the files and directories `paths`."""
    return build_knowledge_base(read_data(paths, options), paths)


def read_statements(source: Iterable[Sequence[Hashable]] | Expandable, options: ReadOptions) -> KnowledgeBase:
    """Return the statements in memory `source`. A knowledge base is returned as is if no option is set."""
    keywords = options.to_keywords()
    if file_options := keywords.keys() - {"anonymous", "ignore", "relation", "decimal"}:
        raise OptionError(f"the option {min(file_options)} is for files, and not for statements in memory")
    # Iterating over a graph yields its vertices, which may be tuples.
    if converter := get_converter_name(source):
        raise InputError(
            f"a {type(source).__name__} is not a list of statements; convert it with {converter}"
        )
    statements = source.expand() if isinstance(source, Expandable) else source
    if not isinstance(statements, KnowledgeBase):
        return build_knowledge_base(_apply_options(intern_statements(statements), options))
    if not keywords:
        return statements
    result = _apply_options(
        ReadResult(restore_source_order(statements.document), statements.repeats), options
    )
    document = replace(result.document, hierarchies=statements._hierarchies)
    return build_knowledge_base(result._replace(document=document), statements.files)


def build_knowledge_base(result: ReadResult, files: Sequence[FilePath] = ()) -> KnowledgeBase:
    """Expand and orient `result`, which was read from `files`. This is the last step of reading."""
    document, duplicate_count = result
    return KnowledgeBase(orient_document(expand(document)), duplicate_count, files, document.hierarchies)


def _apply_options(result: ReadResult, options: ReadOptions) -> ReadResult:
    document = apply_declared_options(result.document, options)
    return combine_results([ReadResult(document, result.duplicate_count)], [], options)


def get_converter_name(data: object) -> str | None:
    """Return the name of the function that converts `data` if it is a graph or a frame, or else None."""
    return next((name for attribute, name in _CONVERTERS.items() if hasattr(type(data), attribute)), None)


def from_records(
    rows: Any,
    *,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    decimal: Literal[".", ","] | None = None,
) -> KnowledgeBase:
    """Convert dicts or a data frame to statements.

    Parameters
    ----------
    rows : iterable of dicts, or pandas or Polars frame
        The records. Dicts may nest.
    id : str, optional
        The key whose values name the rows.
    ignore : str or iterable of str
        The keys to drop, at any depth.
    decimal : {".", ","}, optional
        The decimal separator of columns of strings whose cells do not determine it.

    Returns
    -------
    KnowledgeBase

    Examples
    --------
    >>> sorted(from_records([{"name": "cat", "legs": 4}], id="name"))
    [('legs=4', 'cat'), ('row=1', 'cat')]
    """
    return convert_records(rows, parse_read_options(id=id, ignore=ignore, decimal=decimal))


def convert_records(rows: Any, options: ReadOptions) -> KnowledgeBase:
    """Return the statements of `rows`, given the `id`, `ignore` and `decimal` of `options`."""
    result = read_records(rows, options.id, options.ignore, is_id_optional=options.stored.has_id)
    return build_knowledge_base(_apply_options(result, options))


def to_records(data: Source, shape: RecordShape = "dicts") -> Any:
    """Convert statements back to the records that they were read from.

    Parameters
    ----------
    data : path, KnowledgeBase or Ontology
        The statements of a table, of JSON or of `from_records`.
    shape : {"dicts", "pandas", "polars"}
        The type of the result.

    Returns
    -------
    list of dicts, or data frame
        The records in their original order.

    Raises
    ------
    OutputError
        If a statement is not part of a record.

    Examples
    --------
    >>> to_records(from_records([{"name": "cat", "legs": 4}]))
    [{'name': 'cat', 'legs': 4}]
    """
    validate_choice("shape", shape, RecordShape)
    convert = {"dicts": decode_records, "pandas": to_pandas, "polars": to_polars}[shape]
    return convert(restore_source_order(read(data).document))
