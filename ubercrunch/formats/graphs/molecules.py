"""Readers for SDF and SMILES, and conversion of a concept to SMARTS. All need RDKit, which is optional."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any, cast

lazy from rdkit import Chem, rdBase

from ubercrunch.core.document import Anonymous, Parameter
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError, OutputError
from ubercrunch.formats.base import ReadResult, report_invalid
from ubercrunch.formats.graphs.encoding import LABEL, Attributes, Edge, Graph, encode_file_graphs

_MISSING_RDKIT_MESSAGE = "molecules need RDKit: pip install 'ubercrunch[chem]'"

MOLECULE_FORMATS = "sdf", "smiles"
ATOM_KEYS = frozenset(["charge", "isotope", "radicals", "hydrogens"])
"""The attributes that the readers omit when they have their default values."""

_NAME_KEY = ".name"
_MAX_CIP_ITERATIONS = 5_000_000
"""Limits CIP ranking to a few seconds. In a symmetric cage it could take hours."""
_LINE_END = re.compile(r"\r\n?|\n")
_LOG_PREFIX = re.compile(r"\[[\d:]+\] *(ERROR: *)?")
_END_OF_STRUCTURE = re.compile(r"(?m)^M  END.*")
_FIELD_HEADER = re.compile(r"(?:\A\s*|\n\n[ \t]*|\n[ \t]+\n(?=>.*<))>(?:[^<\n]*<(.*)>.*|(.*))")
"""Captures a data field's name, or else the whole header, such as `DT7`."""
_NON_TETRAHEDRAL = re.compile(r"@(?:SP|TB|OH)")
_ANNOTATION_GROUPS = "SUP", "DAT"
"""Substance groups that only abbreviate or annotate a drawing."""

_BOND_SMARTS: dict[Hashable, str] = {
    "single": "-",
    "double": "=",
    "triple": "#",
    "aromatic": ":",
    "dative": "->",
}
_BOND_TYPE_BY_ORDER: dict[Hashable, str] = {1: "single", 2: "double", 3: "triple", 1.5: "aromatic"}
_ATOM_TESTS = {"isotope": "{}*", "charge": "{:+}", "formal_charge": "{:+}", "hydrogens": "H{}"}
# Common attribute names for elements and bond types, in order of precedence.
_NUMBER_KEYS = "atomic_num", "atomic_number"
_ELEMENT_KEYS = "element", "symbol", "atom_symbol", *_NUMBER_KEYS, LABEL, "atom", "atom_type"
_ORDER_KEYS = "order", "bond_order"
_BOND_KEYS = "bond_type", *_ORDER_KEYS, LABEL, "bond", "type"


def has_rdkit() -> bool:
    """Return whether the optional extra is installed."""
    return find_spec("rdkit") is not None


def read_smiles(text: str, source_name: str, **options: Any) -> ReadResult:
    """Read one molecule per line, with an optional name. The first line may be a header, `SMILES ...`."""
    lines = [(n, line.strip()) for n, line in enumerate(_LINE_END.split(text), 1) if line.strip()]
    lines = [(number, line) for number, line in lines if not line.startswith("#")]
    has_header = bool(lines) and lines[0][1].split()[0].lower().endswith("smiles")

    def parse_line(number: int, line: str) -> Graph:
        graph = _convert_molecule(molecule := _parse_molecule(Chem.MolFromSmiles, line, source_name, number))
        if "|" in line or _NON_TETRAHEDRAL.search(line):
            _add_atom_properties(graph, molecule)
        return graph

    return _read_molecules(lines[has_header:], parse_line, "smiles", source_name, **options)


def read_sdf(text: str, source_name: str, **options: Any) -> ReadResult:
    """Read molecules with their names and data fields."""

    def parse_block(number: int, block: str) -> Graph:
        graph = _convert_molecule(_parse_molecule(Chem.MolFromMolBlock, block, source_name, number))
        if end := _END_OF_STRUCTURE.search(block):
            line = number + block.count("\n", 0, end.end()) + 1
            graph.attributes = _parse_fields(block[end.end() :], source_name, line) | graph.attributes
        return graph

    return _read_molecules(_split_sdf_records(text), parse_block, "sdf", source_name, **options)


