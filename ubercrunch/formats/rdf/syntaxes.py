"""What the RDF reader and writer share: the syntaxes, lenient validation, and relative IRIs.

Without a base, relative IRIs are resolved against the file's path among the inputs, not its path on disk.
"""

import re
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from operator import contains
from typing import IO
from urllib.parse import quote

from pyoxigraph import DefaultGraph, NamedNode, Quad, RdfFormat, parse

from ubercrunch.core.metadata import Metadata

SYNTAXES = {
    "ntriples": RdfFormat.N_TRIPLES,
    "nquads": RdfFormat.N_QUADS,
    "turtle": RdfFormat.TURTLE,
    "trig": RdfFormat.TRIG,
    "rdfxml": RdfFormat.RDF_XML,
    "jsonld": RdfFormat.JSON_LD,
}
LINE_SYNTAXES = (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS)
"""Each of their lines stands alone, and has no relative IRI."""
TREE_SYNTAXES = (RdfFormat.JSON_LD, RdfFormat.RDF_XML)
"""A file in these syntaxes is one tree, so it cannot be written in chunks."""

INPUT_ROOT = "file:///input"
_MAX_PARENT_STEPS = 30
_RESOLVED_IRI = re.compile(rf"{INPUT_ROOT}(?:-up(\d\d?)|-(root|host))?/([^?#]*)(.*)")
_STRING_OR_RESOLVED_IRI = re.compile(rf'"(?:[^"\\]|\\.)*+"|<({INPUT_ROOT}[^>]*)>')
_DELIMITED_TOKEN = re.compile(r"""(?<=[<"'])[^<>"'\\\s]*+(?=[>"'])""")
_NEEDS_DOT_SEGMENT = re.compile(r"$|[/@]|[^/]*:")
_BLANK_NODE = re.compile(r"(?<!\S)_:\S+")
_IRI_OR_LANGUAGE_TAG = re.compile(
    r"""<[^<>"\s]*+>|\\%|(?<=["'])@[A-Za-z]++(?:-[A-Za-z0-9]++)*+(?:--ltr|--rtl)?"""
)
_STRAY = re.compile(r"(^<[^/]*//(?:[^/@]*@)?\[[0-9A-Fa-f:.]*\])|[][]|%(?![0-9A-Fa-f]{2})")
"""A square bracket that is not around an IPv6 address, or a `%` that encodes nothing."""


def is_absolute_iri(text: str) -> bool:
    """Return whether `text`, without angle brackets, is an absolute IRI by RFC 3987."""
    with suppress(ValueError):
        return NamedNode(text).value == text
    return False


def resolve_iri(reference: str, base: str | None) -> str:
    """Resolve `reference` against `base` without validating it. Raises `SyntaxError` if that fails."""
    triple = f"<a:s> <a:p> <{reference.replace('>', '%3E')}> ."
    return str(next(parse(triple, RdfFormat.TURTLE, base_iri=base, lenient=True)).object)[1:-1]


class DefaultBase:
    """Maps relative IRIs to `file:///input/`, the inputs' directory, or `file:///input-up1/` above it.

    The parser resolves against `placeholder`, whose path is deep enough for every `../` in the text.
    """

    def __init__(self, address: str, text: str) -> None:
        self._marker = "x-relative"
        while self._marker in text:
            self._marker += "0"
        self._depth = 2 + min(text.count(".."), _MAX_PARENT_STEPS)
        self._pattern = re.compile(f"{self._marker}://((?:{self._marker}/)*+)")
        self._text = text
        self.path = quote(address, errors="surrogateescape")
        self.placeholder = f"{self._marker}://{f'{self._marker}/' * (self._depth + 1)}{self.path}"
        self.is_used = False
        """Whether any restored term had a relative IRI."""

    def restore_term(self, term: str) -> str:
        """Return `term` with `file:///input` in place of the placeholder's directories."""
        return self._pattern.sub(self._get_root, term) if self._marker in term else term

    def restore_terms(self, terms: list[str]) -> list[str]:
        """Apply `restore_term` to `terms`, of which usually none is relative."""
        is_needed = any(map(contains, terms, repeat(self._marker)))
        return list(map(self.restore_term, terms)) if is_needed else terms

    def find_original_references(self, terms: Container[object]) -> dict[str, str]:
        """Return the reference to each IRI in `terms` that the text wrote in a longer form, such as `./x`."""
        tokens = set(_DELIMITED_TOKEN.findall(self._text))
        file_name = self.path.rpartition("/")[2]
        references = {}
        for token in sorted(tokens):
            if "./" in token or token.endswith(".") or token.startswith((file_name, INPUT_ROOT)):
                iri = self.restore_term(resolve_iri(token, self.placeholder))
                if f"<{iri}>" in terms and relativize_iri(iri, self.path) not in tokens:
                    references[iri] = token
        return references

    def _get_root(self, match: re.Match[str]) -> str:
        self.is_used = True
        segment_count = match[1].count("/")
        if segment_count < 2:  # The reference started with `//` or `/`.
            return f"{INPUT_ROOT}-{'root' if segment_count else 'host'}/"
        parent_steps = self._depth + 1 - segment_count
        return f"{INPUT_ROOT}-up{parent_steps}/" if parent_steps else f"{INPUT_ROOT}/"


