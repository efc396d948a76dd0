"""Measure the speed and correctness of exports, and the accuracy of concept features."""

import shutil
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, create_scratch_directory
from tools.oracles import rdf, rules
from tools.tables import print_table
from tools.timing import measure_cpu_seconds

FORMATS = [
    "json",
    "kb",
    "graphml",
    "dot",
    "csv",
    "features",
    "prolog",
    "asp",
    "recognisers",
    "ottr",
    "owl",
    "sparql",
    "shacl",
]
EXPORTS = {format: {"format": format} for format in FORMATS} | {
    "instance-features": {"format": "features", "count": "instances"}
}
RDF_CHECKS = {
    "owl": rdf.check_owl,
    "reasoner": rdf.check_reasoner,
    "sparql": rdf.check_sparql,
    "shacl": rdf.check_shacl,
}


cli = click.Group(help=__doc__)


@cli.command("speed")
@PATH_ARGUMENTS
@click.option("--to", "names", multiple=True, type=click.Choice(list(EXPORTS)), default=list(EXPORTS))
def measure_speed(paths: list[Path], names: list[str]) -> None:
    """Print lines written per CPU second from each loaded ontology: the maximum of three runs."""
    ontologies = [uc.load(path) for path in paths]

    def measure_export(ontology: uc.Ontology, name: str) -> int | None:
        with create_scratch_directory() as directory, suppress(uc.OutputError):
            seconds = measure_cpu_seconds(partial(ontology.export, directory / name, **EXPORTS[name]), 3)
            return round((directory / name).read_bytes().count(b"\n") / seconds)
        return None

    print_table(
        " | ".join(["Export", *(path.stem for path in paths)]),
        ([name, *(measure_export(ontology, name) for ontology in ontologies)] for name in names),
    )


@cli.command("rdf")
@click.argument("check", type=click.Choice(list(RDF_CHECKS)))
@PATH_ARGUMENTS
def check_rdf_exports(check: str, paths: list[Path]) -> None:
    """Verify an RDF export of each ontology with a third-party consumer."""
    for path in paths:
        print(path.name, RDF_CHECKS[check](uc.load(path)), flush=True)


@cli.command("rules")
@PATH_ARGUMENTS
@click.option(
    "--source", "sources", multiple=True, help="A Prolog file from which the ontology was crunched."
)
def check_rule_exports(paths: list[Path], sources: list[str]) -> None:
    """Verify the rule exports of each ontology with SWI-Prolog, clingo and an OTTR expander."""
    verdicts = []
    for path in paths:
        print(path, flush=True)
        ontology = uc.load(path)
        with create_scratch_directory() as directory:
            for format, name in {"prolog": "o.pl", "asp": "o.lp", "recognisers": "r.pl"}.items():
                ontology.export(directory / name, format)
            with suppress(uc.OutputError):  # OTTR requires RDF data.
                ontology.export(directory / "o.stottr", "ottr")
            copies = [Path(shutil.copy(source, directory)) for source in sources]
            verdicts += [check(ontology, copies, directory) for check in (check_programs, check_recognisers)]
    sys.exit(not all(verdicts))


def check_programs(ontology: uc.Ontology, sources: list[Path], directory: Path) -> bool:
    derived = {
        "prolog": rules.derive_prolog_statements(directory / "o.pl"),
        "asp": rules.derive_asp_statements(directory / "o.lp"),
    }
    if sources:
        listed = ", ".join(f"'{source}'" for source in sources)
        expected = list(set(rules.run_swipl(sources, f"stated([{listed}])", strict=False)))
        derived = {export: [s for s in statements if s[0] != ":-"] for export, statements in derived.items()}
        # Prolog reads 0.120 as 0.12, and clingo holds it as text.
        derived["asp"] = list(set(map(normalize_floats, derived["asp"])))
    else:
        expected = [tuple(map(rules.skolemize_symbol, statement)) for statement in ontology.expand()]
        expected = [rdf.orient_statement(ontology, statement) for statement in expected]
    if (directory / "o.stottr").exists():
        derived["ottr"] = rules.derive_ottr_statements(directory / "o.stottr")
    verdicts = {export: rules.are_isomorphic(statements, expected) for export, statements in derived.items()}
    print(f"  {len(expected):,} statements derived exactly: {verdicts}")
    return all(verdicts.values())


def normalize_floats(term: object) -> object:
    if isinstance(term, tuple):
        return tuple(map(normalize_floats, term))
    return repr(float(str(term))) if "." in str(term) and str(term).lstrip("-")[:1].isdigit() else term


def check_recognisers(ontology: uc.Ontology, sources: list[Path], directory: Path) -> bool:
    if not sources:
        ontology.expand().save(directory / "facts.kb")
        uc.load(directory / "facts.kb").export(directory / "facts.pl")
    compared = rules.compare_with_find(
        ontology, [directory / "r.pl", *(sources or [directory / "facts.pl"])], bool(sources)
    )
    agreed = [count for count in compared.values() if count is not None]
    print(f"  recognisers agree on {len(agreed)} of {len(compared)} concepts, {sum(agreed):,} occurrences")
    print(f"  not compared, for too many occurrences: {len(ontology.concepts) - len(compared)}")
    return len(agreed) == len(compared)


@cli.command("accuracy")
@click.argument("path")
@click.option("--repeats", "repeat_count", default=3)
def measure_accuracy(path: str, repeat_count: int) -> None:
    """Stratified 10-fold cross-validation. Each fold learns its concepts from its training graphs alone."""

    graphs = uc.to_networkx(uc.read(path))
    labels = np.array([graph.graph["label"] for graph in graphs])
    atoms = [Counter(str(label) for _, label in graph.nodes(data="label")) for graph in graphs]
    classifiers = {
        "logistic regression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "kernel SVM": make_pipeline(StandardScaler(), SVC()),
        "random forest": RandomForestClassifier(random_state=0),
    }
    scores: dict[tuple[str, str], list[float]] = {}
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=repeat_count, random_state=0)
    for train, test in folds.split(graphs, labels):
        atom_features = DictVectorizer(sparse=False).fit([atoms[i] for i in train]).transform(atoms)
        concept_features = uc.ConceptFeatures(effort="fast").fit([graphs[i] for i in train]).transform(graphs)
        matrices = {
            "atom counts": atom_features,
            "concepts": concept_features,
            "both": np.hstack([atom_features, concept_features]),
        }
        for features, matrix in matrices.items():
            for name, classifier in classifiers.items():
                score = classifier.fit(matrix[train], labels[train]).score(matrix[test], labels[test])
                scores.setdefault((name, features), []).append(score)
    for (name, features), fold_scores in sorted(scores.items()):
        means = " ".join(f"{mean:.3f}" for mean in np.reshape(fold_scores, (repeat_count, -1)).mean(axis=1))
        print(f"{name:20}{features:12}{np.mean(fold_scores):.3f}, folds ± {np.std(fold_scores):.3f}: {means}")
