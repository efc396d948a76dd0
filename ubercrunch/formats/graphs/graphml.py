"""The GraphML reader and writer, including the extensions of networkx, Gephi, Neo4j and yEd."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import cache, lru_cache
from itertools import count
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, fromstring, tostring
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from ubercrunch.core.document import Document
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import NESTING_LIMIT, InputError, OutputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.graphs import encoding
from ubercrunch.formats.graphs.decoding import list_graphs
from ubercrunch.formats.graphs.encoding import ID, KEY, LABEL, Attributes, Edge, Graph

type KeyDeclarations = dict[str | None, tuple[str, type]]
"""By key id, the name and the type of its attribute."""

NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_TYPES: dict[str, type] = {
    "boolean": bool,
    "int": int,
    "integer": int,  # Gephi writes this.
    "long": int,
    "float": float,
    "double": float,
    "string": str,
}

_DESCRIPTION_KEY = ".desc"
_MARKUP_TAG = "<xml>"
"""The value of a <data> with child elements, as in yEd, is the pair of this tag and its XML text."""
_LABEL_PLACEHOLDER = "<?label?>"
"""Replaces, in yEd's markup, the text that became the attribute `label`."""
_FILE_KEY_PREFIX = ".graphml."
"""The key prefix of file-level data, which is stored in the attributes of the first graph."""
_DEFAULT_KEYS = {"node": "node_default", "edge": "edge_default"}
"""The graph attributes that hold the defaults of keys, as in networkx."""
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_STRUCTURAL_ATTRIBUTES = {"graph": {"edgedefault"}, "node": {"id"}, "edge": {"source", "target", "directed"}}
_UNSUPPORTED = {"graph": "nested graphs", "hyperedge": "hyperedges", "port": "ports", "locator": "locators"}
_YED_LABELS = {
    "node": "{http://www.yworks.com/xml/graphml}NodeLabel",
    "edge": "{http://www.yworks.com/xml/graphml}EdgeLabel",
}
_TYPE_NAMES = {bool: "boolean", int: "long", float: "double", str: "string", tuple: "string"}
_SPECIAL_FLOATS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_XML_NAME = re.compile(r"(?!xml|(?:source|target|directed|edgedefault)\Z)[A-Za-z_][A-Za-z0-9_.-]*")
_quote_key = lru_cache(quoteattr)


def read_graphml(content: bytes | str, source_name: str, **options: Any) -> ReadResult:
    """Read `content`, which is bytes if XML declares the encoding. Entities are rejected, never fetched."""
    reader = _GraphmlReader(content, source_name, options.get("ignore", ()))
    graphs = reader.read_graphs()
    for graph in graphs:
        _convert_ids_to_keys(graph)
    encoding.drop_sequential_edge_ids(graphs)
    keys, xml_attributes = list(reader.keys.values()), sorted(reader.xml_attributes - {"id"})
    metadata = Metadata(format="graphml", graphml_keys=keys, xml_attributes=xml_attributes or None)
    return encoding.encode_file_graphs(graphs, metadata, **options)


def _convert_ids_to_keys(graph: Graph) -> None:
    """Treat the sequential edge ids of a multigraph as its keys, as networkx does."""
    ids = [edge.attributes[ID] for edge in graph.edges if ID in edge.attributes]
    if 0 < len(ids) == len(graph.edges) and encoding.are_sequential_ids([ids]) and graph.has_parallel_edges():
        for edge in graph.edges:
            del edge.attributes[ID]
        encoding.set_edge_keys(graph, (int(key) if key.isdecimal() else key for key in ids))


