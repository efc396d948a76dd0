"""Read and write an ontology as JSON, in the sections that schema.json describes."""

import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np

from ubercrunch.core.arrays import Ids, Rows, Terms, count_rows, invert_order, merge_tables, sort_rows
from ubercrunch.core.document import (
    Anonymous,
    Call,
    Definition,
    Document,
    Parameter,
    Rule,
    Statement,
    collect_constants,
    get_values,
    sort_used_symbols,
)
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, OutputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.definitions import (
    DefinitionError,
    normalize_calls,
    validate_argument_count,
    validate_bodies,
    validate_rule,
    validate_signatures,
)
from ubercrunch.formats.graphs.vertex_ids import pack_vertex_ids
from ubercrunch.formats.hierarchies import (
    JsonPath,
    SchemaError,
    convert_json,
    deserialize_hierarchies,
    serialize_hierarchies,
)
from ubercrunch.formats.kb.writer import stringify_names
from ubercrunch.formats.symbols import DocumentBuilder, decode_value, encode_value
from ubercrunch.formats.tabular.json import parse_json
from ubercrunch.parallel import pause_garbage_collector

VERSION_KEY, VERSION = "ubercrunch", 2
"""The newest format version. A file has the oldest version that holds its content."""

_RULES_VERSION = 2
_ENCODED_KEY = json.dumps(VERSION_KEY).encode()
_OPENING = re.compile(rb"\s*\{\s*(%b\s*:)?" % _ENCODED_KEY)
_SEPARATORS = re.compile(r"[\s,:]*")
_decode_at = json.JSONDecoder(parse_int=str).raw_decode
_encode_unescaped = json.JSONEncoder(ensure_ascii=False).encode


def is_ontology_json(content: bytes) -> bool:
    """Return whether `content` has the top-level `VERSION_KEY`. If it is first, the rest may be missing."""
    opening = _OPENING.match(content)
    if opening is None or _ENCODED_KEY not in content:
        return False
    try:
        return bool(opening[1]) or VERSION_KEY in json.loads(content)
    except ValueError, RecursionError:
        return False  # The reader of JSON records reports the syntax error.


@pause_garbage_collector()
def read_ontology_json(text: str, source_name: str) -> ReadResult:
    """Parse `text`. Raises `InputError` with the position and cause of an error."""
    try:
        return _OntologyJsonReader().read(parse_json(text, source_name, None))
    except SchemaError as error:
        raise InputError(str(error), source_name, *locate_json_path(text, error.path)) from None


