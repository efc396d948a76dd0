"""The table of formats, and the choice of a format by option, extension or signature."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ubercrunch.errors import InputError, InputOptionError, OutputError, OutputOptionError
from ubercrunch.formats.base import ReadResult, strip_compression_suffix
lazy from ubercrunch.formats import ontology_json
lazy from ubercrunch.formats.archive.reader import read_archive
lazy from ubercrunch.formats.archive.writer import write_archive
lazy from ubercrunch.formats.graphs import graphml, mining, molecules
lazy from ubercrunch.formats.kb.reader import read_kb, read_parts
lazy from ubercrunch.formats.kb.writer import write_expansion, write_kb
lazy from ubercrunch.formats.logic import prolog, sexp
lazy from ubercrunch.formats.rdf import reader as rdf_reader
lazy from ubercrunch.formats.rdf import writer as rdf_writer
lazy from ubercrunch.formats.tabular import arff, delimited, json

type _Getter[Result] = Callable[[], Callable[..., Result]]
"""Returns a function. Naming the function in the table itself would import its module."""

_SIGNATURE_SIZE = 4096


class Format(NamedTuple):
    """A file format, and how to read and write it."""

    name: str
    """The value of `--from`, `--to` and the header `format`."""
    extensions: tuple[str, ...]
    """The extensions that select this format."""
    get_reader: _Getter[ReadResult] | None = None
    """Gives `read(content, source_name, **options)`, whose result is in source order."""
    get_writer: _Getter[Iterator[Any]] | None = None
    """Gives `write(document)`, which yields chunks. None if the format is read-only."""
    medium: Literal["text", "bytes"] = "text"
    """What the reader takes and the writer yields. Text has no BOM, and its line ends are untouched.

    With `--encoding`, a reader of data gets text even if its medium is "bytes".
    """
    shared_extensions: tuple[str, ...] = ()
    """Ambiguous extensions. They select this format only to write data that was read in it."""
    options: tuple[str, ...] = ()
    """The fields of `ReadOptions` that the reader takes as keywords, if they are set.

    There are three more: `earlier` is a dict that the inputs of one run share, `address` is that of the
    `InputSource`, and `is_id_optional` says that the column `id` may be absent.
    """
    supports_concepts: bool = False
    """Whether the writer takes any document, and not only a plain one."""
    supports_hierarchies: bool = False
    directory_marker: str | None = None
    """A directory with a file whose name matches this pattern is one input of this format."""
    directory_members: str | None = None
    """The pattern of the files that the directory reader gets. By default, the marker."""
    get_directory_reader: _Getter[ReadResult] | None = None
    """Gives `read(text_by_file_name, directory, **options)`."""
    get_directory_writer: _Getter[dict[str, str]] | None = None
    """Gives `write(document)`, which returns the text of each file by name."""
    signature: bytes | None = None
    """Matches the start of this format's files only. It decides if the extension is absent or shared."""
    get_detector: _Getter[bool] | None = None
    """Gives `detect(content)`, which replaces `signature` if the start of a file is not enough."""
    writer_takes_extension: bool = False
    """Whether the writer takes the output's extension as the keyword `extension`."""
    get_streaming_writer: _Getter[Iterator[Any]] | None = None
    """Gives `write(document)`, which writes the expansion without holding it in memory."""
    may_be_one_line: bool = False
    """Whether line ends are insignificant, so that programs often write none."""


_RECORD_OPTIONS = ("id", "is_id_optional", "ignore", "earlier")
_TABLE_OPTIONS = (*_RECORD_OPTIONS, "header", "delimiter", "skip_invalid")
_RDF_OPTIONS = ("base", "address")
_GRAPH_OPTIONS = ("ignore", "earlier")

