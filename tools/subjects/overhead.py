"""Compare the CPU time of every command and public function with a baseline.

The baseline is one tokenizing pass in Python over the job's input and output text, plus start-up for a
command, plus tree construction for a job on a hierarchy. Inputs are synthetic, in two sizes.
"""

import os
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import click

import ubercrunch as uc
from tools import synthetic
from tools.corpora import create_scratch_directory
from tools.tables import print_table
from tools.timing import measure_cpu_seconds
from ubercrunch.clustering.cobweb.tree import CategoryTree

TOKEN_PATTERN = re.compile(r"[\w.:/#-]+")
START_UP_SCRIPTS = {
    "numpy": "import click, lark, numpy",
    "numba": "import click, lark, ubercrunch; ubercrunch.Cobweb().fit([{'a': 1}])",
}
FORMATS = {
    "plain": ["kb", "rows", "pl", "dl", "sexp"],
    "many": ["nt", "ttl", "rdf", "jsonld"],
    "table": ["csv", "arff", "json", "jsonl"],
    "graphs": ["graphml", "g", "gspan"],
}
EXPORTS = {
    "truth": ["kb", "json", "ucz", "prolog", "asp", "csv", "features", "html"],
    "iris.truth": ["owl", "ottr", "prolog"],
    "many.truth": ["recognisers", "sparql", "shacl", "graphml", "dot", "html"],
}


class Job(NamedTuple):
    """`run` is timed. If `prepare` is given, `run` gets what it returns."""

    name: str
    run: Callable[..., Any]
    data: Sequence[str]
    """The files that hold what it reads and writes."""
    prepare: Callable[[], Any] | None = None
    start: str | None = None
    get_model: Callable[[], Any] | None = None
    """A fitted model of the same examples."""


def run_python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)


@cache
def measure_start_up(kind: str) -> float:
    return measure_cpu_seconds(partial(run_python, "-c", START_UP_SCRIPTS[kind]), 3)


@cache
def measure_tokenizing(path: Path, size: int) -> float:
    def run() -> None:
        numbers: dict[str, int] = {}
        ids = [numbers.setdefault(word, len(numbers)) for word in TOKEN_PATTERN.findall(path.read_text())]
        words = list(numbers)
        " ".join([words[id] for id in ids]).encode()

    return measure_cpu_seconds(run)


def measure_tree_construction(model: Any) -> float:
    trees = [root.tree for root in getattr(model, "roots_", [model.root_])]
    return sum(
        measure_cpu_seconds(partial(CategoryTree().learn, tree.get_examples(tree.leaves))) for tree in trees
    )


def measure_baseline(job: Job) -> float:
    passes = sum(measure_tokenizing(path.resolve(), path.stat().st_size) for path in map(Path, job.data))
    return (
        passes
        + (measure_start_up(job.start) if job.start else 0)
        + (measure_tree_construction(job.get_model()) if job.get_model else 0)
    )


def make_command_job(line: str, *data: str, start: str = "numpy", **fields: Any) -> Job:
    return Job(
        f"ubercrunch {line}",
        partial(run_python, "-m", "ubercrunch", *line.split()),
        data,
        None,
        start,
        **fields,
    )


