"""Symbols and the figures of rules as short text for reports and diagrams."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence

from ubercrunch.analysis.schema import get_local_name, is_iri, is_literal
from ubercrunch.core.document import Document
from ubercrunch.formats.kb.tokenizer import format_token

type SymbolFormatter = Callable[[Hashable], str]

_MAX_WIDTH = 48
_MAX_LISTED_RULES = 10
_NAMESPACED_IRI = re.compile(
    r"<(?=(?:[A-Za-z][\w+.-]*+://|urn:|tag:)[^>])(?:[^ <>]*[/#:])?(?P<local>[^ <>/#:]++)[/#:]*+>"
)
"""Does not match a tag such as `</b>`, a path or an email address, which are displayed unchanged."""
_COMMON_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
}


def format_short(value: Hashable) -> str:
    """Return `format_token(value)`, truncated, with an IRI as `:local_name` and no literal's datatype."""
    if isinstance(value, str) and (iri := _NAMESPACED_IRI.fullmatch(value)) and value.isprintable():
        return _truncate(f":{iri['local']}")
    is_rdf_literal = isinstance(value, str) and is_literal(value)
    return _truncate(get_local_name(str(value)) if is_rdf_literal else format_token(value))


def make_prefix_formatter(documents: Iterable[Document]) -> SymbolFormatter:
    """Return a variant of `format_short` that writes IRIs with the prefixes that `documents` declare."""
    namespaces: dict[str, str] = {}
    for document in documents:
        namespaces = (document.metadata.prefixes or {}) | namespaces
    if not namespaces:
        return format_short
    # A namespace gets its first prefix that is not empty.
    declarations = sorted((_COMMON_PREFIXES | namespaces).items(), key=lambda pair: not pair[0])
    prefixes = {f"<{iri}": prefix for prefix, iri in reversed(declarations) if prefix.isprintable()}
    longest_namespace = re.compile("|".join(map(re.escape, sorted(prefixes, key=len, reverse=True))))

    def format_with_prefix(value: Hashable) -> str:
        if not (isinstance(value, str) and is_iri(value) and value.isprintable()):
            return format_short(value)
        match = longest_namespace.match(value)
        return _truncate(f"{prefixes[match[0]]}:{value[match.end() : -1]}" if match else value)

    return format_with_prefix


def format_confidence(derived_count: int, exception_count: int) -> str:
    """Return a rule's confidence rounded down, so that 1.000 means no exceptions; "" without candidates."""
    candidate_count = derived_count + exception_count
    return f"{1000 * derived_count // candidate_count / 1000:.3f}" if candidate_count else ""


def format_rule_numbers(numbers: Sequence[int]) -> str:
    """Return `rule 3` or `rules 3, 5` for a message, with at most `_MAX_LISTED_RULES` of `numbers`."""
    listed, unlisted_count = numbers[:_MAX_LISTED_RULES], len(numbers) - _MAX_LISTED_RULES
    suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
    return f"rule{'s' * (len(numbers) > 1)} {', '.join(map(str, listed))}{suffix}"


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_WIDTH else f"{text[: _MAX_WIDTH - 13]}...{text[-10:]}"
