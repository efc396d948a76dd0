"""Write RDF, and verify that the text parses back to the same statements."""

import json
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.parsers import expat
from xml.sax.saxutils import quoteattr, unescape

from pyoxigraph import RdfFormat, parse, serialize

from ubercrunch.core.arrays import Ids
from ubercrunch.core.document import Document, SymbolTable, get_values
from ubercrunch.errors import OutputError
from ubercrunch.formats.rdf.syntaxes import (
    INPUT_ROOT,
    LINE_SYNTAXES,
    SYNTAXES,
    TREE_SYNTAXES,
    DefaultBase,
    IriRelativizer,
    is_absolute_iri,
    iter_quad_terms,
    retry_leniently,
)
from ubercrunch.formats.streaming import SortedExpansion
from ubercrunch.formats.symbols import assign_labels

_PREFIX = re.compile(r"(?:[^\W\d_](?:[\w.-]*[\w-])?)?")
_TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
_BY_GRAPH_AND_SUBJECT = {3: [1, 0, 2], 4: [3, 1, 0, 2]}
_STATEMENTS_PER_CHUNK = 100_000
_UNNAMEABLE_CLASS = re.compile(
    rf"(?<=/22-rdf-syntax-ns)#type> (?=<(?:{INPUT_ROOT}[^>]*|[^>]*[^\w.>-][\d.-]*)> \.\n)", re.ASCII
)
_DISGUISED_TYPE = re.compile(r"(<[^\s<>]*type)\.disguised(?= )")
_IRI_ATTRIBUTE = re.compile(rf'( rdf:(?:about|resource|datatype)=)"({INPUT_ROOT}[^"]*)"')
_encode_json = json.JSONEncoder(ensure_ascii=False).encode

type _QuadTerms = list[str]
"""Subject, predicate, object and any graph name."""


class _IriAbbreviations(NamedTuple):
    prefixes: dict[str, str]
    base: str | None = None
    relativizer: IriRelativizer | None = None


def write_rdf(name: str, document: Document) -> Iterator[str]:
    """Yield the expansion of `document` in the syntax `name`, grouped by graph and subject."""
    syntax, metadata = SYNTAXES[name], document.metadata
    base = metadata.base if metadata.base and is_absolute_iri(metadata.base) else None
    is_relative = metadata.relative_paths and syntax not in LINE_SYNTAXES
    relativizer = IriRelativizer(metadata) if is_relative else None
    declared = (metadata.prefixes or {}).items()
    prefixes = {prefix: iri for prefix, iri in declared if _PREFIX.fullmatch(prefix) and is_absolute_iri(iri)}
    abbreviations = _IriAbbreviations(prefixes, None if relativizer else base, relativizer)
    chunk_size = None if syntax in TREE_SYNTAXES else _STATEMENTS_PER_CHUNK
    with SortedExpansion(document, _BY_GRAPH_AND_SUBJECT) as expansion:
        terms = _format_symbols(document.symbols, expansion.keys.order)
        statements = expansion.iter_formatted(terms, "_:{}".format)
        yield _serialize_chunk(
            _arrange_statements(list(islice(statements, chunk_size)), syntax), syntax, abbreviations
        )
        while chunk := list(islice(statements, chunk_size)):
            yield _serialize_chunk(_arrange_statements(chunk, syntax), syntax, abbreviations)
    # Declared any earlier, the base would resolve the relative IRIs.
    if relativizer and base and syntax not in TREE_SYNTAXES:
        yield relativizer.convert_turtle(f"@base <{base}> .\n")


def write_rdfxml(document: Document) -> Iterator[bytes]:
    """RDF/XML is read as bytes, to apply its declared encoding, so it is written as bytes too."""
    return map(str.encode, write_rdf("rdfxml", document))


write_ntriples = partial(write_rdf, "ntriples")
write_nquads = partial(write_rdf, "nquads")
write_turtle = partial(write_rdf, "turtle")
write_trig = partial(write_rdf, "trig")
write_jsonld = partial(write_rdf, "jsonld")