class _GraphmlReader:
    def __init__(self, content: bytes | str, source_name: str, ignore: Collection[str]) -> None:
        self.keys: dict[tuple[str, str], dict[str, str]] = {}
        self._ignore = ignore
        self.xml_attributes: set[str] = set()
        self._source_name = source_name
        self._content = content
        self._declarations: dict[str, KeyDeclarations] = {
            tag: {} for tag in ("graphml", "graph", "node", "edge")
        }
        self._defaults: dict[str, Attributes] = {"graph": {}, "node": {}, "edge": {}}
        self._root = self._parse_xml()

    def read_graphs(self) -> list[Graph]:
        self._normalize_names(root := self._root)
        if root.tag != "graphml":
            raise self._make_error(root, f"expected <graphml>, not <{root.tag}>")
        for key in root.findall("key"):
            self._read_key(key)
        graphs = list(map(self._read_graph, root.findall("graph")))
        if file_attributes := self._read_data(root, ("key", "graph")):
            if not graphs:
                raise self._make_error(root, "this file has data, but no graph")
            graphs[0].attributes.update({f"{_FILE_KEY_PREFIX}{k}": v for k, v in file_attributes.items()})
        return graphs

    def _parse_xml(self) -> Element:
        """Parse with Expat directly, because ElementTree's parser would expand entities."""
        parser, builder = expat.ParserCreate(namespace_separator="}"), TreeBuilder()

        def reject_entity(name: str, *_: object) -> None:
            cause = f"entities are not expanded; write out the text of {name}"
            raise InputError(cause, self._source_name, parser.CurrentLineNumber)

        parser.StartElementHandler = builder.start
        parser.EndElementHandler = builder.end
        parser.CharacterDataHandler = builder.data
        parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
        parser.buffer_text = True
        try:
            parser.Parse(self._content, True)
        except expat.ExpatError as error:
            cause = f"this is not XML: {expat.ErrorString(error.code)}"
            if isinstance(self._content, bytes) and not self._content.isascii() and "token" in cause:
                cause += "; if it is not in its declared encoding, or else UTF-8, give --encoding"
            raise InputError(cause, self._source_name, error.lineno, error.offset + 1) from None
        except (LookupError, ValueError) as error:
            raise InputError(f"{error}; give its encoding with --encoding", self._source_name, 1) from None
        return builder.close()

    def _normalize_names(self, root: Element) -> None:
        """Strip GraphML's namespace from tags, and put other names in ElementTree's `{uri}name` form."""
        normalize_tag = cache(lambda tag: _qualify_name(tag.removeprefix(NAMESPACE + "}")))
        level = [root]
        for _ in range(NESTING_LIMIT):
            for element in level:
                element.tag = normalize_tag(element.tag)
                if "}" in "".join(element.keys()):
                    element.attrib = {_qualify_name(name): value for name, value in element.items()}
            level = [child for element in level if len(element) for child in element]
        if level:
            raise self._make_error(level[0], f"elements are nested more than {NESTING_LIMIT} deep")

    def _read_key(self, key: Element) -> None:
        domain = key.get("for", "all")  # Neo4j gives a node's key and an edge's key one id.
        if (key_id := key.get("id")) is None or (domain, key_id) in self.keys:
            raise self._make_error(key, "each <key> needs a unique id")
        if (value_type := _TYPES.get(key.get("attr.type", "string"))) is None:
            raise self._make_error(key, f"attr.type must be one of {', '.join(_TYPES)}")
        self.keys[domain, key_id] = dict(key.attrib)
        name = _get_attribute_name(key.attrib)
        for tag, declarations in self._declarations.items():
            if tag == domain or key_id not in declarations:
                declarations[key_id] = name, value_type
        if description := key.findtext("desc"):
            self.keys[domain, key_id][_DESCRIPTION_KEY] = description
        if (default := key.find("default")) is not None:
            for tag, defaults in self._defaults.items():
                if domain in (tag, "all"):
                    defaults[name] = self._read_value(default, value_type)

    def _read_graph(self, element: Element) -> Graph:
        if element.get("edgedefault") not in ("directed", "undirected"):
            raise self._make_error(element, 'a <graph> needs edgedefault="directed" or "undirected"')
        graph = Graph(is_directed=element.get("edgedefault") == "directed")
        graph.attributes = self._read_attributes(element, ("node", "edge"))
        for domain, name in _DEFAULT_KEYS.items():
            if defaults := {k: v for k, v in self._defaults[domain].items() if k not in self._ignore}:
                graph.attributes[name] = defaults
        for node in element.findall("node"):
            if (vertex := node.get("id")) is None or vertex in graph.vertices:
                raise self._make_error(node, "each <node> needs a unique id")
            graph.vertices[vertex] = self._read_attributes(node)
        graph.edges = [self._read_edge(edge, graph) for edge in element.findall("edge")]
        return graph

    def _read_edge(self, element: Element, graph: Graph) -> Edge:
        source, target, direction = element.get("source"), element.get("target"), element.get("directed")
        if source not in graph.vertices or target not in graph.vertices:
            end = "target" if source in graph.vertices else "source"
            raise self._make_error(element, f"the {end} {element.get(end, '')!r} is not a node of this graph")
        is_directed = graph.is_directed if direction is None else _BOOLEANS.get(direction.lower())
        if is_directed is None:
            raise self._make_error(element, 'directed must be "true" or "false"')
        return Edge(source, target, is_directed, self._read_attributes(element))

    def _read_attributes(self, element: Element, child_tags: tuple[str, ...] = ()) -> Attributes:
        attributes = self._defaults[element.tag] | self._read_data(element, child_tags)
        for name, value in element.items():
            # The `parse.` attributes are redundant hints, such as the node count.
            if name not in _STRUCTURAL_ATTRIBUTES[element.tag] and not name.startswith("parse."):
                self.xml_attributes.add(name)
                attributes[ID if name == "id" else f".{name}"] = value
        return attributes

    def _read_data(self, element: Element, child_tags: tuple[str, ...]) -> Attributes:
        attributes: Attributes = {}
        declarations, markup = self._declarations[element.tag], []
        for child in element:
            if child.tag == "data":
                if (declaration := declarations.get(child.get("key"))) is None:
                    raise self._make_error(child, f"no <key> has the id {child.get('key', '')!r}")
                if declaration[0] in attributes:
                    raise self._make_error(child, f"this <{element.tag}> already has its {declaration[0]}")
                attributes[declaration[0]] = None if len(child) else self._read_value(child, declaration[1])
                if len(child):
                    markup.append((declaration[0], child))
            elif child.tag == "desc":
                attributes[_DESCRIPTION_KEY] = child.text or ""
            elif child.tag in _UNSUPPORTED and child.tag not in child_tags:
                raise self._make_error(child, f"{_UNSUPPORTED[child.tag]} are not supported")
            elif child.tag not in child_tags:
                raise self._make_error(child, f"<{child.tag}> is not allowed in <{element.tag}>")
        for name, child in markup:
            label = child.find(f"*/{_YED_LABELS[element.tag]}") if element.tag in _YED_LABELS else None
            if label is not None and label.text and LABEL not in attributes:
                attributes[LABEL], label.text = label.text, "\0"  # XML never holds this character.
            attributes[name] = self._read_value(child, str)
        return attributes

    def _read_value(self, element: Element, value_type: type) -> Hashable:
        text = element.text or ""
        if len(element):
            markup = escape(text) + "".join(tostring(child, "unicode") for child in element)
            return _MARKUP_TAG, markup.replace("\0", _LABEL_PLACEHOLDER)
        if value_type is str or not text:
            return text
        try:
            return _BOOLEANS[text.strip().lower()] if value_type is bool else value_type(text)
        except KeyError, ValueError:
            cause = f"{text!r:.60} is not of its key's type, {value_type.__name__}"
            raise self._make_error(element, cause) from None

    def _make_error(self, element: Element, cause: str) -> InputError:
        """Return the error for `element`. Elements have no line numbers, so the text is parsed again."""
        parser, lines = expat.ParserCreate(namespace_separator="}"), []
        parser.StartElementHandler = lambda *_: lines.append(parser.CurrentLineNumber)
        parser.Parse(self._content, True)
        return InputError(cause, self._source_name, lines[list(self._root.iter()).index(element)])


