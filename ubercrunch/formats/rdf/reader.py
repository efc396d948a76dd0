"""Read RDF with pyoxigraph, which keeps lexical forms and opens no file or connection.

RDF/XML and JSON-LD are preprocessed: pyoxigraph skips some rules of XML, and silently drops some JSON-LD.
"""

import io
import json
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any
from urllib.parse import quote
from xml.parsers import expat
from xml.sax.saxutils import escape

import numpy as np
from pyoxigraph import QuadParser, RdfFormat, parse

from ubercrunch.core.document import SymbolTable
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import ENTITY_LIMIT, NESTING_LIMIT, RDF_XML_NESTING_LIMIT, InputError, InputOptionError
from ubercrunch.formats.base import ReadResult, decode_text, report_invalid
from ubercrunch.formats.rdf.syntaxes import (
    INPUT_ROOT,
    LINE_SYNTAXES,
    SYNTAXES,
    DefaultBase,
    describe_error,
    is_absolute_iri,
    iter_quad_terms,
    resolve_iri,
    retry_leniently,
    validate_text,
)
from ubercrunch.formats.symbols import DocumentBuilder, assign_labels
lazy from ubercrunch.formats.ontology_json import locate_json_path

_GENERATED_LABEL = re.compile(r"_:[0-9a-f]{20,32}")
"""The parser gives a random label to each blank node that has none."""
_STATEMENTS_PER_CHUNK = 20_000
_LINES_PER_BLOCK = 1000
_INVALID_IRI_CHARACTER = re.compile(r"Invalid IRI (?:code point|percent encoding) '([ |^`{}])'$")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"')
_BRACKET_OR_OPAQUE = re.compile(
    r"""(<<\()|(\)>>)|<[^<>\s]*+>|#[^\r\n]*+|\\.|("{3}|'{3}|["'])(?:\\.|(?!\3).)*+\3?""", re.DOTALL
)
_EMPTY_LANGUAGE = "x-ubercrun-nolang"
"""Replaces `xml:lang=""`, which pyoxigraph rejects. The reader removes it from literals."""
_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_REFERENCE = re.compile(r"&([^&;\s#]+);")
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*?\sencoding\s*=\s*["']([\w.-]+)""")
_SIMPLE_DOCTYPE = re.compile(r'<!DOCTYPE [\w:]+\s*\[(?:\s*<!ENTITY\s+[\w.-]+\s+"[^"<>&%\s]*"\s*>)*\s*\]\s*>')
_MISPARSED_ATTRIBUTES = [  # One pattern each, since a literal prefix makes the search fast.
    re.compile(r"""parseType\s*=\s*["'](?!Resource|Collection|Triple)"""),
    re.compile(r"""xml:lang\s*=\s*["']["']"""),
    re.compile(r"""xml:base\s*=\s*["'](?![\w.+-]+:)"""),
]
_NON_LITERAL_PARSE_TYPES = ("Resource", "Collection", "Triple")
_UNQUALIFIED_ATTRIBUTES = ("about", "ID", "resource", "parseType", "type")
_NUMBER_MARKER = "urn:ubercrunch:number:"
"""Starts a string that replaces a number of a JSON literal, which pyoxigraph would round to a double."""
_PROBE_LANGUAGE = "x-unmapped"
_KEYWORD = re.compile(r"@[A-Za-z]+")
_NODE_KEYWORDS = {
    *("@id", "@type", "@graph", "@list", "@set", "@reverse", "@index", "@included", "@nest", "@none"),
    *("@value", "@language", "@direction"),
}
_UNCOMMON_KEYWORD = re.compile(r'"@(?!(?:id|type|value|language|graph|list|set|context|vocab|container)")')
_STRING_OR_LONG_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"|(-?\d[\d.]{15,}(?:[eE][-+]?\d{1,9})?)')
_TOO_DEEP = f"the JSON is nested more than {NESTING_LIMIT} deep"
_LOST_DIRECTION = "RDF holds a @direction only together with a @language, so it would be lost; add one"
_MARKER = re.compile(rf'(?<=")@{_EMPTY_LANGUAGE}|\\"{_NUMBER_MARKER}([-+.\deE]+)\\"')


