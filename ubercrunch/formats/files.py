"""Read documents from paths and write them to paths, in any format.

Reading returns documents in source order. Writing takes them in either order.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ubercrunch.core.document import Document, get_max_arity
from ubercrunch.core.expansion import expand
from ubercrunch.core.orientation import require_relation_first, restore_source_order
from ubercrunch.errors import ARITY_LIMIT, ARITY_LIMIT_MESSAGE, InputError, InputOptionError, OutputError
from ubercrunch.formats.base import ONTOLOGY_FILE_NAME, ReadOptions, ReadResult, compress_chunks
from ubercrunch.formats.filters import combine_results
from ubercrunch.formats.graphs.vertex_ids import pack_vertex_ids
from ubercrunch.formats.input import InputRenumberer, InputSource, assign_addresses, find_inputs, read_input
from ubercrunch.formats.merge import split_examples
from ubercrunch.formats.output import (
    FilePath,
    check_output_directory,
    check_writable,
    is_directory_path,
    write_atomically,
    write_directory,
)
from ubercrunch.formats.registry import FORMATS, Format, get_extension, select_output_format
from ubercrunch.parallel import pause_garbage_collector

_DEFAULT_OPTIONS = ReadOptions()
_FORMAT_SPECIFIC_OPTIONS = {"id", "header", "delimiter", "base", "skip_invalid"}


@pause_garbage_collector()
def read_documents(paths: Sequence[FilePath], options: ReadOptions = _DEFAULT_OPTIONS) -> ReadResult:
    """Read one file as it is written, or plain statements if there are several or `options` filter them."""
    sources = resolve_inputs(paths, options)
    reader_state: dict[Any, Any] = {}
    results = [read_input(source, options, {} if options.separate else reader_state) for source in sources]
    # Of two hierarchies with the same name, the first is kept.
    hierarchies = {h.name: h for result in reversed(results) for h in result.document.hierarchies}
    # Readers that share state number their rows and graphs consecutively, but saved files do not.
    if len(sources) > 1 and not options.separate and any("earlier" not in s.format.options for s in sources):
        results = list(_renumber_results(results))
    document, duplicate_count = combine_results(results, [source.address for source in sources], options)
    return ReadResult(replace(document, hierarchies=tuple(hierarchies.values())), duplicate_count)


def read_data(paths: Sequence[FilePath], options: ReadOptions) -> ReadResult:
    """Call `read_documents`, but reject the definitions of a result in parts, which hold none of its data."""
    document, _ = result = read_documents(paths, options)
    if document.metadata.part_count is not None and not (document.calls or document.statements):
        directory, file_name = os.path.split(name := os.fspath(paths[0]))
        if file_name == ONTOLOGY_FILE_NAME:
            cause = (
                f"this holds a result's concepts and none of its data; give its directory, {directory or '.'}"
            )
            raise InputError(cause, name)
    return result


def resolve_inputs(paths: Sequence[FilePath], options: ReadOptions) -> list[InputSource]:
    """Return the inputs under `paths`. Raises `InputError` for an option that none of their formats takes."""
    if not paths:
        raise InputError("no input was given")
    sources = [s for path in paths for s in find_inputs(os.fspath(path), options.format, log_skipped=True)]
    supported_keys = {key for source in sources for key in source.format.options}
    for key in sorted(options.to_keywords().keys() & _FORMAT_SPECIFIC_OPTIONS - supported_keys):
        expected = ", ".join(format.name for format in FORMATS.values() if key in format.options)
        actual = ", ".join(dict.fromkeys(source.format.name for source in sources))
        raise InputOptionError(f"--{key.replace('_', '-')} is for {expected}, but the input is {actual}")
    return assign_addresses(sources)


def _renumber_results(results: Iterable[ReadResult]) -> Iterator[ReadResult]:
    renumberer = InputRenumberer()
    for document, duplicate_count in results:
        plain = renumberer.renumber(expand(document))
        # After expansion, a document's locals cannot be told from the anonymous symbols of its scope.
        yield ReadResult(plain if document.metadata.scope is None else document, duplicate_count)


@pause_garbage_collector()
def write_document(
    document: Document, path: FilePath, inputs: Iterable[FilePath] = (), format: str | None = None
) -> None:
    """Write `document` with its concepts, atomically and never over `inputs`. `-` is standard output."""
    write_atomically(path, serialize_ontology(document, os.fspath(path), format), inputs)


@pause_garbage_collector()
def write_data(
    document: Document, path: FilePath, inputs: Iterable[FilePath] = (), format: str | None = None
) -> None:
    """Write the expansion of `document` in `format`: by default the extension's, or else the source's."""
    name = os.fspath(path)
    if is_directory_path(name):
        write_directory(name, _serialize_directory(expand(document), name, format))
    else:
        write_atomically(name, serialize_data(document, name, format), inputs)


def check_output(
    path: FilePath, inputs: Iterable[FilePath] = (), format: str | None = None, has_hierarchies: bool = False
) -> None:
    """Raise `OutputError` if `write_document` would reject `path`. Call this before a long computation."""
    check_writable(path, inputs)
    output_format = _select_ontology_format(os.fspath(path), format, has_hierarchies)
    if has_hierarchies:
        check_supports_hierarchies(output_format)


def check_data_output(path: FilePath, inputs: Iterable[FilePath] = (), format: str | None = None) -> None:
    """Raise `OutputError` if `write_data` would reject `path` for any document."""
    name = os.fspath(path)
    if is_directory_path(name):
        check_output_directory(name)
        return
    check_writable(name, inputs)
    if not any(get_extension(name) in candidate.shared_extensions for candidate in FORMATS.values()):
        select_output_format(name, format, None)


def check_supports_hierarchies(format: Format) -> None:
    """Raise `OutputError` if an ontology would lose its hierarchies in `format`."""
    if not format.supports_hierarchies:
        raise OutputError(
            f"a .{format.name} file cannot hold hierarchies; write .ucz or .json, "
            "from which export --no-hierarchies writes the concepts alone"
        )


def serialize_ontology(document: Document, name: str, format_name: str | None) -> Iterator[bytes]:
    """Return the chunks that `write_document` writes to the file `name`."""
    return _serialize_document(
        document, name, _select_ontology_format(name, format_name, bool(document.hierarchies))
    )


def serialize_data(document: Document, name: str, format_name: str | None) -> Iterator[bytes]:
    """Return the chunks that `write_data` writes to the file `name`."""
    format = select_output_format(name, format_name, document.metadata.format)
    # Streaming would give the hidden symbols fresh names.
    if format.get_streaming_writer and document.calls and not document.hidden:
        streaming_format = format._replace(get_writer=format.get_streaming_writer)
        return _serialize_document(replace(document, hierarchies=()), name, streaming_format)
    return _serialize_document(expand(document), name, format)


def encode_utf8(text: str) -> bytes:
    """Return `text` as UTF-8. Raises `OutputError` for a lone surrogate."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise OutputError(f"cannot write {text[error.start]!a}: it is a lone surrogate") from None