def _get_attribute_name(declaration: dict[str, str]) -> str:
    """Return the name of the attribute that a <key> declares."""
    return declaration.get("attr.name", declaration.get("yfiles.type", declaration.get("id", "")))


def _qualify_name(name: str) -> str:
    return "{" + name if "}" in name else name


def write_graphml(document: Document) -> Iterator[bytes]:
    """Return `document` as GraphML. Raises `OutputError` for a value that is not text, a number or a bool."""
    graphs = list_graphs(document)
    writer = _GraphmlWriter(document.metadata)
    file_attributes: Attributes = {
        key.removeprefix(_FILE_KEY_PREFIX): graphs[0].attributes.pop(key)
        for key in list(graphs[0].attributes if graphs else ())
        if isinstance(key, str) and key.startswith(_FILE_KEY_PREFIX)
    }
    for graph in graphs:
        for edge in graph.edges:
            if type(edge.attributes.get(KEY)) in (int, str) and ID not in edge.attributes:
                edge.attributes[ID] = str(edge.attributes.pop(KEY))
        for attributes in graph.list_element_attributes():
            _restore_yed_label(attributes)
    writer.declare_keys(graphs)
    body = [writer.format_children("graphml", file_attributes, "the file")]
    body += ["".join(writer.format_graph(graph, index)) for index, graph in enumerate(graphs)]
    prolog = f'<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="{NAMESPACE}">\n'
    chunks = [prolog, *writer.format_keys(), *body, "</graphml>\n"]
    for chunk in chunks:
        if match := INVALID_XML_CHARACTER.search(chunk):
            context = chunk[max(0, match.start() - 40) : match.end() + 20]
            raise OutputError(f"GraphML cannot hold the character {match[0]!a}, in {context!a}")
    return map(str.encode, chunks)