def read_rdf(
    name: str,
    content: str | bytes,
    source_name: str,
    base: str | None = None,
    address: str | None = None,
    skip_invalid: bool = False,
) -> ReadResult:
    """Read `content` in the syntax `name`. Without `base`, relative IRIs are resolved against `address`."""
    syntax, is_line_based = SYNTAXES[name], SYNTAXES[name] in LINE_SYNTAXES
    if base is not None and not is_absolute_iri(base):
        raise InputOptionError(f"--base {base} is not an absolute IRI, such as http://example.org/")
    text = original_text = content if isinstance(content, str) else _decode_xml(content, source_name)
    default_base = DefaultBase(address, text) if base is None and address and not is_line_based else None
    base_iri = default_base.placeholder if default_base else base
    restore_term = default_base.restore_term if default_base else str

    def parse_statements(is_lenient: bool) -> tuple[QuadParser, DocumentBuilder]:
        builder, quad_count = DocumentBuilder(), 0
        parser = parse(text, syntax, base_iri=base_iri, lenient=is_lenient)
        statements = iter_quad_terms(parser, syntax)
        # Only the current chunk is held as strings.
        while chunk := list(islice(statements, _STATEMENTS_PER_CHUNK)):
            quad_count += len(chunk)
            for width in 3, 4:
                terms = list(chain.from_iterable([line for line in chunk if len(line) == width]))
                if has_markers:
                    terms = [_MARKER.sub(r"\1", term) for term in terms]
                ids = builder.intern_all(default_base.restore_terms(terms) if default_base else terms)
                builder.add_table(ids.reshape(-1, width)[:, [1, 0, *range(2, width)]])
        if syntax == RdfFormat.JSON_LD:
            _check_quad_count(text, base_iri, quad_count)
        return parser, builder

    try:
        if syntax == RdfFormat.RDF_XML:
            text, prefixes, base = _preprocess_xml(text, source_name, base_iri)
        elif syntax == RdfFormat.JSON_LD:
            text = _preprocess_json(text, source_name)
        else:
            _check_triple_terms(text, source_name)
        has_markers = text is not original_text and (_EMPTY_LANGUAGE in text or _NUMBER_MARKER in text)
        if skip_invalid and is_line_based:
            text = _remove_invalid_lines(text, syntax, source_name)
        parser, builder = retry_leniently(parse_statements, text, syntax, base_iri)
    except SyntaxError as error:
        if syntax == RdfFormat.RDF_XML:
            error.lineno = _find_xml_error_line(text, base_iri)
        elif syntax == RdfFormat.JSON_LD:
            error.lineno, error.offset = _find_json_error_line(text, base_iri, error.msg), None
        hint = "; --skip-invalid reads the other lines" * is_line_based
        cause = restore_term(_format_cause(error, syntax)) + hint
        raise InputError(cause, source_name, error.lineno, error.offset) from None

    if syntax != RdfFormat.RDF_XML:
        prefixes = {prefix: restore_term(iri) for prefix, iri in sorted(parser.prefixes.items())}
        base = parser.base_iri if parser.base_iri != base_iri else base
        base = base and restore_term(base)
    metadata = Metadata(format=name, relation="first", prefixes=prefixes or None, base=base or None)
    document, duplicate_count = builder.build()
    if default_base and default_base.is_used:
        references = default_base.find_original_references(set(document.symbols.values))
        paths = {default_base.path: True}
        metadata = replace(metadata, relative_paths=paths, iri_spellings=references or None)
    symbols = _anonymize_blank_nodes(document.symbols, source_name, syntax)
    return ReadResult(replace(document, symbols=symbols, metadata=metadata), duplicate_count)


read_ntriples = partial(read_rdf, "ntriples")
read_nquads = partial(read_rdf, "nquads")
read_turtle = partial(read_rdf, "turtle")
read_trig = partial(read_rdf, "trig")
read_rdfxml = partial(read_rdf, "rdfxml")
read_jsonld = partial(read_rdf, "jsonld")


def _format_cause(error: SyntaxError, syntax: RdfFormat) -> str:
    cause = f"not valid {syntax.name}: {describe_error(error)}"
    if match := _INVALID_IRI_CHARACTER.search(cause):
        cause += f"; write it as {quote(match[1], safe='')} in every IRI"
    return cause


def _remove_invalid_lines(text: str, syntax: RdfFormat, source_name: str) -> str:
    """Return the N-Triples or N-Quads `text` without its invalid lines, and log each of them."""

    def find_error(lines: str) -> SyntaxError | None:
        try:
            retry_leniently(lambda lenient: deque(parse(lines, syntax, lenient=lenient), 0), lines, syntax)
        except SyntaxError as error:
            return error
        return None

    lines = re.split(r"\r\n?|\n", text)
    for start in range(0, len(lines), _LINES_PER_BLOCK):
        block = lines[start : start + _LINES_PER_BLOCK]
        for index, line in enumerate(block, start) if find_error("\n".join(block)) else ():
            if error := find_error(line):
                cause = _format_cause(error, syntax)
                report_invalid(InputError(cause, source_name, index + 1, error.offset), skip_invalid=True)
                lines[index] = ""
    return "\n".join(lines)


