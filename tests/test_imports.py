"""The package's import graph, and what start-up loads."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import pytest


def test_no_module_is_in_an_import_cycle():
    graph = grimp.build_graph("ubercrunch", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "ubercrunch.api.ontology" in imports["ubercrunch"]  # Lazy imports are edges too.
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize(
    ("arguments", "unused_modules"),
    [
        (["--help"], {"numpy", "tqdm"}),
        (["expand", "families.kb"], {"numba", "igraph", "networkx", "pyoxigraph"}),
        (["show", "families.kb"], {"numba", "networkx", "pyoxigraph"}),
    ],
)
def test_a_command_imports_only_the_libraries_that_it_needs(arguments, unused_modules, corpora_directory):
    command = [sys.executable, "-X", "importtime", "-m", "ubercrunch", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported and not imported & unused_modules