def _restore_yed_label(attributes: Attributes) -> None:
    """Move the attribute `label` back into the markup that it came from."""
    for name, value in list(attributes.items()):
        if _is_tagged_markup(value) and _LABEL_PLACEHOLDER in value[1]:
            text = _format_value(LABEL, attributes.pop(LABEL, ""), "a label")
            attributes[name] = _MARKUP_TAG, value[1].replace(_LABEL_PLACEHOLDER, text)


class _GraphmlWriter:
    """Declares a key for each attribute on first use, unless `metadata` has one from the source."""

    def __init__(self, metadata: Metadata) -> None:
        self._keys = {
            key["id"]: key
            for key in metadata.graphml_keys or ()
            if "id" in key and set(map(type, key.values())) == {str}
            if key.get("attr.type", "string") in _TYPES
        }
        names = filter(_XML_NAME.fullmatch, metadata.xml_attributes or ())
        self._xml_attributes = {ID, *(f".{name}" for name in names)}
        self._key_ids: dict[tuple[str, Hashable, type], str] = {}
        self._defaults: dict[str, str] = {}

    def declare_keys(self, graphs: list[Graph]) -> None:
        """Declare the defaults, and a shared key for each attribute with values of several types."""
        self._unify_types("graph", [graph.attributes for graph in graphs])
        elements = {
            "node": [attributes for graph in graphs for attributes in graph.vertices.values()],
            "edge": [edge.attributes for graph in graphs for edge in graph.edges],
        }
        for domain, attribute in _DEFAULT_KEYS.items():
            first, *others = [graph.attributes.pop(attribute, {}) for graph in graphs] or [{}]
            if type(first) is not dict or any(other != first for other in others):
                raise OutputError(f"GraphML has one {attribute} for all its graphs, and it must be a dict")
            self._unify_types(domain, [first, *elements[domain]])
            for name, value in first.items():
                text = _format_value(name, value, f"the {attribute}")
                self._defaults[self._get_key_id(domain, name, value)] = f"<default>{text}</default>"

    def format_keys(self) -> Iterator[str]:
        for key_id, key in self._keys.items():
            attributes = "".join(f" {k}={quoteattr(v)}" for k, v in key.items() if _XML_NAME.fullmatch(k))
            description = f"<desc>{escape(key[_DESCRIPTION_KEY])}</desc>" if _DESCRIPTION_KEY in key else ""
            yield f"  <key{attributes}>{description}{self._defaults.get(key_id, '')}</key>\n"

    def format_graph(self, graph: Graph, index: int) -> Iterator[str]:
        ids = encoding.format_vertex_ids(graph.vertices, "GraphML")
        default = "directed" if graph.is_directed else "undirected"
        tail = self._format_element_tail("graph", graph.attributes, f"graph {index}")
        yield f'  <graph edgedefault="{default}"{tail}\n'
        quoted_ids = {vertex: quoteattr(name) for vertex, name in ids.items()}
        for vertex, attributes in graph.vertices.items():
            tail = self._format_element_tail("node", attributes, encoding.describe_vertex(vertex, index))
            yield f"    <node id={quoted_ids[vertex]}{tail}</node>\n"
        for edge in graph.edges:
            endpoints = f"source={quoted_ids[edge.source]} target={quoted_ids[edge.target]}"
            if edge.is_directed != graph.is_directed:
                endpoints += f' directed="{str(edge.is_directed).lower()}"'
            tail = self._format_element_tail("edge", edge.attributes, encoding.describe_edge(edge, index))
            yield f"    <edge {endpoints}{tail}</edge>\n"
        yield "  </graph>\n"

    def format_children(self, domain: str, attributes: Attributes, owner: str) -> str:
        children: list[str] = []
        for name, value in attributes.items():
            text = _format_value(name, value, owner)
            if name == _DESCRIPTION_KEY and type(value) is str:
                children.insert(0, f"<desc>{text}</desc>")
            else:
                key_id = self._get_key_id(domain, name, value)
                children.append(f"<data key={_quote_key(key_id)}>{text}</data>")
        return "".join(children)

    def _format_element_tail(self, domain: str, attributes: Attributes, owner: str) -> str:
        """Return the end of an element's start tag, and its children. `owner` names it in errors."""
        xml_attributes, data_attributes = "", {}
        for name, value in attributes.items():
            if name in self._xml_attributes and type(value) is str and (domain, name) != ("node", ID):
                xml_attributes += f" {str(name)[1:]}={quoteattr(value)}"
            else:
                data_attributes[name] = value
        return f"{xml_attributes}>{self.format_children(domain, data_attributes, owner)}"

    def _unify_types(self, domain: str, elements: list[Attributes]) -> None:
        """Give each attribute one key, unless the source declared several. igraph rejects duplicate names."""
        samples: dict[Hashable, dict[type, Any]] = defaultdict(dict)
        for attributes in elements:
            for name, value in attributes.items():
                if type(value) in _TYPE_NAMES and value != "":
                    is_inexact = type(value) is int and abs(value) > 1 << 53
                    value_type = _TYPES[_TYPE_NAMES[type(value)]]
                    if is_inexact or value_type not in samples[name]:
                        samples[name][value_type] = value
        for name, by_type in samples.items():
            if type(name) is not str or name == _DESCRIPTION_KEY or name in self._xml_attributes:
                continue
            if len(by_type) > 1 and not all(self._find_key(domain, name, each) for each in by_type):
                if by_type.keys() != {int, float} or abs(by_type[int]) > 1 << 53:
                    values = " and ".join(f"{value!r:.30}" for value in by_type.values())
                    attribute = f"the {domain} attribute {name!r}"
                    raise OutputError(f"GraphML has one type for {attribute}, which has {values}")
                self._key_ids[domain, name, int] = self._get_key_id(domain, name, by_type[float])
            if str not in by_type:  # An empty string is valid for a key of any type.
                sample = next(iter(by_type.values()))
                self._key_ids[domain, name, str] = self._get_key_id(domain, name, sample)

    def _find_key(self, domain: str, name: str, value_type: type) -> str | None:
        matching_ids = (
            key_id
            for key_id, key in self._keys.items()
            if key.get("for", "all") in (domain, "all") and _get_attribute_name(key) == name
            if _TYPES[key.get("attr.type", "string")] is value_type
        )
        return next(matching_ids, None)

    def _get_key_id(self, domain: str, name: Any, value: Any) -> str:
        value_type = _TYPES[_TYPE_NAMES[type(value)]]
        if (domain, name, value_type) not in self._key_ids:
            unused_ids = (f"d{n}" for n in count() if f"d{n}" not in self._keys)
            key_id = self._find_key(domain, name, value_type) or next(unused_ids)
            type_name = _TYPE_NAMES[value_type]
            declaration = {"id": key_id, "for": domain, "attr.name": name, "attr.type": type_name}
            self._keys.setdefault(key_id, declaration)
            self._key_ids[domain, name, value_type] = key_id
        return self._key_ids[domain, name, value_type]


def _format_value(name: Hashable, value: Any, owner: str) -> str:
    """Return `value` as the content of an element. `name` and `owner` are for the error message."""
    if type(name) is str:
        if type(value) is str:
            return escape(value, {"\r": "&#13;"})
        if type(value) in (bool, int, float):
            return _SPECIAL_FLOATS.get(str(value), str(value).lower())
        if _is_tagged_markup(value) and _has_child_elements(value[1]):
            return value[1]
    raise OutputError(f"GraphML cannot hold {owner}: it has no type for {name!r:.60} = {value!r:.60}")


def _is_tagged_markup(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2 and value[0] == _MARKUP_TAG and type(value[1]) is str


def _has_child_elements(markup: str) -> bool:
    try:
        return len(fromstring(f"<data>{markup}</data>")) > 0
    except ParseError, ValueError:
        return False