def relativize_iri(iri: str, document_path: str = "") -> str:
    """Return the shortest reference to `iri` from `document_path`, or `iri` if it was absolute."""
    if not (match := _RESOLVED_IRI.fullmatch(iri)):
        return iri
    parent_steps, origin, path, suffix = match.groups("")
    if origin:
        return f"{'/' if origin == 'root' else '//'}{path}{suffix}"
    if document_path and path == document_path and not parent_steps:
        return suffix
    directories = document_path.split("/")[:-1]
    while directories and not parent_steps and path.startswith(f"{directories[0]}/"):
        path = path.removeprefix(f"{directories.pop(0)}/")
    prefix = "../" * (int(parent_steps or 0) + len(directories))
    return f"{prefix or './' * bool(_NEEDS_DOT_SEGMENT.match(path))}{path}{suffix}"


class IriRelativizer:
    """The inverse of `DefaultBase`, for the document that has `metadata`."""

    def __init__(self, metadata: Metadata | None = None) -> None:
        paths = metadata.relative_paths if metadata else None
        # Several inputs, or a file of version 0.3.0, have no single path. References start at the directory.
        self.path = next(iter(paths)) if isinstance(paths, dict) and len(paths) == 1 else ""
        self._references = (metadata.iri_spellings if metadata and self.path else None) or {}

    def convert_iri(self, iri: str) -> str:
        """Return `iri` as it was written."""
        return self._references.get(iri) or relativize_iri(iri, self.path)

    def convert_turtle(self, text: str) -> str:
        """Apply `convert_iri` to Turtle, TriG or SPARQL whose strings are all in double quotes."""
        return _STRING_OR_RESOLVED_IRI.sub(lambda m: f"<{self.convert_iri(m[1])}>" if m[1] else m[0], text)


def replace_stray_characters(iri: str, replace: Callable[[str], str]) -> str:
    """Apply `replace` to each `[`, `]` and `%` that RFC 3987 forbids in `iri`, which is in angle brackets."""
    return _STRAY.sub(lambda match: match[1] or replace(match[0]), iri)


def _mask_token(token: re.Match[str]) -> str:
    if token[0].startswith("@"):
        return "@en".ljust(len(token[0]))
    return replace_stray_characters(token[0], lambda _: "_")


def validate_text(source: str | IO[bytes], syntax: RdfFormat, base: str | None = None) -> None:
    """Raise `SyntaxError` unless `source` is valid, apart from what Turtle allows and the RFCs forbid.

    Real files have those: `[`, `]` or a stray `%` in an IRI, and a language tag such as `zh-classical`.
    """
    if isinstance(source, str) and syntax not in TREE_SYNTAXES:
        # A lenient parser accepts far more, so the strict one reads a masked copy with the same lines.
        deque(parse(_IRI_OR_LANGUAGE_TAG.sub(_mask_token, source), syntax, base_iri=base), maxlen=0)
        return
    for quad in parse(source, syntax, base_iri=base, lenient=True):
        if syntax == RdfFormat.JSON_LD and ":" not in (key := quad.predicate.value):
            raise SyntaxError(
                f'the key "{key}" has no IRI, so its data would be lost; define it or @vocab in @context'
            )
        try:
            validate_text(f"{quad} .", RdfFormat.N_QUADS)
        except SyntaxError as error:
            raise SyntaxError(f"{describe_error(error)} in {_BLANK_NODE.sub('[]', str(quad)):.300}") from None


def describe_error(error: SyntaxError) -> str:
    """Return the parser's message without its position."""
    return re.sub(r"^Parser error (?:at|between) line [^:]*: ", "", error.msg)


def retry_leniently[Result](
    action: Callable[[bool], Result], text: str, syntax: RdfFormat, base: str | None = None
) -> Result:
    """Return `action(False)`, or if that fails and `validate_text` accepts `text`, `action(True)`."""
    with suppress(SyntaxError):
        return action(False)
    validate_text(text, syntax, base)
    return action(True)


def iter_quad_terms(quads: Iterable[Quad], syntax: RdfFormat) -> Iterator[list[str]]:
    """Yield the subject, predicate, object and any graph name of each quad, in N-Triples syntax."""
    # Serializing a whole quad is much faster than fetching its terms.
    has_graphs = syntax.supports_datasets
    for quad in quads:
        terms = str(quad).split(" ", 2)
        if has_graphs and type(quad.graph_name) is not DefaultGraph:
            terms[2:] = terms[2].rsplit(" ", 1)
        yield terms