def _select_ontology_format(name: str, format_name: str | None, has_hierarchies: bool) -> Format:
    format = select_output_format(name, format_name, "json" if has_hierarchies else None, is_ontology=True)
    if format.name == "json":
        return FORMATS["ontology-json"]
    if not format.supports_concepts:
        extensions = (
            (f.extensions + f.shared_extensions)[0] for f in FORMATS.values() if f.supports_concepts
        )
        raise OutputError(
            f"cannot write {name}: {format.name} holds no concepts; write {' or '.join(extensions)}, "
            "which expand turns into data again"
        )
    return format


def _serialize_document(document: Document, name: str, format: Format) -> Iterator[bytes]:
    assert format.get_writer
    if not format.supports_concepts and get_max_arity(document) > ARITY_LIMIT:
        raise OutputError(f"cannot write {name}: {ARITY_LIMIT_MESSAGE}")
    if document.hierarchies:
        check_supports_hierarchies(format)
    document = _order_for_writer(document, format)
    keywords = {"extension": get_extension(name)} if format.writer_takes_extension else {}
    chunks = format.get_writer()(
        pack_vertex_ids(document) if format.supports_concepts else document, **keywords
    )
    return compress_chunks(name, map(encode_utf8, chunks) if format.medium == "text" else chunks)


def _order_for_writer(document: Document, format: Format) -> Document:
    """Return `document` in source order, or relation-first if `format` has predicates."""
    # Records have one encoding only, so the heuristic must not override it.
    is_undeclared_table = "id" in format.options and document.metadata.relation is None
    if format.supports_concepts or format.name == "rows" or is_undeclared_table:
        return restore_source_order(document)
    return require_relation_first(document)


def _serialize_directory(
    plain: Document, name: str, format_name: str | None
) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Yield the path and chunks of each example's original file, or of each file of a directory format."""
    if plain.metadata.files is not None and format_name is None:
        for path, example in split_examples(plain):
            format = FORMATS.get(example.metadata.format or "", FORMATS["kb"])
            if format.get_directory_writer and get_extension(path) not in format.extensions:
                for file_name, chunks in _serialize_directory(example, name, format.name):
                    yield f"{path}/{file_name}", chunks
            elif format.get_writer:
                yield path, _serialize_document(example, path, format)
            else:
                yield f"{path}.kb", _serialize_document(example, "", FORMATS["kb"])
        return
    format = select_output_format(name + "/", format_name, plain.metadata.format)
    if format.get_directory_writer is None:
        raise OutputError(f"cannot write {name}: it is a directory, and {format.name} is one file")
    for file_name, text in format.get_directory_writer()(_order_for_writer(plain, format)).items():
        if "/" in file_name:
            raise OutputError(f"cannot write {name}: {file_name!r} is not a valid file name")
        yield file_name, [encode_utf8(text)]