@cache
def count_implied_hydrogens(atomic_number: int, charge: int, radicals: int, valence: float) -> int:
    """Return the hydrogens that RDKit adds to an atom whose bond orders sum to `valence`."""
    atom = Chem.Atom(atomic_number)
    atom.SetFormalCharge(charge)
    atom.SetNumRadicalElectrons(radicals)
    atom.SetNumExplicitHs(int(valence))  # Explicit hydrogens substitute for the bonds.
    molecule = Chem.RWMol()
    molecule.AddAtom(atom)
    molecule.UpdatePropertyCache(strict=False)
    return molecule.GetAtomWithIdx(0).GetNumImplicitHs()


def _read_molecules(
    records: Iterable[tuple[int, str]],
    parse: Callable[[int, str], Graph],
    format: str,
    source_name: str,
    skip_invalid: bool = False,
    **options: Any,
) -> ReadResult:
    """Read `records`, each a line number and the text of a molecule."""
    if not has_rdkit():
        raise InputError(_MISSING_RDKIT_MESSAGE, source_name)
    graphs = []
    for number, record in records:
        try:
            graphs.append(parse(number, record))
        except InputError as error:
            report_invalid(error, skip_invalid)
    return encode_file_graphs(graphs, Metadata(format=format), is_numbered=True, **options)


def _parse_fields(text: str, source_name: str, line: int) -> Attributes:
    """Parse SDF data fields. RDKit would drop those whose name is empty, repeated or starts with `_`."""
    leading_text, *parts = _FIELD_HEADER.split(text)
    if leading_text.strip():
        cause = f"expected a data field such as `> <name>`, or $$$$, not {leading_text.strip()!r:.60}"
        raise InputError(cause, source_name, line)
    fields = defaultdict(list)
    for name, header, value in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        fields[header.strip() if name is None else name].append(value[1:].rstrip("\n"))
    return {name: values if values[1:] else values[0] for name, values in fields.items()}


