"""SDF, SMILES and SMARTS."""

import random
from itertools import combinations

import networkx as nx
import pytest
from click.testing import CliRunner

import ubercrunch as uc
from ubercrunch.cli import main
from ubercrunch.formats.graphs import molecules

Chem = pytest.importorskip("rdkit.Chem")

NITRO = """#: format "smiles"
@nitro ?r {
  N _:n
  charge=1 _:n
  O _:a
  O _:b
  charge=-1 _:b
  ~double _:n _:a
  ~double _:a _:n
  ~single _:n _:b
  ~single _:b _:n
  ~single ?r _:n
}
@nitro _:c
~single _:c _:d
"""


def test_smiles(tmp_path):
    text = "SMILES Name\r\nc1cc[nH]c1 pyrrole\r\n\r\nC[C@H](N)C(=O)[O-].[23Na+]\tan alanine salt\r\n"
    (tmp_path / "in.smi").write_text(text)
    pyrrole, salt = uc.to_networkx(tmp_path / "in.smi")
    assert (pyrrole.graph, salt.graph) == ({".name": "pyrrole"}, {".name": "an alanine salt"})
    assert pyrrole.nodes["3"] == {"label": "N", "hydrogens": 1}
    assert [label for *_, label in pyrrole.edges(data="label")] == ["aromatic"] * 5
    assert salt.nodes["1"] == {"label": "C", "stereo": "S"}
    assert salt.nodes["6"] == {"label": "Na", "charge": 1, "isotope": 23}


def test_sdf_gives_the_molecules_of_smiles_and_its_data_fields(tmp_path):
    formulas = ["C/C=C/C", "Oc1ccccc1"]
    (tmp_path / "in.smi").write_text("\n".join(formulas))
    with Chem.SDWriter(str(tmp_path / "in.sdf")) as writer:
        for molecule in map(Chem.MolFromSmiles, formulas):
            molecule.SetProp("pKa", "09.9")
            writer.write(molecule)
    assert [graph.graph for graph in uc.to_networkx(tmp_path / "in.sdf")] == [{"pKa": "09.9"}] * 2
    assert uc.read(tmp_path / "in.sdf", ignore="pKa") == uc.read(tmp_path / "in.smi")
    assert uc.to_networkx(tmp_path / "in.sdf")[0].edges["1", "2"] == {"label": "double", "stereo": "E"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("in.smi", "CC\n\nC1CC\n", "in.smi:3: RDKit cannot read this molecule: .*unclosed ring"),
        ("in.smi", "C(C)(C)(C)(C)C\n", "in.smi:1: .*valence"),
        ("in.sdf", Chem.MolToMolBlock(Chem.MolFromSmiles("C")) + "$$$$\nnot a molecule\n", "in.sdf:8: RDKit"),
    ],
)
def test_a_bad_molecule_is_rejected_with_its_line(name, text, message, tmp_path, capfd):
    (tmp_path / name).write_text(text)
    with pytest.raises(uc.InputError, match=message):
        uc.read(tmp_path / name)
    assert capfd.readouterr().err == ""


def test_without_rdkit_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(molecules, "find_spec", lambda _: None)
    (tmp_path / "in.smi").write_text("C\n")
    with pytest.raises(uc.InputError, match=r"ubercrunch\[chem\]"):
        uc.read(tmp_path / "in.smi")


def test_smarts_matches_its_group_and_is_shown(tmp_path):
    (tmp_path / "nitro.kb").write_text(NITRO)
    smarts = uc.load(tmp_path / "nitro.kb").concept("nitro").to_smarts()
    formulas = ["O=[N+]([O-])c1ccccc1[N+](=O)[O-]", "CC(=O)[O-]", "CON=O"]
    found = [
        Chem.MolFromSmiles(formula).GetSubstructMatches(Chem.MolFromSmarts(smarts)) for formula in formulas
    ]
    assert list(map(len, found)) == [2, 0, 0]
    for arguments in ([], ["nitro"]):
        assert (
            f"SMARTS: {smarts}\n"
            in CliRunner().invoke(main, ["show", str(tmp_path / "nitro.kb"), *arguments]).stdout
        )


def test_non_molecule_has_no_smarts(tmp_path):
    (tmp_path / "other.kb").write_text(NITRO.replace("N _:n", "person _:n"))
    with pytest.raises(uc.OutputError, match="'person', which is not an element"):
        uc.load(tmp_path / "other.kb").concept("nitro").to_smarts()


def make_carbonyls(atom, carbon, oxygen, bond, double):
    graph = nx.Graph()
    graph.add_nodes_from([(0, {atom: oxygen}), (1, {atom: carbon})])
    graph.add_edge(0, 1, **{bond: double})
    return uc.from_networkx([graph] * 40)


@pytest.mark.parametrize(
    "words",
    [
        ("element", "C", "O", "order", 2.0),
        ("Symbol", "C", "O", "bond_type", "DOUBLE"),
        ("atomic_num", 6, 8, "order", 2),
    ],
)
def test_atoms_and_bonds_are_known_under_their_usual_attributes(words):
    smarts = uc.crunch(make_carbonyls(*words)).concepts[0].to_smarts()
    assert sorted(smarts.replace("&D1", "").split("=")) == ["[#6]", "[#8]"]


def test_unknown_attributes_give_no_smarts_that_matches_anything():
    with pytest.raises(uc.OutputError, match="call elements 'element'"):
        uc.crunch(make_carbonyls("e", "C", "O", "b", "double")).concepts[0].to_smarts()


