"""The table of export formats, and writing an export to a path.

`--help` lists `EXPORTS`, so every import that loads NumPy is lazy.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ubercrunch.errors import OutputError, OutputOptionError
lazy from ubercrunch.core.orientation import require_relation_first
lazy from ubercrunch.errors import log_unexported_hierarchies, log_warning
lazy from ubercrunch.export import rdf, tables
lazy from ubercrunch.export.html.page import write_page
lazy from ubercrunch.export.logic.program import write_asp, write_ottr, write_prolog
lazy from ubercrunch.export.logic.recognizers import write_recognizers
lazy from ubercrunch.export.view import OntologyView, export_archive, export_json, export_kb
lazy from ubercrunch.formats.base import compress_chunks
lazy from ubercrunch.formats.files import encode_utf8
lazy from ubercrunch.formats.output import (
    FilePath,
    check_output_directory,
    check_writable,
    is_directory_path,
    write_atomically,
    write_directory,
)
lazy from ubercrunch.formats.registry import get_extension
lazy from ubercrunch.parallel import pause_garbage_collector

type WriterGetter = Callable[[], Callable[..., Iterator[Any]]]
"""Returns a writer. The indirection defers the writer's lazy import until it is used."""


class ExportFormat(NamedTuple):
    """One output format of `Ontology.export`."""

    name: str
    """The value of `--to`."""
    extensions: tuple[str, ...]
    """The file extensions that select this format."""
    get_writer: WriterGetter
    """`writer(view, **options)` returns the chunks of a file. It raises `OutputError` before the first."""
    options: tuple[str, ...] = ()
    """The options of `Ontology.export` that the writer accepts as keywords."""
    is_binary: bool = False
    get_directory_writer: WriterGetter | None = None
    """`writer(view, **options)` yields the name and the chunks of each file in a directory."""
    handles_hierarchies: bool = False
    """Whether the writer writes or rejects hierarchies. If False, they are omitted with a warning."""
    has_predicates: bool = False
    """Whether relations become predicates, which requires their position to be certain."""
    rules: Literal["written", "expanded", "omitted"] = "omitted"
    """What becomes of rules. Unless they are written, `write_export` logs a warning."""


EXPORTS = {
    export.name: export
    for export in (
        ExportFormat("prolog", (".pl",), lambda: write_prolog, has_predicates=True, rules="written"),
        ExportFormat("asp", (".lp",), lambda: write_asp, has_predicates=True, rules="written"),
        ExportFormat("recognisers", (), lambda: write_recognizers, has_predicates=True),
        ExportFormat("ottr", (".stottr",), lambda: write_ottr, has_predicates=True, rules="expanded"),
        ExportFormat("owl", (".ttl",), lambda: rdf.write_owl, handles_hierarchies=True, rules="written"),
        ExportFormat("sparql", (".rq",), lambda: rdf.write_sparql, has_predicates=True),
        ExportFormat("shacl", (), lambda: rdf.write_shacl, has_predicates=True),
        ExportFormat(
            "html", (".html", ".htm"), lambda: write_page, handles_hierarchies=True, rules="written"
        ),
        ExportFormat("json", (".json",), lambda: export_json, handles_hierarchies=True, rules="written"),
        ExportFormat("graphml", (".graphml",), lambda: tables.write_tier_graphml),
        ExportFormat("dot", (".dot", ".gv"), lambda: tables.write_tier_dot),
        ExportFormat(
            "csv",
            (".csv",),
            lambda: tables.write_instances,
            options=("concept",),
            get_directory_writer=lambda: tables.write_instance_files,
        ),
        ExportFormat("features", (), lambda: tables.write_features, options=("per", "count")),
        ExportFormat("kb", (".kb",), lambda: export_kb, handles_hierarchies=True, rules="written"),
        ExportFormat(
            "ucz",
            (".ucz",),
            lambda: export_archive,
            is_binary=True,
            handles_hierarchies=True,
            rules="written",
        ),
    )
}


def write_export(
    view: OntologyView,
    path: FilePath,
    format: str | None,
    options: Mapping[str, object],
    inputs: Iterable[FilePath],
) -> None:
    """Write `view` to `path` atomically, unless `path` is one of `inputs`. An option of None is unset."""
    path = os.fspath(path)
    export = select_export_format(path, format)
    if export.has_predicates:
        require_relation_first(view.document)
    options = {key: value for key, value in options.items() if value is not None}
    for key in sorted(options.keys() - export.options):
        supported = ", ".join(other.name for other in EXPORTS.values() if key in other.options)
        raise OutputOptionError(f"--{key} is for {supported or 'no export'}, but the export is {export.name}")
    if view.document.hierarchies and not export.handles_hierarchies:
        log_unexported_hierarchies(export.name)
    with pause_garbage_collector():
        if export.get_directory_writer and is_directory_path(path):
            files = export.get_directory_writer()(view, **options)
            write_directory(path, ((name, map(encode_utf8, chunks)) for name, chunks in files))
        else:
            chunks = export.get_writer()(view, **options)
            content = chunks if export.is_binary else map(encode_utf8, chunks)
            write_atomically(path, compress_chunks(path, content), inputs)
    if (rule_count := len(view.document.rules)) and export.rules != "written":
        subject = "the rule" if rule_count == 1 else f"the {rule_count:,} rules"
        action = "has the derived statements instead of" if export.rules == "expanded" else "leaves out"
        log_warning(f"the {export.name} export {action} {subject}; prolog, asp, json, kb and ucz hold rules")


def validate_export_path(path: str, format: str | None, inputs: Iterable[FilePath]) -> None:
    """Raise `OutputError` if `write_export` would reject `path`. Call this before a long computation."""
    if select_export_format(path, format).get_directory_writer and is_directory_path(path):
        check_output_directory(path)
    else:
        check_writable(path, inputs)


def select_export_format(path: str, format: str | None) -> ExportFormat:
    """Return the export named `format`, or if that is None, the one for the extension of `path`."""
    choices = ", ".join(EXPORTS)
    if format is not None:
        if format not in EXPORTS:
            raise OutputOptionError(f"there is no export {format}; the choices are: {choices}")
        return EXPORTS[format]
    extension = get_extension(path)
    for export in EXPORTS.values():
        if extension in export.extensions or (export.get_directory_writer and is_directory_path(path)):
            return export
    cause = f"no export has the extension {extension}" if extension else "it has no extension"
    raise OutputError(f"cannot write {path}: {cause}; give --to with: {choices}")