def _split_sdf_records(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number of the first line and the text of each SDF record."""
    number = 1
    for block in re.split(r"(?m)^\$\$\$\$.*\n?", _LINE_END.sub("\n", text)):
        if block.strip():
            yield number, block
        number += block.count("\n") + 1


def _parse_molecule(parse: Callable[[str], Any], text: str, source_name: str, line: int) -> Any:
    with rdBase.BlockLogs(), rdBase.CaptureErrorLog() as log:
        molecule = parse(text)
    if molecule is None:
        cause = _LOG_PREFIX.sub("", log.messages.strip().partition("\n")[0]) or "it is incomplete"
        raise InputError(f"RDKit cannot read this molecule: {cause:.200}", source_name, line)
    try:
        Chem.AssignCIPLabels(molecule, maxRecursiveIterations=_MAX_CIP_ITERATIONS)
    except RuntimeError:
        raise InputError("RDKit cannot name the stereocentres of this molecule", source_name, line) from None
    return molecule


def _convert_molecule(molecule: Any) -> Graph:
    graph = Graph(attributes={name: molecule.GetProp(name) for name in molecule.GetPropNames()})
    if molecule.HasProp("_Name") and molecule.GetProp("_Name"):
        graph.attributes[_NAME_KEY] = molecule.GetProp("_Name")
    for index in range(molecule.GetNumAtoms()):
        graph.vertices[index] = _get_atom_attributes(molecule.GetAtomWithIdx(index))
    for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
        kind = bond.GetBondType().name.lower()
        attributes: Attributes = {LABEL: kind, **({} if kind == "aromatic" else _get_stereo_attributes(bond))}
        graph.edges.append(Edge(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), kind == "dative", attributes))
    _add_groups(graph, molecule)
    if molecule.HasQuery():
        element_data = graph.list_element_attributes()
        parts = [*molecule.GetAtoms(), *molecule.GetBonds()]
        for attributes, part in zip(element_data, parts, strict=True):
            if part.HasQuery() and part.GetSmarts() != "*":
                attributes["query"] = part.GetSmarts()
    return graph


def _add_groups(graph: Graph, molecule: Any) -> None:
    """Mark the members of stereo groups, such as a racemate's `and1`, and of polymer units."""
    counts = Counter[str]()
    for group in molecule.GetStereoGroups():
        counts[kind := group.GetGroupType().name.removeprefix("STEREO_").lower()] += 1
        members = [graph.vertices[atom.GetIdx()] for atom in group.GetAtoms()]
        for attributes in [*members, *(graph.edges[bond.GetIdx()].attributes for bond in group.GetBonds())]:
            attributes["stereo_group"] = f"{kind}{counts[kind]}"
    for group in Chem.GetMolSubstanceGroups(molecule):
        if (kind := group.GetProp("TYPE")) not in _ANNOTATION_GROUPS:
            counts[kind] += 1
            details = "/".join(group.GetProp(key) for key in ("LABEL", "CONNECT") if group.HasProp(key))
            for index in group.GetAtoms():
                graph.vertices[index][f"{kind}{counts[kind]}"] = details


def _add_atom_properties(graph: Graph, molecule: Any) -> None:
    """Add the atom properties of CXSMILES, and the stereochemistry that has no CIP label."""
    for atom, attributes in zip(molecule.GetAtoms(), graph.vertices.values(), strict=True):
        attributes |= {key: atom.GetProp(key) for key in atom.GetPropNames() if key != "molAtomMapNumber"}
        if atom.HasProp("_chiralPermutation"):
            shape = atom.GetChiralTag().name.removeprefix("CHI_").lower()
            attributes["stereo"] = shape + atom.GetProp("_chiralPermutation")


def _get_atom_attributes(atom: Any) -> Attributes:
    """Return the attributes of `atom`. `hydrogens` is set only if not implied, as in [nH] and [PdH2]."""
    attributes: Attributes = {LABEL: atom.GetSymbol()}
    if charge := atom.GetFormalCharge():
        attributes["charge"] = charge
    if isotope := atom.GetIsotope():
        attributes["isotope"] = isotope
    if radicals := atom.GetNumRadicalElectrons():
        attributes["radicals"] = radicals
    if atom.GetIsAromatic():
        if attributes[LABEL] != "C" and (hydrogens := atom.GetTotalNumHs()):
            attributes["hydrogens"] = hydrogens
    elif atom.GetNumExplicitHs():
        valence = atom.GetTotalValence() - (hydrogens := atom.GetTotalNumHs())
        if hydrogens != count_implied_hydrogens(atom.GetAtomicNum(), charge, radicals, valence):
            attributes["hydrogens"] = hydrogens
    if map_number := atom.GetAtomMapNum():
        attributes["map"] = map_number
    return attributes | _get_stereo_attributes(atom)


def _get_stereo_attributes(part: Any) -> Attributes:
    return {"stereo": part.GetProp("_CIPCode")} if part.HasProp("_CIPCode") else {}


def format_smarts(pattern: Graph, local_atoms: Collection[Hashable], recorded_keys: Collection[str]) -> str:
    """Return `pattern` as SMARTS, with wildcards for parameters. Raises `OutputError` if that is impossible.

    `local_atoms` have no other bonds, nor other attributes among the `recorded_keys` of the source.
    """
    if not has_rdkit():
        raise OutputError(_MISSING_RDKIT_MESSAGE)
    if not pattern.vertices:
        raise OutputError("there is no SMARTS for a concept without atoms")
    element_data = pattern.list_element_attributes()
    keys = {str(key).lower() for attributes in element_data for key in attributes}
    if keys and keys.isdisjoint([*_ELEMENT_KEYS, *_BOND_KEYS, *_ATOM_TESTS]):
        raise OutputError(f"there is no SMARTS for {min(keys)!r}: call elements 'element' and bonds 'order'")
    if recorded_keys and (unsupported := keys - {LABEL, *_ATOM_TESTS}):
        raise OutputError(f"there is no SMARTS for the attribute {min(unsupported)!r}")
    use_counts = Counter(p for a in element_data for p in {v for v in a.values() if type(v) is Parameter})
    for parameter, use_count in use_counts.items():
        if use_count > 1:
            raise OutputError(f"there is no SMARTS for atoms or bonds that must agree in ?{parameter.name}")
    table = Chem.GetPeriodicTable()
    elements = {table.GetElementSymbol(number): number for number in range(table.GetMaxAtomicNumber() + 1)}
    query = Chem.RWMol()
    bonds = defaultdict(list)
    for edge in pattern.edges:
        for end in edge.source, edge.target:
            bonds[end].append(_get_bond_type(edge.attributes))
    atoms = {}
    for vertex, attributes in pattern.vertices.items():
        tests = _list_atom_tests(attributes, elements)
        if recorded_keys and attributes.get("hydrogens") == 1 and attributes.get(LABEL, "N") == "N":
            tests += ["a", "!#6"]  # The readers state this hydrogen only in rings such as pyrrole.
        if vertex in local_atoms:
            tests += _list_closure_tests(attributes, bonds[vertex], elements, recorded_keys)
        atoms[vertex] = query.AddAtom(Chem.AtomFromSmarts(f"[{'&'.join(tests)}]"))
    for edge in pattern.edges:
        source, target = atoms[edge.source], atoms[edge.target]
        if source == target or query.GetBondBetweenAtoms(source, target):
            raise OutputError("there is no SMARTS for a loop or for parallel edges")
        label = _get_bond_type(edge.attributes)
        if label is not None and label not in _BOND_SMARTS:
            raise OutputError(f"there is no SMARTS for the edge label {label!r}, which is not a bond")
        bond = Chem.BondFromSmarts(_BOND_SMARTS.get(label, "~"))
        query.ReplaceBond(query.AddBond(source, target) - 1, bond)
    return Chem.MolToSmarts(query)


def _list_atom_tests(attributes: Attributes, elements: dict[str, int]) -> list[str]:
    key, value = _find_first_constant(attributes, _ELEMENT_KEYS)
    label = None if value is None else str(value)
    if key in _NUMBER_KEYS:
        label = next((symbol for symbol, number in elements.items() if number == value), label)
    if label is not None and label not in elements:
        raise OutputError(f"there is no SMARTS for the vertex label {label!r}, which is not an element")
    tests = [test.format(attributes[k]) for k, test in _ATOM_TESTS.items() if type(attributes.get(k)) is int]
    return ["*" if label is None else f"#{elements[label]}", *tests]


def _list_closure_tests(
    attributes: Attributes, bonds: list[str | None], elements: dict[str, int], recorded_keys: Collection[str]
) -> list[str]:
    """Return the tests that an atom has only these `bonds`, and defaults for what `attributes` lacks."""
    missing = set(recorded_keys) - attributes.keys()
    tests = [f"D{len(bonds)}"]
    tests += [_ATOM_TESTS[key].format(0) for key in ("charge", "isotope") if key in missing]
    orders = list(map({name: order for order, name in _BOND_TYPE_BY_ORDER.items()}.get, map(str, bonds)))
    atomic_number = elements.get(attributes.get(LABEL, ""))
    inputs = atomic_number, attributes.get("charge", 0), attributes.get("radicals", 0)
    is_determined = None not in orders and all(type(value) is int for value in inputs)
    if is_determined and "hydrogens" in missing and {"charge", "radicals"} <= set(recorded_keys):
        is_heteroaromatic = "aromatic" in bonds and attributes[LABEL] != "C"
        valence = sum(cast("list[float]", orders))
        tests.append(f"h{0 if is_heteroaromatic else count_implied_hydrogens(*inputs, valence)}")
    return tests


def _get_bond_type(attributes: Attributes) -> str | None:
    key, value = _find_first_constant(attributes, _BOND_KEYS)
    if key in _ORDER_KEYS and type(value) in (int, float):
        value = _BOND_TYPE_BY_ORDER.get(value, value)
    return None if value is None else str(value).lower() if str(value).lower() in _BOND_SMARTS else str(value)


def _find_first_constant(attributes: Attributes, keys: tuple[str, ...]) -> tuple[str, Hashable]:
    """Return the first of `keys` that has a constant value, ignoring case, and that value."""
    constants = {str(k).lower(): v for k, v in attributes.items() if not isinstance(v, Parameter | Anonymous)}
    return next(((key, constants[key]) for key in keys if key in constants), ("", None))