def _anonymize_blank_nodes(symbols: SymbolTable, source_name: str, syntax: RdfFormat) -> SymbolTable:
    """Mark the blank nodes as anonymous, and number the unlabeled ones in order of appearance."""
    terms: list[Any] = list(symbols.values)
    for term in terms:
        if term[1] == "<" and " _:" in _QUOTED.sub("", term):
            raise InputError(f"a blank node inside a triple term cannot be read: {term}", source_name)
    is_blank = np.array([term[0] == "_" for term in terms], np.bool_)
    blanks = np.flatnonzero(is_blank).tolist()
    names = [terms[symbol][2:] for symbol in blanks]
    # A line-based syntax has no generated labels, and a label must be the same in every chunk of a file.
    if syntax not in LINE_SYNTAXES:
        names = assign_labels(
            [None if _GENERATED_LABEL.fullmatch(f"_:{name}") else name for name in names], "b"
        )
    for symbol, label in zip(blanks, names, strict=True):
        terms[symbol] = label
    return SymbolTable(terms, is_blank)


def _check_triple_terms(text: str, source_name: str) -> None:
    """Raise `InputError` if `text` nests triple terms too deep, which would crash the parser."""
    depth = 0
    for token in _BRACKET_OR_OPAQUE.finditer(text) if text.count("<<(") > NESTING_LIMIT else ():
        depth += bool(token[1]) - bool(token[2])
        if depth > NESTING_LIMIT:
            cause = f"triple terms are nested more than {NESTING_LIMIT} deep, which is the limit"
            raise InputError(cause, source_name, text.count("\n", 0, token.start()) + 1)


def _decode_xml(content: bytes, source_name: str) -> str:
    """Decode `content` with the encoding that its byte order mark or XML declaration states."""
    declaration = _DECLARED_ENCODING.match(content)
    encoding = declaration[1].decode() if declaration else None
    has_utf16_mark = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        return decode_text(content, source_name, "UTF-16" if has_utf16_mark else encoding)
    except LookupError, UnicodeError:
        raise InputError(f"the encoding {encoding} is unknown; give --encoding", source_name, 1) from None


def _preprocess_xml(text: str, source_name: str, base: str | None) -> tuple[str, dict[str, str], str | None]:
    """Return `text` in a form that pyoxigraph parses correctly, and its root's prefixes and base.

    Raises `InputError` if the XML is not well-formed, exceeds a limit or needs an external entity.
    """
    text = re.sub(r"\r\n?", "\n", text)  # XML requires this, and pyoxigraph does not do it.
    parser = expat.ParserCreate()
    root: dict[str, str] = {}
    lengths: dict[str, int] = {}
    open_elements: list[None] = []
    has_unread_dtd = False

    def handle_unread_dtd() -> int:
        nonlocal has_unread_dtd
        has_unread_dtd = True
        return 1  # Continue parsing.

    def handle_start_element(_name: str, attributes: dict[str, str]) -> None:
        if not open_elements:
            root.update(attributes)
        elif len(open_elements) >= RDF_XML_NESTING_LIMIT:
            cause = f"elements are nested more than {RDF_XML_NESTING_LIMIT:,} deep, which is the limit"
            raise InputError(cause, source_name, parser.CurrentLineNumber)
        open_elements.append(None)

    def handle_entity(name: str, _is_parameter: bool, value: str | None, *_: object) -> None:
        if value is None:
            cause = f"the entity {name} is external, and nothing is ever fetched; put its text in the file"
            raise InputError(cause, source_name, parser.CurrentLineNumber)
        lengths[name] = len(value) + sum(lengths.get(inner, 0) for inner in _REFERENCE.findall(value))
        if lengths[name] > ENTITY_LIMIT:
            cause = f"the entity {name} stands for more than {ENTITY_LIMIT:,} characters"
            raise InputError(cause, source_name, parser.CurrentLineNumber)

    parser.StartElementHandler, parser.EntityDeclHandler = handle_start_element, handle_entity
    parser.NotStandaloneHandler = handle_unread_dtd
    parser.EndElementHandler = lambda _name: open_elements.pop()
    try:
        parser.Parse(text, True)
        # With a DTD that is not read, expat drops a reference to an undeclared entity silently.
        for reference in _REFERENCE.finditer(text) if has_unread_dtd else ():
            if reference[1] not in (*lengths, "amp", "lt", "gt", "quot", "apos"):
                cause = f"the entity {reference[1]} is not declared in the file, and nothing is ever fetched"
                raise InputError(cause, source_name, text.count("\n", 0, reference.start()) + 1)
        if _needs_normalizing(text, len(lengths), parser.intern):
            text = _XmlNormalizer(base).normalize_text(text)
    except expat.ExpatError as error:
        cause = f"not valid XML: {expat.ErrorString(error.code)}"
        raise InputError(cause, source_name, error.lineno, error.offset + 1) from None
    prefixes = {key[6:]: iri for key, iri in sorted(root.items()) if key.partition(":")[0] == "xmlns"}
    text = re.sub(r"\A<\?xml\s[^>]*>", lambda match: "\n" * match[0].count("\n"), text)  # It is decoded.
    return text, prefixes, root.get("xml:base")


