"""Seeded generators of knowledge bases with a known ontology, and of labelled samples."""

import random
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import networkx as nx

import ubercrunch as uc

Lines = Iterator[str]
WIDTH = 1000
_NAMED_SYMBOL = re.compile(r"(?<!\S)\w+")


def format_definition(name: str, parameters: str, *body: str) -> str:
    return "\n".join([f"@{name} {parameters} {{", *body, "}"])


def generate_entities(count: int, rng: random.Random) -> list[str]:
    return [f"e{number:08x}" for number in rng.sample(range(1 << 32), count)]


def generate_motifs(size: int, rng: random.Random) -> Lines:
    """Two tiers of small concepts over one pool of entities, and a fifth of noise."""
    yield format_definition("triangle", "?a ?b ?c", "r1 ?a ?b", "r2 ?b ?c", "r3 ?c ?a", "kind ?a k1")
    yield format_definition("fork", "?a ?b ?c", "r4 ?a ?b", "r4 ?a ?c", "r5 ?a ?b ?c", "kind ?b k2")
    yield format_definition("kite", "?a ?b ?c ?d ?e", "@triangle ?a ?b ?c", "@fork ?c ?d ?e", "r6 ?a ?e")
    pool = generate_entities(size * 2 // 5, rng)
    for _ in range(size // 21):
        for head, arity in [("@triangle", 3), ("@fork", 3), ("@kite", 5)]:
            yield " ".join([head, *rng.sample(pool, arity)])
        yield from (" ".join([f"r{rng.randrange(7, 24)}", *rng.sample(pool, 2)]) for _ in range(4))


def generate_hub(size: int, rng: random.Random) -> Lines:
    """Every statement is about one entity."""
    yield format_definition("spoke", "?a ?b", "has hub ?a", "joins hub ?a ?b", "near ?b hub")
    pool = generate_entities(size * 2 // 3, rng)
    yield from (f"@spoke {a} {b}" for a, b in zip(pool[::2], pool[1::2], strict=False))


def generate_chain(size: int, rng: random.Random) -> Lines:
    """One path."""
    yield format_definition("two-steps", "?a ?b ?c", "next ?a ?b", "next ?b ?c")
    pool = generate_entities(size + 1, rng)
    yield from (f"@two-steps {' '.join(pool[index : index + 3])}" for index in range(0, size - 1, 2))


def generate_wide(size: int, rng: random.Random) -> Lines:
    """Statements of 1,000 symbols, with as many tokens in all as `size` triples have."""
    parameters = [f"?x{number}" for number in range(1, WIDTH)]
    forwards, backwards = " ".join(parameters), " ".join(reversed(parameters))
    yield format_definition("mirror", forwards, f"left {forwards}", f"right {backwards}")
    pool = generate_entities(max(WIDTH, size // 2), rng)
    yield from (" ".join(["@mirror", *rng.sample(pool, WIDTH - 1)]) for _ in range(3 * size // (2 * WIDTH)))


def generate_relations(size: int, rng: random.Random) -> Lines:
    """A relation for every ten statements: 100,000 in a million."""
    yield format_definition("both-ways", "?r ?a ?b", "?r ?a ?b", "?r ?b ?a")
    pool = generate_entities(size // 2, rng)
    for number in range(size // 3):
        yield " ".join(["@both-ways", f"r{number % (size // 10)}", *rng.sample(pool, 2)])
        yield " ".join([f"r{rng.randrange(size // 10)}", *rng.sample(pool, 2)])


def generate_concepts(size: int, rng: random.Random) -> Lines:
    """A concept for every hundred statements."""
    pool = generate_entities(size // 2, rng)
    for number in range(size // 100):
        yield format_definition(f"c{number}", "?a ?b", f"p{number} ?a ?b", f"q{number} ?b ?a")
        yield from (" ".join([f"@c{number}", *rng.sample(pool, 2)]) for _ in range(50))


SHAPES: dict[str, Callable[[int, random.Random], Lines]] = {
    shape.__name__.removeprefix("generate_"): shape
    for shape in (
        generate_motifs,
        generate_hub,
        generate_chain,
        generate_wide,
        generate_relations,
        generate_concepts,
    )
}


def write_shape(shape: str, size: int, seed: int, stem: Path, as_iris: bool = False) -> None:
    """Write about `size` shuffled statements to STEM.kb, and their ontology to STEM.truth.kb."""
    rng = random.Random(seed)
    plain, truth = Path(f"{stem}.kb"), Path(f"{stem}.truth.kb")
    with truth.open("w") as file:
        lines = (f"{line}\n" for line in SHAPES[shape](size, rng))
        file.writelines(
            (_NAMED_SYMBOL.sub(r"<http://example.org/\g<0>>", line) for line in lines) if as_iris else lines
        )
    uc.expand_to(plain, truth)
    statements = plain.read_bytes().splitlines(keepends=True)[1:]
    rng.shuffle(statements)
    plain.write_bytes(b"".join(statements))


CLASS_COUNT = 6
COLOURS = ["red", "green", "blue", "grey", "pink", "teal"]


def generate_rows(count: int, rng: random.Random) -> list[dict]:
    """A class, five labels and four numbers."""

    def generate_row(class_index: int) -> dict:
        labels = {
            f"label{i}": COLOURS[(class_index + i) % 6 if rng.random() < 0.7 else rng.randrange(6)]
            for i in range(5)
        }
        numbers = {f"number{i}": round(rng.gauss(class_index * (i + 1), 2), 2) for i in range(4)}
        return {"class": f"c{class_index}", **labels, **numbers}

    return [generate_row(rng.randrange(CLASS_COUNT)) for _ in range(count)]


def generate_objects(count: int, rng: random.Random) -> list[dict]:
    """Six blocks in two towers."""

    def generate_towers(height: int) -> dict:
        blocks = {
            f"b{i}": {"colour": rng.choice(COLOURS), "size": round(rng.uniform(1, 2), 3)} for i in range(6)
        }
        pairs = [*pairwise(range(height)), *pairwise(range(height, 6))]
        return {
            **blocks,
            **{f"(on b{upper} b{lower})": True for lower, upper in pairs},
            "height": f"h{height}",
        }

    return [generate_towers(rng.randrange(3, 6)) for _ in range(count)]


def generate_molecules(count: int, rng: random.Random) -> list[nx.Graph]:
    """A ring of six with a random tree of nine more atoms."""

    def generate_molecule() -> nx.Graph:
        graph = nx.Graph()
        graph.add_nodes_from((n, {"label": "C" if n < 6 else rng.choice("CCNO")}) for n in range(15))
        graph.add_edges_from(pairwise([*range(6), 0]), label="aromatic")
        graph.add_edges_from(((n, rng.randrange(n)) for n in range(6, 15)), label="single")
        return graph

    return [generate_molecule() for _ in range(count)]


def generate_series(count: int, rng: random.Random) -> str:
    """ARFF with a relational attribute, whose cells are some kilobytes long."""
    head = "@relation series\n@attribute values relational\n@attribute t numeric\n@end values\n"
    cells = ("\\n".join(f"{rng.gauss(0, 1):.6f}" for _ in range(500)) for _ in range(count))
    return (
        head + "@attribute class {a,b}\n@data\n" + "".join(f"'{cell}',{rng.choice('ab')}\n" for cell in cells)
    )


def generate_tiered_ontology(
    min_arity: int, call_count: int, concept_count: int = 2000, seed: int = 0
) -> str:
    """Concepts of random shapes in four tiers, whose arguments are long IRIs that compress badly."""
    rng = random.Random(seed)
    arities, lines = [], []
    for concept in range(concept_count):
        tier, quarter = 4 * concept // concept_count, concept_count // 4
        arities.append(arity := min_arity + 2 * tier + rng.randrange(2))
        slots = [f"?p{slot}" for slot in range(arity)]
        lines.append(f"@concept{concept} {' '.join(slots)} {{")
        if tier:
            callee = rng.randrange((tier - 1) * quarter, tier * quarter)
            lines.append(f"@concept{callee} {' '.join(rng.sample(slots, arities[callee]))}")
        lines += [
            f"r{rng.randrange(300)} {rng.choice(slots[:index])} {slots[index]}" for index in range(1, arity)
        ]
        lines += [f"type {slots[0]} Kind{concept}", "}"]
    for concept, arity in enumerate(arities):
        for _ in range(call_count):
            arguments = (f"<http://example.org/thing/{rng.getrandbits(48):x}>" for _ in range(arity))
            lines.append(f"@concept{concept} {' '.join(arguments)}")
    return "\n".join(lines)
