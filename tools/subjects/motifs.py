"""Check that `crunch` finds known classes and chemical groups."""

from pathlib import Path

import click
import networkx as nx
from networkx.algorithms.isomorphism import GraphMatcher

import ubercrunch as uc
from tools.corpora import FILES_ARGUMENT

CARBON, NITROGEN, OXYGEN = 0, 1, 2
AROMATIC, SINGLE, DOUBLE = 0, 1, 2

RING, NITRO = nx.cycle_graph(6), nx.path_graph(3)

nx.set_node_attributes(RING, "c", "element")
nx.set_node_attributes(NITRO, dict(enumerate("ono")), "element")


cli = click.Group(help=__doc__)


@cli.command("zoo")
@FILES_ARGUMENT
def measure_zoo(files: Path) -> None:
    """Print the best F1 of any concept for three classes, and how many concepts have several parents."""
    path = files / "zoo/zoo.arff"
    facts = list(uc.read(path, id="animal"))
    for seed in range(5):
        concepts = uc.crunch(uc.read(path, id="animal", ignore="type"), seed=seed).concepts
        extents = [{row for i in c.instances() for row in i.arguments.values()} for c in concepts]
        scores = []
        for class_name in ("mammal", "bird", "fish"):
            members = {row for relation, row in facts if relation == f"type={class_name}"}
            best = max(2 * len(members & extent) / (len(members) + len(extent)) for extent in extents)
            scores.append(f"{class_name} {best:.3f}")
        multi_parent_count = sum(len({callee for callee, _ in concept.calls}) > 1 for concept in concepts)
        print(
            f"seed {seed}:",
            *scores,
            f"| {multi_parent_count} of {len(concepts)} concepts have several parents",
        )


@cli.command("mutag")
@FILES_ARGUMENT
def measure_mutag(files: Path) -> None:
    """Count rings and nitro groups in Mutag, crunched as a list of graphs and as one graph."""
    graphs = uc.to_networkx(files / "mutag")
    graphs = [nx.convert_node_labels_to_integers(graph) for graph in graphs]
    ring = _build_molecule([CARBON] * 6, [(i, (i + 1) % 6, AROMATIC) for i in range(6)])
    nitro = _build_molecule([NITROGEN, OXYGEN, OXYGEN], [(0, 1, DOUBLE), (0, 2, SINGLE)])
    union = nx.disjoint_union_all(graphs)
    union.graph.clear()
    for name, data in (("list", graphs), ("union", union)):
        ontology = uc.crunch(uc.from_networkx(data))
        relations = {str(line[0]) for concept in ontology.concepts for line in concept.expansion()}
        print(
            f"{name}: {len(ontology.concepts)} concepts save {ontology.saving:,.0f} bits;",
            f"{sum(relation.startswith('graph') for relation in relations)} hold membership",
        )
        for title, motif, max_extra_atoms in (
            ("ring", ring, 0),
            ("nitro, with at most its carbon", nitro, 1),
        ):
            counts = [
                c.instance_count
                for c in ontology.concepts
                if _contains_motif(c.to_networkx(), motif, max_extra_atoms)
            ]
            print(f"  {title}: {counts} instances")


def _build_molecule(atoms: list[int], bonds: list[tuple[int, int, int]]) -> nx.Graph:
    graph = nx.Graph([(u, v, {"label": label}) for u, v, label in bonds])
    nx.set_node_attributes(graph, dict(enumerate(atoms)), "label")
    return graph


def _contains_motif(graph: nx.Graph, motif: nx.Graph, max_extra_atoms: int) -> bool:
    """Whether a concept is the motif with at most `max_extra_atoms` more atoms."""
    matcher = GraphMatcher(graph, motif, dict.__eq__, dict.__eq__)
    return len(graph) <= len(motif) + max_extra_atoms and matcher.subgraph_is_isomorphic()


@cli.command("mutagenesis")
@FILES_ARGUMENT
def measure_mutagenesis(files: Path):
    """List the smallest concepts that hold a ring or a nitro group, with every element stated."""
    for ignored in (["atm:5"], ["atm:1", "atm:5", "bond:1"], ["atm:1", "atm:4", "atm:5", "bond:1"]):
        ontology = uc.crunch(uc.read(files / "mutagenesis/atom_bond.pl", ignore=ignored), rules=False)
        for name, group in [("six-carbon ring", RING), ("nitro group", NITRO)]:
            matches = []
            for concept in ontology.concepts:
                skeleton = _build_skeleton(
                    concept.expansion(), argument_offset=0 if "atm:1" in ignored else 1
                )
                if GraphMatcher(skeleton, group, _has_same_element).subgraph_is_monomorphic():
                    matches.append((len(skeleton) - len(group), -concept.instance_count, concept.name))
            print(f"without {ignored}: {len(matches)} concepts hold the {name}")
            for extra, instances, concept in sorted(matches)[:3]:
                print(f"  @{concept}: {-instances} instances, {extra} further atoms that are not hydrogen")


def _build_skeleton(statements, argument_offset):
    """The bonds of a concept of Mutagenesis, without hydrogens."""
    skeleton = nx.Graph()
    for relation, *arguments in statements:
        atom, other = arguments[argument_offset : argument_offset + 2]
        if relation == "bond":
            skeleton.add_edge(atom, other)
        else:
            skeleton.add_node(atom, element=other)
    skeleton.remove_nodes_from([atom for atom, element in skeleton.nodes("element") if element == "h"])
    return skeleton


def _has_same_element(atom, motif_atom):
    return atom.get("element") == motif_atom["element"]