def _needs_normalizing(text: str, entity_count: int, names: dict[str, str]) -> bool:
    """Return whether `text`, with these element and attribute `names`, needs `_XmlNormalizer`."""
    if (start := text.find("<!DOCTYPE")) >= 0:
        doctype = _SIMPLE_DOCTYPE.match(text, start)
        if not doctype or doctype[0].count("<!ENTITY") != entity_count:
            return True
    has_unqualified = any(name in names for name in _UNQUALIFIED_ATTRIBUTES)
    return has_unqualified or any(pattern.search(text) for pattern in _MISPARSED_ATTRIBUTES)


class _XmlNormalizer:
    """Rewrites RDF/XML, line for line, without a DTD, XML literal, relative base or empty language."""

    def __init__(self, base: str | None) -> None:
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.namespace_prefixes = parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start_element, self._end_element
        parser.StartNamespaceDeclHandler = self._declare_namespace
        parser.CharacterDataHandler = lambda data: self._write_text(escape(data, {"\r": "&#13;"}))
        self._output: list[str] = []
        self._line = 1
        self._bases = [base]
        self._declarations: dict[str, str] = {}
        self._literal_scopes: list[dict[str, str]] = []
        """The namespaces declared at each open element of an XML literal, its property element first."""

    def normalize_text(self, text: str) -> str:
        self._parser.Parse(text, True)
        return "".join(self._output)

    def _declare_namespace(self, prefix: str | None, iri: str | None) -> None:
        self._declarations[f"xmlns:{prefix}" if prefix else "xmlns"] = iri or ""

    def _write_text(self, text: str) -> None:
        self._line += text.count("\n")
        self._output.append(escape(text) if self._literal_scopes else text)

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        declarations, self._declarations = self._declarations, {}
        if self._literal_scopes:
            return self._start_literal_element(name, attributes)
        base, is_literal, written = self._bases[-1], False, {}
        for key, value in attributes.items():
            namespace, local_name, qualified_name = _split_name(key)
            if key in _UNQUALIFIED_ATTRIBUTES:
                namespace = declarations["xmlns:_rdf"] = _RDF
                qualified_name = f"_rdf:{key}"
            if (namespace, local_name) == (_RDF, "parseType") and value not in _NON_LITERAL_PARSE_TYPES:
                is_literal = True
                written[qualified_name.removesuffix(local_name) + "datatype"] = f"{_RDF}XMLLiteral"
            elif qualified_name == "xml:base":
                written[qualified_name] = base = resolve_iri(value, base)
            else:
                written[qualified_name] = value or _EMPTY_LANGUAGE * (qualified_name == "xml:lang")
        self._write_text("\n" * (self._parser.CurrentLineNumber - self._line))
        self._write_text(_format_start_tag(name, declarations | written))
        self._bases.append(base)
        if is_literal:
            self._literal_scopes.append({"xmlns": "", "xmlns:xml": "http://www.w3.org/XML/1998/namespace"})

    def _start_literal_element(self, name: str, attributes: dict[str, str]) -> None:
        """As in rdflib, an element declares the namespaces that it uses and no ancestor declares."""
        scope, declarations = self._literal_scopes[-1], {}
        names = [name, *(key for key in attributes if " " in key)]
        for namespace, _, qualified_name in map(_split_name, names):
            key = f"xmlns:{qualified_name.rpartition(':')[0]}".removesuffix(":")
            if scope.get(key) != namespace:
                declarations[key] = namespace
        self._literal_scopes.append(scope | declarations)
        written = {_split_name(key)[2]: value for key, value in attributes.items()}
        self._write_text(_format_start_tag(name, declarations | written))

    def _end_element(self, name: str) -> None:
        del self._literal_scopes[-1:]
        if not self._literal_scopes:
            self._bases.pop()
        elif re.fullmatch(r"&lt;[^/].*(?<!/)&gt;", self._output[-1]):  # The start tag of an empty element.
            self._output[-1] = self._output[-1].removesuffix("&gt;") + "/&gt;"
            return
        self._write_text(f"</{_split_name(name)[2]}>")