_FORMAT_TABLE = (
    Format(
        "kb",
        (".kb",),
        lambda: read_kb,
        lambda: write_kb,
        options=("skip_invalid",),
        supports_concepts=True,
        get_streaming_writer=lambda: write_expansion,
    ),
    Format("parts", (), get_directory_reader=lambda: read_parts),
    Format(
        "ucz",
        (".ucz",),
        lambda: read_archive,
        lambda: write_archive,
        may_be_one_line=True,
        medium="bytes",
        supports_concepts=True,
        supports_hierarchies=True,
        signature=rb"\x89UCZ",
    ),
    Format(
        "ontology-json",
        (),
        lambda: ontology_json.read_ontology_json,
        lambda: ontology_json.write_ontology_json,
        may_be_one_line=True,
        supports_concepts=True,
        supports_hierarchies=True,
        shared_extensions=(".json",),
        get_detector=lambda: ontology_json.is_ontology_json,
    ),
    # Rows, tables and JSON.
    Format(
        "rows",
        (),
        lambda: delimited.read_rows,
        lambda: delimited.write_rows,
        get_streaming_writer=lambda: delimited.write_rows,
        shared_extensions=(".txt", ".tsv", ".csv"),
        options=("delimiter", "header", "skip_invalid"),
        writer_takes_extension=True,
    ),
    Format(
        "facts",
        (".facts",),
        lambda: delimited.read_facts,
        lambda: delimited.write_facts,
        options=("skip_invalid",),
        directory_marker="*.facts",
        get_directory_reader=lambda: delimited.read_facts_directory,
        get_directory_writer=lambda: delimited.write_facts_directory,
    ),
    Format(
        "csv",
        (".csv",),
        lambda: delimited.read_csv,
        lambda: delimited.write_csv,
        shared_extensions=(".data", ".txt"),
        options=_TABLE_OPTIONS,
    ),
    Format(
        "tsv",
        (".tsv", ".tab"),
        lambda: delimited.read_tsv,
        lambda: delimited.write_tsv,
        shared_extensions=(".txt",),
        options=_TABLE_OPTIONS,
    ),
    Format(
        "arff",
        (".arff",),
        lambda: arff.read_arff,
        lambda: arff.write_arff,
        options=(*_RECORD_OPTIONS, "skip_invalid"),
    ),
    Format(
        "json",
        (".json",),
        lambda: json.read_json,
        lambda: json.write_json,
        may_be_one_line=True,
        options=_RECORD_OPTIONS,
    ),
    Format(
        "jsonl",
        (".jsonl", ".ndjson"),
        lambda: json.read_json_lines,
        lambda: json.write_json_lines,
        shared_extensions=(".json",),
        options=(*_RECORD_OPTIONS, "skip_invalid"),
    ),
    # RDF and logic.
    Format(
        "ntriples",
        (".nt",),
        lambda: rdf_reader.read_ntriples,
        lambda: rdf_writer.write_ntriples,
        get_streaming_writer=lambda: rdf_writer.write_ntriples,
        options=(*_RDF_OPTIONS, "skip_invalid"),
    ),
    Format(
        "nquads",
        (".nq",),
        lambda: rdf_reader.read_nquads,
        lambda: rdf_writer.write_nquads,
        get_streaming_writer=lambda: rdf_writer.write_nquads,
        options=(*_RDF_OPTIONS, "skip_invalid"),
    ),
    Format(
        "turtle",
        (".ttl",),
        lambda: rdf_reader.read_turtle,
        lambda: rdf_writer.write_turtle,
        get_streaming_writer=lambda: rdf_writer.write_turtle,
        may_be_one_line=True,
        options=_RDF_OPTIONS,
    ),
    Format(
        "trig",
        (".trig",),
        lambda: rdf_reader.read_trig,
        lambda: rdf_writer.write_trig,
        get_streaming_writer=lambda: rdf_writer.write_trig,
        may_be_one_line=True,
        options=_RDF_OPTIONS,
    ),
    Format(
        "rdfxml",
        (".rdf", ".owl", ".rdfs"),
        lambda: rdf_reader.read_rdfxml,
        lambda: rdf_writer.write_rdfxml,
        medium="bytes",
        may_be_one_line=True,
        options=_RDF_OPTIONS,
        shared_extensions=(".xml",),
    ),
    Format(
        "jsonld",
        (".jsonld",),
        lambda: rdf_reader.read_jsonld,
        lambda: rdf_writer.write_jsonld,
        may_be_one_line=True,
        options=_RDF_OPTIONS,
    ),
    Format(
        "prolog",
        (".pl", ".pro", ".prolog"),
        lambda: prolog.read_prolog,
        lambda: prolog.write_prolog,
        shared_extensions=(".txt", ".db", ".b", ".f", ".n"),
        options=("facts_only", "skip_invalid"),
    ),
    Format(
        "datalog",
        (".dl", ".lp", ".datalog"),
        lambda: prolog.read_datalog,
        lambda: prolog.write_datalog,
        options=("facts_only", "skip_invalid"),
    ),
    Format(
        "sexp",
        (".sexp", ".sexpr", ".kif"),
        lambda: sexp.read_sexp,
        lambda: sexp.write_sexp,
        options=("skip_invalid",),
    ),
    Format("pddl", (".pddl",), lambda: sexp.read_pddl, lambda: sexp.write_pddl),
    Format(
        "plan", (".plan", ".soln"), lambda: sexp.read_plan, lambda: sexp.write_plan, options=("skip_invalid",)
    ),
    Format("meld", (".meld", ".krf"), lambda: sexp.read_meld, lambda: sexp.write_meld),
    Format("sme", (".dgr",), lambda: sexp.read_sme),
    # Graphs.
    Format(
        "graphml",
        (".graphml",),
        lambda: graphml.read_graphml,
        lambda: graphml.write_graphml,
        may_be_one_line=True,
        medium="bytes",
        shared_extensions=(".xml",),
        signature=rb"(?s)\s*(<[?!][^>]*>\s*)*<graphml\b",
        options=_GRAPH_OPTIONS,
    ),
    Format(
        "subdue", (".g",), lambda: mining.read_subdue, lambda: mining.write_subdue, options=_GRAPH_OPTIONS
    ),
    Format(
        "subdue-json",
        (),
        lambda: mining.read_subdue_json,
        lambda: mining.write_subdue_json,
        may_be_one_line=True,
        shared_extensions=(".json",),
        signature=rb'\s*\[\s*\{\s*"vertex"\s*:\s*\{[^{}]*"(id|attributes)"\s*:',
        options=_GRAPH_OPTIONS,
    ),
    Format(
        "gspan",
        (".gspan",),
        lambda: mining.read_gspan,
        lambda: mining.write_gspan,
        shared_extensions=(".txt", ".data", ".lg"),
        signature=rb"\s*t # \d+[^\r\n]*\s+v \d+ ",
        options=_GRAPH_OPTIONS,
    ),
    Format("lg", (".lg",), lambda: mining.read_lg, lambda: mining.write_lg, options=_GRAPH_OPTIONS),
    Format(
        "tu",
        (),
        options=_GRAPH_OPTIONS,
        directory_marker="*_graph_indicator.txt",
        directory_members="*_*.txt",
        get_directory_reader=lambda: mining.read_tu,
    ),
    Format("sdf", (".sdf", ".mol"), lambda: molecules.read_sdf, options=(*_GRAPH_OPTIONS, "skip_invalid")),
    Format(
        "smiles",
        (".smi", ".smiles"),
        lambda: molecules.read_smiles,
        options=(*_GRAPH_OPTIONS, "skip_invalid"),
    ),
)