def write_ontology_json(document: Document, summary: str | None = None) -> Iterator[str]:
    """Return the JSON text of `document`, a line for each statement and call, in canonical order."""
    formatter = _OntologyJsonFormatter(document := pack_vertex_ids(document))
    try:
        headers = json.dumps(dict(sorted(document.metadata.to_headers().items())), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise OutputError(f"cannot write the headers as JSON: {error}") from None
    rules = format_json_array(map(formatter.format_rule, document.rules), 1)
    sections = {
        VERSION_KEY: str(_RULES_VERSION if document.rules else 1),
        "headers": headers,
        **({} if summary is None else {"summary": summary}),
        **({"rules": rules} if document.rules else {}),
        "concepts": format_json_array(map(formatter.format_concept, document.definitions), 1),
        "calls": format_json_array(formatter.format_calls(document.calls), 1),
        "statements": format_json_array(formatter.format_statements(document.statements), 1),
        "exceptions": format_json_array(formatter.format_statements(document.exceptions), 1),
    }
    if hierarchies := serialize_hierarchies(document.hierarchies):
        sections["hierarchies"] = format_json_array(map(_format_hierarchy, hierarchies), 1)
    return iter([format_json_object(sections, 0), "\n"])


def locate_json_path(text: str, path: JsonPath) -> tuple[int, int]:
    """Return the 1-based line and column of the value at `path` in the well-formed JSON `text`."""

    def skip_separators(offset: int) -> int:
        return match.end() if (match := _SEPARATORS.match(text, offset)) else offset

    offset = skip_separators(0)
    for step in path:
        offset, skipped_count = skip_separators(offset + 1), 0
        while skipped_count != step:
            value, end = _decode_at(text, offset)
            offset, skipped_count = skip_separators(end), skipped_count + 1
            if skipped_count % 2 and isinstance(step, str) and value == step:  # Keys and values alternate.
                break
    lines = re.split(r"\r\n?|\n", text[:offset])
    return len(lines), len(lines[-1]) + 1


def format_json_array(items: Iterable[str], depth: int) -> str:
    """Return an array of the serialized `items`, one a line, at the indentation level `depth`."""
    return _format_block("[", items, "]", depth)


def format_json_object(fields: dict[str, str], depth: int) -> str:
    """Return an object of `fields`, whose values are serialized, at the indentation level `depth`."""
    return _format_block("{", (f'"{key}": {value}' for key, value in fields.items()), "}", depth)


_StatementJson = Annotated[list[Any], msgspec.Meta(min_length=1)]


class _RuleJson(msgspec.Struct, forbid_unknown_fields=True):
    head: _StatementJson
    body: Annotated[list[_StatementJson], msgspec.Meta(min_length=1)]
    inequalities: list[Annotated[list[Any], msgspec.Meta(min_length=2, max_length=2)]] = []


class _CallJson(msgspec.Struct, forbid_unknown_fields=True):
    concept: str
    arguments: list[Any]


class _BodyJson(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    calls: list[_CallJson] = []
    statements: list[_StatementJson] = []
    exceptions: list[_StatementJson] = []


class _ConceptJson(_BodyJson):
    name: str
    parameters: list[str] = []


class _OntologyJson(_BodyJson):
    version: int = msgspec.field(name=VERSION_KEY)
    schema: str = msgspec.field(name="$schema", default="")
    headers: dict[str, Any] = {}
    summary: dict[str, Any] = {}
    """Derived from the other sections, and so ignored."""
    rules: list[_RuleJson] = []
    concepts: list[_ConceptJson] = []
    hierarchies: list[Any] = []


class _OntologyJsonReader:
    """Converts untrusted JSON data to a document. Raises `SchemaError`."""

    def __init__(self) -> None:
        self._builder = DocumentBuilder()
        self._definitions: list[Definition] = []
        self._indices: dict[str, int] = {}

    def read(self, data: Any) -> ReadResult:
        _check_version(data)
        root = convert_json(data, _OntologyJson)
        for key in root.headers:
            if key.split() != [key] or key in (VERSION_KEY, "codec"):
                cause = f"the key of a header is one word other than {VERSION_KEY} and codec, got {key!r:.60}"
                raise SchemaError(cause, ("headers", key))
        try:
            validate_signatures((concept.name, concept.parameters) for concept in root.concepts)
            for index, concept in enumerate(root.concepts):
                self._add_definition(concept, ("concepts", index))
            validate_bodies(self._definitions)
            calls = normalize_calls(self._definitions, self._intern_tables(self._read_calls(root, (), ())))
        except DefinitionError as error:
            member: JsonPath = ("name",) if error.parameter is None else ("parameters", error.parameter)
            path: JsonPath = ("calls",) if error.concept is None else ("concepts", error.concept, *member)
            raise SchemaError(str(error), path) from None
        statements, exceptions = (
            merge_tables(self._intern_tables((len(line), line) for line in lines).values())
            for lines in _decode_statements(root, (), ())
        )
        rules = tuple(self._read_rule(rule, ("rules", index)) for index, rule in enumerate(root.rules))
        symbols = self._builder.build().document.symbols
        for index, rule in enumerate(rules):
            try:
                validate_rule(rule, symbols)
            except DefinitionError as error:
                raise SchemaError(str(error), ("rules", index)) from None
        document = Document(
            symbols,
            statements,
            tuple(self._definitions),
            calls,
            exceptions,
            metadata=Metadata.from_headers(root.headers),
            hierarchies=deserialize_hierarchies(root.hierarchies, ("hierarchies",)),
            rules=rules,
        )
        line_count = len(root.calls) + len(root.statements) + len(root.exceptions)
        return ReadResult(document, line_count - sum(map(count_rows, (statements, calls, exceptions))))

    def _add_definition(self, concept: _ConceptJson, path: JsonPath) -> None:
        slots: dict[Hashable, int] = {
            Parameter(name): ~index for index, name in enumerate(concept.parameters)
        }
        calls = list(self._read_calls(concept, path, slots))
        statements, exceptions = _decode_statements(concept, path, slots)
        lines = [*statements, *exceptions, *(arguments for _, arguments in calls)]
        local_names = sorted({str(term.name) for line in lines for term in line if type(term) is Anonymous})
        slots |= {Anonymous(name): ~slot for slot, name in enumerate(local_names, len(slots))}

        def intern_terms(line: Statement) -> Terms:
            return tuple(slots[value] if value in slots else self._builder.intern(value) for value in line)

        definition = Definition(
            concept.name,
            tuple(concept.parameters),
            tuple(local_names),
            tuple(map(intern_terms, statements)),
            tuple(Call(callee, intern_terms(arguments)) for callee, arguments in calls),
            tuple(map(intern_terms, exceptions)),
        )
        self._indices[concept.name] = len(self._definitions)
        self._definitions.append(definition)

    def _read_rule(self, rule: _RuleJson, path: JsonPath) -> Rule:
        """Return `rule`, with its variables numbered in order of first occurrence."""
        variables: dict[str, int] = {}

        def intern_term(term: Any, term_path: JsonPath) -> int:
            match term:
                case str():
                    return self._builder.intern(term)
                case {"variable": str(name)} if len(term) == 1:
                    return variables.setdefault(name, ~len(variables))
                case {"value": str()} | {"anonymous": str()} if len(term) == 1:
                    return self._builder.intern(_decode_tagged(term, term_path, ()))
            cause = 'a term of a rule is a string, or an object with a string under "variable" or "value"'
            raise SchemaError(f"{cause}, got {reprlib.repr(term)}", term_path)

        def intern_terms(line: list[Any], *steps: str | int) -> Terms:
            return tuple(intern_term(term, (*path, *steps, index)) for index, term in enumerate(line))

        head = intern_terms(rule.head, "head")
        body, inequalities = (
            tuple(intern_terms(line, key, index) for index, line in enumerate(lines))
            for key, lines in [("body", rule.body), ("inequalities", rule.inequalities)]
        )
        return Rule(head, body, inequalities, tuple(variables))

    def _read_calls(
        self, body: _BodyJson, path: JsonPath, slots: Container[Hashable]
    ) -> Iterator[tuple[int, Statement]]:
        """Yield the callee's index and the arguments of each call of `body`."""
        for index, call in enumerate(body.calls):
            call_path = (*path, "calls", index)
            if (callee := self._indices.get(call.concept)) is None:
                cause = f"the concept {call.concept!r:.60} is not defined before this call"
                raise SchemaError(cause, call_path)
            try:
                validate_argument_count(self._definitions[callee], len(call.arguments))
            except DefinitionError as error:
                raise SchemaError(str(error), call_path) from None
            yield callee, _decode_line(call.arguments, (*call_path, "arguments"), slots)

    def _intern_tables(self, keyed_lines: Iterable[tuple[int, Statement]]) -> dict[int, Ids]:
        """Return a table of ids for each key. Lines with equal keys must have equal lengths."""
        groups = defaultdict(list)
        for key, line in keyed_lines:
            groups[key].append(line)
        tables = {}
        for key, lines in sorted(groups.items()):
            ids = self._builder.intern_all([value for line in lines for value in line])
            tables[key] = ids.reshape(len(lines), len(lines[0]))
        return tables


def _check_version(data: Any) -> None:
    if type(data) is not dict or VERSION_KEY not in data:
        raise SchemaError(f'an ontology is an object with the key "{VERSION_KEY}"')
    if type(version := data[VERSION_KEY]) is not int or version < 1:
        cause = f'the key "{VERSION_KEY}" marks an ontology, and holds its version, such as 1'
        raise SchemaError(f"{cause}; if this is data, give --from json", (VERSION_KEY,))
    if version > VERSION:
        cause = f"this ontology has version {version}, and {VERSION} is the newest known; upgrade ubercrunch"
        raise SchemaError(cause, (VERSION_KEY,))
    if version < _RULES_VERSION and "rules" in data:
        cause = f'the section "rules" needs "{VERSION_KEY}": {_RULES_VERSION}, got {version}'
        raise SchemaError(cause, (VERSION_KEY,))


def _decode_statements(body: _BodyJson, path: JsonPath, slots: Container[Hashable]) -> list[list[Statement]]:
    """Return the statements and the exceptions of `body`."""
    return [
        [_decode_line(line, (*path, key, index), slots) for index, line in enumerate(lines)]
        for key, lines in [("statements", body.statements), ("exceptions", body.exceptions)]
    ]


def _decode_line(terms: list[Any], path: JsonPath, slots: Container[Hashable]) -> Statement:
    return tuple([t if type(t) is str else _decode_tagged(t, (*path, i), slots) for i, t in enumerate(terms)])


def _decode_tagged(term: Any, path: JsonPath, slots: Container[Hashable]) -> Hashable:
    match next(iter(term.items())) if type(term) is dict and len(term) == 1 else None:
        case "anonymous", str(name):
            return Anonymous(name)
        case "parameter", str(name):
            if Parameter(name) not in slots:
                scope = "this concept" if path[0] == "concepts" else "the top level, which has none"
                raise SchemaError(f"{name!r:.60} is not a parameter of {scope}", path)
            return Parameter(name)
        case "value", str(text):
            if type(value := decode_value(text)) is str:
                raise SchemaError(f"{text!r:.60} is not a Python literal, such as 7 or True", path)
            return value
    cause = 'a symbol is a string, or an object with a string under "anonymous", "parameter" or "value"'
    raise SchemaError(f"{cause}, got {reprlib.repr(term)}", path)


class _OntologyJsonFormatter:
    """Serializes each symbol of `document` once, and joins those tokens into lines."""

    def __init__(self, document: Document) -> None:
        tables = [*document.statements.values(), *document.calls.values(), *document.exceptions.values()]
        constants = collect_constants(document.definitions, document.rules)
        order = sort_used_symbols(document.symbols, [*tables, constants])
        values = get_values(document.symbols, order)
        named_count = len(order) - int(document.symbols.is_anonymous[order].sum())
        tokens = list(map(_format_value, values[:named_count]))
        tokens += [_format_tagged("anonymous", str(name)) for name in stringify_names(values[named_count:])]
        self._tokens = np.array(tokens, object)
        self._ranks = invert_order(order, len(document.symbols))
        self._names = [_format_string(definition.name) for definition in document.definitions]

    def format_statements(self, rows: Rows) -> Iterator[str]:
        return (row for length in sorted(rows) for row in self._format_rows(rows[length]))

    def format_calls(self, calls: dict[int, Ids]) -> Iterator[str]:
        return (self._format_call(c, row) for c in sorted(calls) for row in self._format_rows(calls[c]))

    def format_concept(self, definition: Definition) -> str:
        slots = [_format_tagged("parameter", name) for name in definition.parameters]
        slots += [_format_tagged("anonymous", name) for name in definition.locals]
        format_terms = partial(self._format_terms, slots)
        calls = [self._format_call(callee, format_terms(arguments)) for callee, arguments in definition.calls]
        fields = {
            "name": _format_string(definition.name),
            "parameters": _format_inline(map(_format_string, definition.parameters)),
            "calls": format_json_array(calls, 3),
            "statements": format_json_array(map(format_terms, definition.statements), 3),
            "exceptions": format_json_array(map(format_terms, definition.exceptions), 3),
        }
        return format_json_object(fields, 2)

    def format_rule(self, rule: Rule) -> str:
        format_terms = partial(self._format_terms, [_format_tagged("variable", v) for v in rule.variables])
        fields = {
            "head": format_terms(rule.head),
            "body": format_json_array(map(format_terms, rule.body), 3),
            "inequalities": format_json_array(map(format_terms, rule.inequalities), 3),
        }
        return format_json_object(fields, 2)

    def _format_terms(self, slots: list[str], terms: Terms) -> str:
        return _format_inline(slots[~t] if t < 0 else self._tokens[self._ranks[t]] for t in terms)

    def _format_rows(self, table: Ids) -> Iterator[str]:
        return map(_format_inline, self._tokens[sort_rows(self._ranks[table])].tolist())

    def _format_call(self, concept: int, arguments: str) -> str:
        return f'{{"concept": {self._names[concept]}, "arguments": {arguments}}}'


def _format_hierarchy(fields: dict[str, Any]) -> str:
    return format_json_object({key: json.dumps(fields[key], separators=(",", ":")) for key in fields}, 2)


def _format_value(value: Hashable) -> str:
    return _format_string(value) if type(value) is str else _format_tagged("value", encode_value(value))


def _format_tagged(tag: str, text: str) -> str:
    return f'{{"{tag}": {_format_string(text)}}}'


def _format_string(text: str) -> str:
    """Return `text` as a JSON string, which is escaped to ASCII only if `text` is not printable."""
    if text.isprintable():
        return _encode_unescaped(text)
    if json.loads(escaped := json.dumps(text)) != text:
        raise OutputError(f"cannot write {escaped} as JSON, which would read two surrogates as one character")
    return escaped


def _format_inline(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _format_block(opening: str, items: Iterable[str], closing: str, depth: int) -> str:
    newline = "\n" + "  " * depth
    content = f",{newline}  ".join(items)
    return f"{opening}{newline}  {content}{newline}{closing}" if content else opening + closing