def _split_name(name: str) -> tuple[str, str, str]:
    """Return the namespace, local name and qualified name of expat's `namespace local prefix`."""
    namespace, local_name, *prefix = name.split(" ") if " " in name else ("", name)
    return namespace, local_name, ":".join([*prefix, local_name])


def _format_start_tag(name: str, attributes: dict[str, str]) -> str:
    entities = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}
    pairs = "".join([f' {key}="{escape(value, entities)}"' for key, value in attributes.items()])
    return f"<{_split_name(name)[2]}{pairs}>"


class _LineStream(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        return self.readline(size)


def _find_xml_error_line(text: str, base: str | None) -> int:
    """Return the line that the parser has reached when it rejects `text`."""
    stream = _LineStream(text.encode())
    with suppress(SyntaxError):
        validate_text(stream, RdfFormat.RDF_XML, base)
    return stream.getvalue().count(b"\n", 0, max(stream.tell() - 1, 0)) + 1


def _preprocess_json(text: str, source_name: str) -> str:
    """Return `text` with `_NUMBER_MARKER` where it is needed.

    Raises `InputError` for invalid or too deep JSON, a remote context, or a keyword that a processor drops.
    """
    literals = _check_document(text, source_name)
    if not literals:
        return text
    # To learn which numbers are in JSON literals, each inexact one is replaced by its offset.
    numbers = {
        str(match.start()): match[1]
        for match in _STRING_OR_LONG_NUMBER.finditer(text)
        if match[1] and Decimal(match[1]) != Decimal(repr(float(match[1])))
    }

    def mark_numbers(replacements: dict[str, str]) -> str:
        return _STRING_OR_LONG_NUMBER.sub(
            lambda m: f'"{_NUMBER_MARKER}{value}"' if (value := replacements.get(str(m.start()))) else m[0],
            text,
        )

    literals = _check_document(mark_numbers({offset: offset for offset in numbers}), source_name)
    offsets = set(re.findall(rf'"{_NUMBER_MARKER}(\d+)"', json.dumps(literals)))
    marked = mark_numbers({offset: number for offset, number in numbers.items() if offset in offsets})
    # `_check_document` ignores the scope of a term, so a marked number may be an ordinary value after all.
    quads = parse(marked, RdfFormat.JSON_LD, base_iri=INPUT_ROOT, lenient=True) if offsets else ()
    return text if any(str(quad.object).startswith(f'"{_NUMBER_MARKER}') for quad in quads) else marked


def _check_document(text: str, source_name: str) -> list[Any]:
    """Check the contexts and keys of `text`, and return its JSON literals, whose keys are not JSON-LD."""
    try:
        root = json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", source_name, error.lineno, error.colno) from None
    except RecursionError:
        raise InputError(_TOO_DEEP, source_name) from None
    aliases: dict[str, str] = {}
    json_terms: set[str] = set()
    literals = []
    may_drop_keywords = _UNCOMMON_KEYWORD.search(text)
    for nodes in _iter_levels(root, source_name):
        contexts = [{"@context": node.pop("@context")} for node in nodes if "@context" in node]
        for definitions in chain.from_iterable(_iter_levels(contexts, source_name)):
            for address in _list_remote_contexts(definitions):
                cause = f"the context {address} is remote, and nothing is ever fetched; put it in the file"
                raise InputError(cause, source_name, _find_string_line(address, text))
            for term, value in definitions.items():
                definition = value if type(value) is dict else {"@id": value}
                if definition.get("@type") == "@json":
                    json_terms.add(term)
                elif term[:1] != "@" and _KEYWORD.fullmatch(str(definition.get("@id"))):
                    aliases[term] = definition["@id"]
        for key in "@value", *(term for term in aliases if aliases[term] == "@value"):
            literals += [node.pop(key) for node in nodes if key in node and "@json" in node.values()]
        for node in nodes if json_terms else ():
            literals += [node.pop(key) for key in json_terms.intersection(node)]
        for node in nodes if may_drop_keywords else ():
            _check_keywords({aliases.get(key, key): value for key, value in node.items()}, text, source_name)
    deque(_iter_levels(literals, source_name), maxlen=0)
    return literals


def _iter_levels(root: Any, source_name: str) -> Iterator[list[dict[str, Any]]]:
    """Yield the objects at each depth of `root`. A member that the caller removes is not visited."""
    level: list[Any] = [[root]]
    for _ in range(NESTING_LIMIT):
        items = list(chain.from_iterable(level))
        yield (objects := [item for item in items if type(item) is dict])
        if not (level := [*map(dict.values, objects), *(item for item in items if type(item) is list)]):
            return
    raise InputError(_TOO_DEEP, source_name)


def _check_keywords(node: dict[str, Any], text: str, source_name: str) -> None:
    if node.get("@direction") and not node.get("@language"):
        raise InputError(_LOST_DIRECTION, source_name, _find_string_line(node["@direction"], text))
    types = node["@type"] if type(node.get("@type")) is list else [node.get("@type")]
    for name in *node, node.get("@id"), *(name for name in types if name != "@json"):
        if type(name) is str and name not in _NODE_KEYWORDS and _KEYWORD.fullmatch(name):
            cause = f'"{name}" is not a keyword of a node, so its data would be lost; remove the @'
            raise InputError(cause, source_name, _find_string_line(name, text))


def _check_quad_count(text: str, base: str | None, quad_count: int) -> None:
    """Raise `SyntaxError` if `text` states more than the `quad_count` quads that the parser returned."""
    parse_leniently = partial(parse, base_iri=base, lenient=True)
    _check_directions(text, base)
    with suppress(SyntaxError):  # This is twice as fast, but rejects a @context or @type that is not first.
        if sum(1 for _ in parse_leniently(text, RdfFormat.STREAMING_JSON_LD)) == quad_count:
            return
    if sum(1 for _ in parse_leniently(text, RdfFormat.JSON_LD)) > quad_count:
        raise SyntaxError("an IRI or language tag is not valid, so its data would be lost")


def _check_directions(text: str, base: str | None) -> None:
    """Raise `SyntaxError` if a context gives a direction to a string that has no language."""
    if "@direction" in text:
        probe = f'{{"@context": {{"@language": "{_PROBE_LANGUAGE}"}}, "@graph": {text}}}'
        for quad in parse(probe, RdfFormat.JSON_LD, base_iri=base, lenient=True):
            if str(quad.object).endswith((f"{_PROBE_LANGUAGE}--ltr", f"{_PROBE_LANGUAGE}--rtl")):
                raise SyntaxError(_LOST_DIRECTION)


def _find_json_error_line(text: str, base: str | None, message: str) -> int:
    """Return the line of the member of `text` that causes the error `message`, which has no position.

    Each array or object in turn is cut to its shortest prefix that gives the same error.
    """

    def has_error(members: list[Any], length: int) -> bool:
        value.clear()
        if type(value) is list:
            value.extend(members[:length])
        else:
            value.update(
                [pair for index, pair in enumerate(members) if index < length or pair[0] == "@context"]
            )
        try:
            validate_text(cut_text := json.dumps(root), RdfFormat.JSON_LD, base)
            _check_directions(cut_text, base)
        except SyntaxError as error:
            return error.msg == message
        return False

    root = value = json.loads(text, parse_int=float)
    path: list[str | int] = []
    while type(value) in (list, dict) and value:
        members = list(value.items() if type(value) is dict else value)
        length = bisect_left(range(len(members)), True, key=partial(has_error, members))
        has_error(members, length)
        if length == 0:
            break
        step, value = members[length - 1] if type(value) is dict else (length - 1, members[length - 1])
        path.append(step)
    return locate_json_path(text, tuple(path))[0]


def _list_remote_contexts(item: dict[str, Any]) -> list[str]:
    contexts = item.get("@context")
    references = contexts if isinstance(contexts, list) else [contexts]
    return [context for context in (*references, item.get("@import")) if isinstance(context, str)]


def _find_string_line(string: str, text: str) -> int | None:
    start = text.find(f'"{string}"')
    return text.count("\n", 0, start) + 1 if start >= 0 else None