FORMATS = {format.name: format for format in _FORMAT_TABLE}


def select_input_format(name: str, format_name: str | None) -> Format:
    """Return the format `format_name`, or else that of the file `name`. No extension means .kb."""
    if format_name is not None:
        if format_name not in FORMATS:
            raise InputOptionError(f"there is no format {format_name}; the choices are: {', '.join(FORMATS)}")
        if not FORMATS[format_name].get_reader:
            raise InputError(f"the format {format_name} is read from a directory; give the directory", name)
        return FORMATS[format_name]
    if format := _find_by_extension(extension := get_extension(name)):
        return format
    readable = [format for format in FORMATS.values() if format.get_reader]
    raise InputError(_format_extension_error(extension, readable, "--from"), name)


def select_output_format(
    name: str, format_name: str | None, source_format_name: str | None, is_ontology: bool = False
) -> Format:
    """Return the format `format_name`, or else the one in which to write the file `name`.

    `source_format_name` is the format that the data was read in, which decides if the extension does not.
    """
    writable = [format for format in FORMATS.values() if format.get_writer]
    choices = [format for format in writable if format.supports_concepts or not is_ontology]
    extension, source = get_extension(name), FORMATS.get(source_format_name or "")
    format: Format | None
    if format_name is not None:
        if format_name not in FORMATS:
            raise OutputOptionError(
                f"there is no format {format_name}; the choices are: {_join_names(choices)}"
            )
        format = FORMATS[format_name]
    elif source and source.get_writer and extension in ("", *source.extensions, *source.shared_extensions):
        format = source
    else:
        format = _find_by_extension(extension)
    if format is None:
        raise OutputError(f"cannot write {name}: {_format_extension_error(extension, choices, '--to')}")
    if not format.get_writer:
        raise OutputError(
            f"cannot write {name}: {format.name} is only read; choose from: {_join_names(choices)}"
        )
    return format


def detect_format(name: str, content: bytes) -> Format | None:
    """Return the format whose signature `content` has, among those that the extension of `name` allows."""
    extension, content = get_extension(name), content.removeprefix(codecs.BOM_UTF8)
    for format in FORMATS.values():
        if extension and extension not in format.shared_extensions:
            continue
        if format.signature and re.match(format.signature, content[:_SIGNATURE_SIZE]):
            return format
        if format.get_detector and format.get_detector()(content):
            return format
    return None


def detect_directory_format(file_names: list[str], format_name: str | None) -> Format | None:
    """Return the format in which a directory of `file_names` is one input, if `format_name` allows it."""
    for format in FORMATS.values():
        is_allowed = format_name in (None, format.name)
        if is_allowed and format.directory_marker and filter_file_names(file_names, format.directory_marker):
            return format
    return None


def filter_file_names(file_names: list[str], pattern: str) -> list[str]:
    """Return the `file_names` that match the glob `pattern`, ignoring a compression suffix."""
    return [name for name in file_names if fnmatchcase(strip_compression_suffix(name), pattern)]


def get_extension(name: str) -> str:
    """Return the lowercase extension of the file `name`, ignoring a compression suffix."""
    return "" if name.endswith(("/", os.sep)) else Path(strip_compression_suffix(name)).suffix.lower()


def _find_by_extension(extension: str) -> Format | None:
    return next((format for format in FORMATS.values() if (extension or ".kb") in format.extensions), None)


def _format_extension_error(extension: str, formats: list[Format], option: str) -> str:
    if candidates := [format for format in formats if extension in format.shared_extensions]:
        cause = f"the extension {extension} does not tell the format"
        return f"{cause}; give {option} with: {_join_names(candidates)}"
    return f"no format has the extension {extension}; give {option} with: {_join_names(formats)}"


def _join_names(formats: list[Format]) -> str:
    return ", ".join(format.name for format in formats)