def generate_jobs(size: int, seed: int) -> Iterator[Job]:
    """Write the inputs into the working directory, and yield the jobs on them."""
    rng = random.Random(seed)
    synthetic.write_shape("motifs", size, seed, Path("plain"))
    os.rename("plain.truth.kb", "truth.kb")
    synthetic.write_shape("chain", size, seed, Path("iris"), as_iris=True)
    synthetic.write_shape("concepts", size, seed, Path("many"), as_iris=True)
    rows, objects = synthetic.generate_rows(size // 10, rng), synthetic.generate_objects(size // 40, rng)
    graphs = synthetic.generate_molecules(size // 50, rng)
    uc.from_records([{key: str(value) for key, value in row.items()} for row in rows]).save("rows.csv")
    uc.read("rows.csv").save("table.kb")
    uc.from_records(objects).save("objects.json")
    uc.from_networkx(graphs).save("graphs.kb")
    Path("series.arff").write_text(synthetic.generate_series(size // 200, rng))
    Path("new.kb").write_text("".join(f"r1 new{n} new{n + 1}\n" for n in range(10)))
    yield from generate_file_jobs()
    yield from generate_conversion_jobs(rows, graphs)
    yield from generate_ontology_jobs()
    yield from generate_hierarchy_jobs(rows, objects)


def generate_file_jobs() -> Iterator[Job]:
    for stem, extensions in FORMATS.items():
        source = cache(partial(uc.read, f"{stem}.kb"))
        for extension in extensions:
            name, format = f"saved.{extension}", "rows" if extension == "rows" else None
            data = [name, f"{stem}.kb"]
            yield Job(f"save {name}", partial(uc.KnowledgeBase.save, path=name, format=format), data, source)
            yield Job(f"read {name}", partial(uc.read, name, format=format), data)
    yield Job("read series.arff", partial(uc.read, "series.arff"), ["series.arff"])
    yield Job("expand_to", partial(uc.expand_to, "out.kb", "truth.kb"), ["truth.kb", "plain.kb"])
    yield make_command_job("expand truth.kb -o out.kb", "truth.kb", "plain.kb")
    for stem, exports in EXPORTS.items():
        for export in exports:
            name = f"{stem}-out.{export}"
            data = [f"{stem}.kb", f"{stem}.kb" if export == "ucz" else name]
            run = partial(uc.Ontology.export, path=name, format=export)
            yield Job(f"export {stem}.kb to {export}", run, data, partial(uc.load, f"{stem}.kb"))
    for name in ["truth.kb", "truth-out.json", "truth-out.ucz", "many.truth.kb"]:
        yield Job(f"load {name}", partial(uc.load, name), ["truth.kb", "plain.kb"])
    yield make_command_job("export truth.kb -o out.json", "truth.kb", "plain.kb", "out.json")


def generate_conversion_jobs(rows: list[dict], graphs: list[Any]) -> Iterator[Job]:
    plain, table, molecules = (partial(uc.read, f"{stem}.kb") for stem in ("plain", "table", "graphs"))
    yield Job("read tuples", uc.read, ["plain.kb"] * 2, lambda: list(plain()))
    yield Job("iterate", list, ["plain.kb"] * 2, plain)
    yield Job("==", lambda pair: pair[0] == pair[1], ["graphs.kb"] * 2, lambda: (molecules(), molecules()))
    yield Job("|", lambda pair: pair[0] | pair[1], ["plain.kb"] * 2, lambda: (plain(), plain()))
    yield Job("from_records", partial(uc.from_records, rows), ["table.kb"] * 2)
    yield Job("to_records", uc.to_records, ["table.kb"] * 2, table)
    yield Job("discretize", uc.discretize, ["table.kb"] * 2, table)
    yield Job("from_networkx", partial(uc.from_networkx, graphs), ["graphs.kb"] * 2)
    yield Job("to_networkx", uc.to_networkx, ["graphs.kb"] * 2, molecules)
    yield Job("to_igraph", uc.to_igraph, ["graphs.kb"] * 2, molecules)
    yield Job("from_igraph", uc.from_igraph, ["graphs.kb"] * 2, lambda: uc.to_igraph(molecules()))


def generate_ontology_jobs() -> Iterator[Job]:
    loaded, both = partial(uc.load, "truth.kb"), ["truth.kb", "plain.kb"]
    yield Job("instances", lambda o: [concept.instances() for concept in o.concepts], both, loaded)
    yield Job("occurrences", lambda o: [list(concept.occurrences()) for concept in o.concepts], both, loaded)
    yield Job("anomalies", uc.anomalies, both, loaded)
    yield Job("analogies", uc.analogies, ["graphs.kb"], partial(uc.read, "graphs.kb"))
    yield make_command_job("show truth.kb", *both)
    yield make_command_job("show many.truth.kb", "many.truth.kb", "many.kb")
    yield make_command_job("find truth.kb kite", *both, start="numba")
    yield make_command_job("anomalies truth.kb", *both, start="numba")
    yield make_command_job("crunch new.kb --resume truth.kb -o out.kb", *both, *both, start="numba")


def generate_hierarchy_jobs(rows: list[dict], objects: list[dict]) -> Iterator[Job]:
    for estimator, data, file, target in [
        (uc.Cobweb, rows, "rows.csv", "class"),
        (uc.Labyrinth, objects, "objects.json", "height"),
    ]:
        name, saved = estimator.__name__, f"{target}.ucz"
        model = cache(partial(estimator().fit, data))
        yield Job(f"{name}.fit", model, [file], get_model=model)
        yield Job(
            f"{name}.predict", lambda m, d=data, t=target: m.predict(d, t), [file], model, get_model=model
        )
        yield Job(f"cluster {file}", partial(uc.cluster, file), [file], get_model=model)
        yield make_command_job(f"cluster {file} -o {saved}", file, file, start="numba", get_model=model)
        yield make_command_job(f"show {saved}", file, start="numba")
        yield make_command_job(
            f"predict {saved} {file} --target {target}", file, file, start="numba", get_model=model
        )


@click.command(help=__doc__)
@click.option(
    "--only", "substrings", multiple=True, default=[""], help="Select jobs by name. A read requires its save."
)
@click.option("--size", default=100_000, help="The larger statement count.")
@click.option("--seed", default=0)
def cli(substrings: list[str], size: int, seed: int) -> None:
    def measure_jobs(statement_count: int) -> Iterator[tuple[str, float, float]]:
        with create_scratch_directory() as directory, chdir(directory):
            for job in generate_jobs(statement_count, seed):
                if any(substring in job.name for substring in substrings):
                    seconds = measure_cpu_seconds(partial(job.run, job.prepare()) if job.prepare else job.run)
                    yield job.name, seconds, measure_baseline(job)

    small = {name: durations for name, *durations in measure_jobs(size // 100)}
    print_table(
        "Job | Small: ms | Baseline | Large: ms | Baseline | Ratio",
        (
            [
                f"`{name.replace('|', 'union')}`",
                *(round(1000 * duration) for duration in (*small[name], seconds, baseline)),
                seconds / baseline,
            ]
            for name, seconds, baseline in measure_jobs(size)
        ),
    )