def test_a_saved_ontology_traces_atoms_in_the_graphs_that_it_is_given(tmp_path):
    kb = make_carbonyls("element", "C", "O", "order", 2)
    ontology = uc.crunch(kb)
    ontology.save(tmp_path / "o.kb")
    loaded = uc.load(tmp_path / "o.kb").concepts[0]
    for subgraphs in ontology.concepts[0].subgraphs(), loaded.subgraphs(kb), loaded.subgraphs():
        assert sorted(subgraphs, key=lambda s: s.graph) == [(i, {"o": 0, "c": 1}) for i in range(40)]


def read_text(tmp_path, name, text, **options):
    (tmp_path / name).write_text(text)
    return uc.read(tmp_path / name, **options)


def test_molecules_that_rdkit_distinguishes_have_different_statements(tmp_path):
    formulas = [
        *(f"F[C@H](Cl)Br{suffix}" for suffix in ["", " |&1:1|", " |o1:1|"]),
        *["[Ni]", "[NiH]", "[NiH2]", "CP", "C[PH4]", "C*", "C* |$;_R1$|", "C* |$;_R2$|"],
        *["Cl[Pt@SP1](Cl)(F)F", "Cl[Pt@SP2](Cl)(F)F", "*CC*", "*CC* |Sg:n:1,2::ht|"],
    ]
    knowledge_bases = [read_text(tmp_path, "in.smi", formula) for formula in formulas]
    assert not any(left == right for left, right in combinations(knowledge_bases, 2))
    assert read_text(tmp_path, "in.smi", "[CH3][OH]") == read_text(tmp_path, "in.smi", "CO")


def test_sdf_keeps_every_data_field(tmp_path):
    fields = (
        "> <>\nx\n\n> <_id>\n1\n\n> DT7\ny\n\n> <n> (1)\n2\n\n> <n>\n3\n\n> <e>\n\n> <t>\n>5\n\nb\n\n$$$$\n"
    )
    kb = read_text(tmp_path, "in.sdf", Chem.MolToMolBlock(Chem.MolFromSmiles("CO")) + fields)
    assert uc.to_networkx(kb).graph == {
        "": "x",
        "_id": "1",
        "DT7": "y",
        "n": ["2", "3"],
        "e": "",
        "t": ">5\n\nb",
    }


@pytest.mark.parametrize("name", ["in.smi", "in.sdf"])
def test_skip_invalid_reads_the_other_molecules(name, tmp_path, caplog):
    records = [f"{formula}\n" for formula in ["CO", "FF(F)F", "N"]]
    if name == "in.sdf":
        parsed = [Chem.MolFromSmiles(record, sanitize=False) for record in records]
        records = [Chem.MolToMolBlock(molecule, kekulize=False) + "$$$$\n" for molecule in parsed]
    kb = read_text(tmp_path, name, "".join(records), skip_invalid=True)
    assert list(map(len, uc.to_networkx(kb))) == [2, 1]
    assert f"{name}:{records[0].count(chr(10)) + 1}: RDKit cannot read" in caplog.text


FRAGMENTS = ["C", "CC", "O", "N", "C(=O)", "c1ccccc1", "c1cc[nH]c1", "c1ccncc1", "C1CC1", "[13CH2]", "[NH2+]"]
FRAGMENTS += ["[C@H](F)", "C/C=C/C", "C=C", "[CH]", "[CH2:3]", "S", "[SH2]", "C([2H])"]


def write_random_concept(graph, rng):
    """Return the definition of a connected subgraph, whose complete atoms are locals at random."""
    atoms = [rng.choice(list(graph))]
    for _ in range(rng.randint(1, 6)):
        atoms.append(rng.choice(list(graph[rng.choice(atoms)])))
    subgraph, lines, slots = graph.subgraph(atoms), [], {}
    for atom, attributes in subgraph.nodes(data=True):
        is_local = subgraph.degree[atom] == graph.degree[atom] and rng.random() < 0.7
        slots[atom] = slot = f"_:a{atom}" if is_local else f"?a{atom}"
        if is_local or rng.random() < 0.7:
            lines.append(f"{attributes['label']} {slot}")
            keys = {"charge", "isotope", "hydrogens", "radicals"} & attributes.keys()
            lines += [f"{key}={attributes[key]} {slot}" for key in sorted(keys)]
    for u, v, label in subgraph.edges(data="label"):
        lines += [f"~{label} {slots[u]} {slots[v]}", f"~{label} {slots[v]} {slots[u]}"]
    parameters = " ".join(slot for slot in slots.values() if slot.startswith("?"))
    return "\n".join(['#: format "smiles"', f"@c {parameters} {{", *lines, "}", ""])


@pytest.mark.parametrize("seed", range(3))
def test_rdkit_matches_of_smarts_equal_occurrences(seed, tmp_path):
    rng = random.Random(seed)
    formulas = ["C" + "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 5))) for _ in range(60)]
    kb = read_text(tmp_path, "in.smi", "\n".join(formulas))
    concepts, graphs = list(uc.crunch(kb, effort="fast").concepts), uc.to_networkx(kb)
    for _ in range(40):
        (tmp_path / "c.kb").write_text(write_random_concept(rng.choice(graphs), rng))
        concepts.append(uc.load(tmp_path / "c.kb").concept("c"))
    parsed, compared_count = list(map(Chem.MolFromSmiles, formulas)), 0
    for concept in concepts:
        try:
            query = Chem.MolFromSmarts(smarts := concept.to_smarts())
        except uc.OutputError:  # SMARTS cannot express radicals or CIP labels.
            continue
        expected = {
            (i, frozenset(m)) for i, each in enumerate(parsed) for m in each.GetSubstructMatches(query)
        }
        actual = {(i, frozenset(map(int, atoms.values()))) for i, atoms in concept.subgraphs(kb)}
        assert actual == expected, (smarts, concept.expansion())
        compared_count += 1
    assert compared_count > len(concepts) * 0.7
