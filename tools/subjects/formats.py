"""Measure read speed and verify round trips, for every input format."""

import logging
import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import click
import pyoxigraph as ox
import rdflib

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, create_scratch_directory
from tools.oracles.formats import canonicalize_ntriples, parse_file
from tools.tables import print_table
from tools.timing import measure_cpu_seconds
from ubercrunch.formats.registry import select_input_format

MANIFEST = rdflib.Namespace("http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#")


cli = click.Group(help=__doc__)


FORMAT_OPTION = click.option("--from", "format", help="The input format, if the extension is ambiguous.")
HEADER_OPTION = click.option("--header/--no-header", default=None)


@cli.command("speed")
@PATH_ARGUMENTS
@FORMAT_OPTION
@HEADER_OPTION
@click.option("--graphml", is_flag=True, help="Convert each file to GraphML, and time that.")
def measure_speed(paths: list[Path], graphml: bool, **options: Any) -> None:
    """Print statements read per CPU second: the maximum of four reads."""

    def measure_file(path: Path) -> list:
        with create_scratch_directory() as directory:
            read = partial(uc.read, path, **options)
            if graphml:
                read().save(converted := directory / "graphs.graphml")
                read = partial(uc.read, converted)
            return [path.name, count := len(read()), round(count / measure_cpu_seconds(read, 4))]

    print_table("File | Statements | Statements/s", map(measure_file, paths))


def run_round_trip(path: Path, suffix: str, directory: Path, **options: Any) -> Path:
    """Crunch `path`, save it with `suffix` in `directory`, and return its expansion in the source format."""
    saved, restored = directory / f"saved{suffix}", directory / f"restored-{suffix[1:]}{path.suffix}"
    uc.crunch(uc.read(path, **options), effort="fast", time_limit=1).save(saved)
    uc.read(saved).save(f"{restored}/" if path.is_dir() else restored)
    return restored


@cli.command("round-trip")
@PATH_ARGUMENTS
@FORMAT_OPTION
@HEADER_OPTION
@click.option("--graphml", is_flag=True, help="Convert each file to GraphML before the round trip.")
def check_round_trips(paths: list[Path], graphml: bool, **options: Any) -> None:
    """Compare each file with its round trips through .kb and .ucz, using an independent parser."""
    rdflib.NORMALIZE_LITERALS = False
    logging.disable()

    def check_file(path: Path) -> list:
        knowledge_base = uc.read(path, **options)
        format = (
            knowledge_base.document.metadata.format or select_input_format(str(path), options["format"]).name
        )
        expected, row = parse_file(path, format), [path.name, format]
        with create_scratch_directory() as directory:
            if graphml:
                knowledge_base.save(path := directory / "graphs.graphml")
                format = "graphml"
            for suffix in ".kb", ".ucz":
                restored = run_round_trip(path, suffix, directory, **({} if graphml else options))
                row.append("same" if expected and parse_file(restored, format) == expected else "DIFFERENT")
        return row

    print_table("File | Format | .kb | .ucz", rows := list(map(check_file, paths)))
    sys.exit(any("DIFFERENT" in row for row in rows))


@cli.command("compare")
@PATH_ARGUMENTS
def compare_statements(paths: list[Path]):
    """Print whether all files contain the same statements."""
    first, *others = map(uc.read, paths)
    print(len(first), "statements;", "the same" if all(first == other for other in others) else "DIFFERENT")


@cli.command("w3c")
@PATH_ARGUMENTS
def run_w3c_suites(paths: list[Path]):
    """Run W3C RDF test suites. Each path is a directory with a manifest.ttl."""
    for directory in paths:
        manifest = rdflib.Graph().parse(directory / "manifest.ttl")
        outcome_counts = Counter()
        for test, action in manifest.subject_objects(MANIFEST.action):
            path = directory / action.rsplit("/", 1)[1]
            is_valid = "Negative" not in manifest.value(test, rdflib.RDF.type)
            result = manifest.value(test, MANIFEST.result)
            expected = result and directory / result.rsplit("/", 1)[1]
            if not path.exists():
                outcome = "absent"
            elif is_graph_preserved(path, expected) if is_valid else is_rejected(path):
                outcome = "passed"
            else:
                outcome = f"FAILED {path.name}"
            outcome_counts[f"{'valid' if is_valid else 'invalid'} {outcome}"] += 1
        print(directory.name, dict(outcome_counts))


def is_graph_preserved(path, expected):
    """Compare the round trip of `path` with the file `expected`, or with pyoxigraph's parse if it is None."""
    base_iri = path.absolute().as_uri()

    def read_ntriples(file):
        return "".join(f"{quad} .\n" for quad in ox.parse(path=file, base_iri=base_iri))

    expected_text = expected.read_bytes().decode() if expected else read_ntriples(path)
    expected_text = re.sub(
        r"https://w3c.github.io/rdf-tests/rdf/rdf11/rdf-turtle", base_iri.rsplit("/", 1)[0], expected_text
    )
    with create_scratch_directory() as directory:
        actual_text = read_ntriples(run_round_trip(path, ".kb", directory))
    return canonicalize_ntriples(actual_text) == canonicalize_ntriples(expected_text)


def is_rejected(path):
    try:
        uc.read(path)
    except uc.InputError as error:
        return error.line is not None
    return False
