"""Fill Numba's cache, so that parallel test workers do not each compile the same kernels."""

import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ubercrunch as uc
from ubercrunch.experience import ground

MOLECULES = Path(__file__).parent.parent / "corpora" / "molecules.kb"


def compile_search() -> None:
    ontology = uc.crunch(MOLECULES)
    ontology.apply(MOLECULES, partition_size=100)
    list(ontology.concepts[0].occurrences())


def compile_rules() -> None:
    # Ancestors in a binary tree need a recursive rule, which reaches mining, selection and the closure.
    statements = [("parent", node // 2, node) for node in range(2, 128)]
    statements += [
        ("ancestor", node >> k, node) for node in range(2, 128) for k in range(1, node.bit_length())
    ]
    ontology = uc.crunch(statements)
    ontology.explain(ontology.rules[0].derived[0])
    ontology.apply(statements)


def compile_analogies() -> None:
    uc.analogies(MOLECULES)


def compile_grounding() -> None:
    ground(([0.0] * 50 + [1.0] * 50) * 2)


def compile_archive() -> None:
    with tempfile.TemporaryDirectory() as directory:
        uc.load(MOLECULES).save(archive := Path(directory, "molecules.ucz"))
        uc.load(archive)


def compile_hierarchy() -> None:
    rng = random.Random(0)  # Only noisy rows make restructuring reassign a sample.
    rows = [
        {"size": rng.random()} | {key: rng.choice("abc") for key in ("kind", "x", "y")} for _ in range(300)
    ]
    model = uc.Cobweb().fit(rows)
    model.predict(rows), model.predict(rows, "kind"), model.categorize(rows)
    type(model.hierarchy_).from_saved(model.hierarchy_.to_saved())
    uc.Labyrinth().fit([{"part": row} for row in rows])


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        tasks = (
            compile_search,
            compile_rules,
            compile_archive,
            compile_hierarchy,
            compile_grounding,
            compile_analogies,
        )
        for future in [pool.submit(task) for task in tasks]:
            future.result()
