"""Measure the HTML explorer of each ontology, or of two synthetic ontologies with 2,000 concepts."""

from functools import partial
from pathlib import Path

import click
from playwright.sync_api import Browser

import ubercrunch as uc
from tools.chromium import chromium
from tools.corpora import create_scratch_directory
from tools.synthetic import generate_tiered_ontology
from tools.tables import print_table
from tools.timing import measure_cpu_seconds
from ubercrunch.export.html.diagrams import get_concept_url

WAIT_FOR_PAINT = """async (selector) => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now();
}"""


def measure_page_load(browser: Browser, url: str, selector: str) -> str:
    """The median of three times until `selector` is painted, and the CPU time of the page's process."""
    runs = []
    for _ in range(3):
        page = browser.new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        page.goto(url, wait_until="commit")
        elapsed = page.evaluate(WAIT_FOR_PAINT, selector) / 1000
        metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
        runs.append((elapsed, metrics["ProcessTime"]))
        page.close()
    return "{:.2f} ({:.2f} CPU)".format(*sorted(runs)[1])


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
def cli(paths: list[Path]) -> None:
    with create_scratch_directory() as directory, chromium() as browser:

        def measure_ontology(path: Path) -> list:
            ontology, page = uc.load(path), directory / f"{path.stem}.html"
            concepts = ontology.concepts
            return [
                path.stem,
                len(concepts),
                len(ontology.expand()),
                measure_cpu_seconds(partial(ontology.export, page)),
                page.stat().st_size / 1e6,
                measure_page_load(browser, page.as_uri(), "h1"),
                measure_page_load(
                    browser, page.as_uri() + get_concept_url(concepts[-1].name), "[aria-label=Instances]"
                ),
            ]

        if not paths:
            paths = [directory / "many-instances.kb", directory / "large-concepts.kb"]
            paths[0].write_text(generate_tiered_ontology(min_arity=5, call_count=10))
            paths[1].write_text(generate_tiered_ontology(min_arity=56, call_count=1))
        print_table(
            "Ontology | Concepts | Statements | Writing, CPU s | MB | Overview, s | Concept, s",
            map(measure_ontology, paths),
        )