def _serialize_chunk(
    statements: list[_QuadTerms], syntax: RdfFormat, abbreviations: _IriAbbreviations
) -> str:
    # A prefix can change what an IRI means, as `mailto` would in JSON-LD. Then none is used.
    plain = _IriAbbreviations({})
    for attempt in abbreviations, abbreviations._replace(prefixes={}), plain:
        if (text := _serialize_verified(statements, syntax, attempt)) is not None:
            return text
    while len(statements) > 1:
        half = statements[: len(statements) // 2]
        statements = half if _serialize_verified(half, syntax, plain) is None else statements[len(half) :]
    if _serialize_verified(statements, RdfFormat.N_QUADS, plain) is None:
        cause = "RDF needs a predicate, a subject and an object, each in canonical N-Triples syntax"
    else:
        cause = "this syntax cannot represent one of its terms; Turtle and TriG can"
    subject, predicate, *rest = statements[0]
    raise _create_write_error([predicate, subject, *rest], syntax, cause)


def _format_symbols(symbols: SymbolTable, order: Ids) -> list[str]:
    named_count = len(symbols) - int(symbols.is_anonymous.sum())
    values = get_values(symbols, order)
    # A named symbol that looks like a blank node must not turn into one.
    terms = [repr(term) if term.startswith("_:") else term for term in map(str, values[:named_count])]
    return terms + [f"_:{label}" for label in assign_labels(values[named_count:], "b")]


def _arrange_statements(lines: list[list[str]], syntax: RdfFormat) -> list[_QuadTerms]:
    """Return `lines`, which are sorted by length, as quads. Each subject's types come first."""
    for length, group in groupby(lines, len):
        example = next(group)
        if length not in (3, 4):
            cause = "an RDF statement has three symbols, or four with its graph"
            raise _create_write_error(example, syntax, cause)
        if length == 4 and not syntax.supports_datasets and example[0].startswith("<"):
            cause = "a fourth symbol names a graph; use N-Quads, TriG or JSON-LD"
            raise _create_write_error(example, syntax, cause)
    statements = [[s, p, *rest] for p, s, *rest in lines]
    return sorted(statements, key=lambda terms: (terms[3:], terms[0], terms[1] != _TYPE))


def _serialize_verified(
    statements: list[_QuadTerms], syntax: RdfFormat, abbreviations: _IriAbbreviations
) -> str | None:
    """Return `statements` in `syntax`, or None if that text would parse to other statements."""
    nquads = "".join([f"{' '.join(terms)} .\n" for terms in statements])
    relativizer = abbreviations.relativizer
    if relativizer and syntax == RdfFormat.RDF_XML and any(INPUT_ROOT in terms[1] for terms in statements):
        return None  # A namespace cannot be relative, and an IRI must be the same in every position.

    def write_verified(is_lenient: bool) -> str | None:
        is_nquads = syntax in LINE_SYNTAXES
        text = nquads if is_nquads else _convert_nquads(nquads, syntax, abbreviations, is_lenient)
        read_as = RdfFormat.STREAMING_JSON_LD if syntax == RdfFormat.JSON_LD else syntax  # Twice as fast.
        path = unquote(relativizer.path, errors="surrogateescape") if relativizer else None
        base = None if path is None else DefaultBase(path, text)
        quads = parse(text, read_as, base_iri=base.placeholder if base else None, lenient=is_lenient)
        parsed = iter_quad_terms(quads, syntax)
        if base:
            parsed = map(base.restore_terms, parsed)
        return text if set(map(tuple, parsed)) == set(map(tuple, statements)) else None

    try:
        return retry_leniently(write_verified, nquads, RdfFormat.N_QUADS)
    except SyntaxError, ValueError, OSError, expat.ExpatError:
        return None


def _convert_nquads(
    nquads: str, syntax: RdfFormat, abbreviations: _IriAbbreviations, is_lenient: bool
) -> str:
    """Convert `nquads` to `syntax`. The base is only declared, since parsers disagree on relative IRIs."""
    prefixes, base, relativizer = abbreviations
    if syntax == RdfFormat.RDF_XML:
        return _serialize_xml(nquads, prefixes, base, relativizer, is_lenient)
    if relativizer and relativizer.path and f"<{(file_iri := f'{INPUT_ROOT}/{relativizer.path}')}" in nquads:
        # A shorter prefix would put the input's file name into a local name.
        prefixes = {n: iri for n, iri in prefixes.items() if not file_iri[:-1].startswith(iri)}
    quads = parse(nquads, RdfFormat.N_QUADS, lenient=is_lenient)
    text = (serialize(quads, format=syntax, prefixes=prefixes) or b"").decode().removesuffix("\n") + "\n"
    if syntax == RdfFormat.JSON_LD:
        return _compact_json(text, prefixes, base, relativizer)
    if relativizer:
        return relativizer.convert_turtle(text)
    return f"@base <{base}> .\n{text}" if base else text


def _create_write_error(statement: _QuadTerms, syntax: RdfFormat, cause: str) -> OutputError:
    return OutputError(f"cannot write `{' '.join(statement):.300}` as {syntax.name}: {cause}")


def _serialize_xml(
    nquads: str,
    prefixes: dict[str, str],
    base: str | None,
    relativizer: IriRelativizer | None,
    is_lenient: bool,
) -> str:
    """Return the triples of `nquads` as RDF/XML. Raises `ExpatError` if XML cannot represent them."""
    # The library makes an element of any class, even an invalid XML name, unless rdf:type is disguised.
    quads = parse(_UNNAMEABLE_CLASS.sub("#type.disguised> ", nquads), RdfFormat.N_QUADS, lenient=is_lenient)
    prefixes = {
        name: iri for name, iri in prefixes.items() if not (relativizer and iri.startswith(INPUT_ROOT))
    }
    text = (serialize(quads, format=RdfFormat.RDF_XML, prefixes=prefixes) or b"").decode() + "\n"
    text = _DISGUISED_TYPE.sub(r"\1", text).replace("\r", "&#13;")
    if relativizer:
        text = _IRI_ATTRIBUTE.sub(
            lambda match: match[1] + quoteattr(relativizer.convert_iri(unescape(match[2], {"&apos;": "'"}))),
            text,
        )
    elif base:
        text = text.replace("<rdf:RDF ", f"<rdf:RDF xml:base={quoteattr(base)} ", 1)
    expat.ParserCreate(namespace_separator=" ").Parse(text, True)
    return text


def _compact_json(
    expanded: str, prefixes: dict[str, str], base: str | None, relativizer: IriRelativizer | None
) -> str:
    """Return `expanded` JSON-LD as an indented document with a context and compact IRIs."""
    context = {name: iri for name, iri in prefixes.items() if name and iri[-1] in ":/?#[]@"}
    if relativizer:
        context = {name: iri for name, iri in context.items() if not iri.startswith(INPUT_ROOT)}
    longest_first = sorted(context.items(), key=lambda pair: -len(pair[1]))
    relative_keys: dict[str, str] = {}
    type_names = set(re.findall(r'"@type":"[^"]*/(\w+)"', expanded)) if relativizer else set()

    @cache
    def format_iri(iri: str) -> str:
        if relativizer and iri.startswith(INPUT_ROOT):
            reference = relativizer.convert_iri(iri)
            # A type that equals a term would be expanded as that term.
            return _encode_json(f"./{reference}" if reference in context else reference)
        compact_iris = (f"{name}:{iri[len(ns) :]}" for name, ns in longest_first if iri.startswith(ns))
        return _encode_json(next(compact_iris, iri))

    @cache
    def format_key(iri: str) -> str:
        if not (relativizer and iri.startswith(INPUT_ROOT)):
            return format_iri(iri)
        name = re.sub(r"\W", "_", re.split("[#/]", iri)[-1]) or "_"
        while name in relative_keys or name in context or name in type_names:
            name += "_"
        # Without `./`, the reference could equal a term.
        relative_keys[name] = re.sub(r"^(?=\w+$)", "./", relativizer.convert_iri(iri))
        return _encode_json(name)

    # Python's own indenting is several times slower than formatting each object as it is decoded.
    def format_object(members: list[tuple[str, Any]]) -> str:
        if len(members) == 1 and members[0][0] == "@id":
            return f'{{\n  "@id": {format_iri(members[0][1])}\n}}'
        lines = []
        for key, value in members:
            if type(value) is list:
                text = value[0] if len(value) == 1 and key != "@graph" else _format_block("[", value, "]")
            elif key == "@value" and len(members) == 1:
                return _encode_json(value)
            else:
                text = format_iri(value) if key in ("@id", "@type") else _encode_json(value)
            lines.append(f"{format_key(key)}: {text}")
        return _format_block("{", lines, "}")

    graph = _format_block("[", json.loads(expanded, object_pairs_hook=format_object), "]")
    contexts: Any = {"@base": base, **context} if base and not relativizer else context
    # A key cannot be relative, but `@vocab` can, and a term keeps the one it was defined under.
    if relative_keys:
        terms = [{"@vocab": reference, name: {"@id": ""}} for name, reference in relative_keys.items()]
        contexts = [*chain.from_iterable((term, {"@vocab": None}) for term in terms), context]
    declared = json.dumps(contexts, ensure_ascii=False, indent=2)
    return _format_block("{", [f'"@context": {declared}', f'"@graph": {graph}'], "}") + "\n"


def _format_block(opening: str, items: list[str], closing: str) -> str:
    inner = ",\n".join(items).replace("\n", "\n  ")
    return f"{opening}\n  {inner}\n{closing}" if items else opening + closing
