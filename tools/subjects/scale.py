"""Measure how each command's time and memory grow with ten times the input.

DIRECTORY caches the corpora as SHAPE-N.kb and their ontologies as SHAPE-N.truth.kb. Missing ones are
generated, so any pair of files with such names can be used as a shape.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from tools.corpora import create_scratch_directory
from tools.synthetic import SHAPES, write_shape
from tools.tables import print_table
from tools.timing import UBERCRUNCH, ProcessResult, format_cost, run_process

EXPORTS = ["prolog", "asp", "recognisers", "html", "json", "graphml", "dot", "features"]
READ_SCRIPT = "import sys, ubercrunch; ubercrunch.read(sys.argv[1])"
RDF_EXPORTS = ["owl", "sparql", "shacl", "ottr"]
STEPS = {
    "read": "{plain}",
    "expand": "expand {truth} -o {out}/expanded.kb",
    "show": "show {truth}",
    "pack": "export {truth} -o {out}/packed.ucz",
    "unpack": "expand {out}/packed.ucz -o {out}/unpacked.kb",
    **{export: f"export {{truth}} --to {export} -o {{out}}/{export}" for export in EXPORTS + RDF_EXPORTS},
    "csv": "export {truth} -o {out}/tables/",
    "apply": "apply {truth} {plain} -o {out}/applied.kb",
    "crunch": "crunch {plain} --effort fast --no-rules -o {out}/crunched.kb",
}


def run_step(step: str, stem: Path, output_directory: Path, timeout: float) -> ProcessResult:
    paths = {"plain": f"{stem}.kb", "truth": f"{stem}.truth.kb", "out": output_directory}
    program = (sys.executable, "-c", READ_SCRIPT) if step == "read" else UBERCRUNCH
    return run_process([*program, *(argument.format(**paths) for argument in STEPS[step].split())], timeout)


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--size", default=100_000, help="The smaller statement count.")
@click.option("--shape", "shapes", multiple=True, default=list(SHAPES))
@click.option("--step", "steps", multiple=True, type=click.Choice(list(STEPS)), help="unpack requires pack.")
@click.option("--iris", is_flag=True, help="Write symbols as IRIs, which the RDF exports require.")
@click.option("--cpus", "cpu_count", type=click.IntRange(1))
@click.option("--timeout", default=900.0, help="Seconds per process.")
@click.option("--seed", default=0)
def cli(directory, size, shapes, steps, iris, cpu_count, timeout, seed) -> None:
    if cpu_count:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpu_count])
    directory.mkdir(parents=True, exist_ok=True)

    def measure_shape(shape: str) -> Iterator[list]:
        stems = {count: directory / f"{shape}{'-iris' * iris}-{count}" for count in (size, 10 * size)}
        for count, stem in stems.items():
            if not Path(f"{stem}.kb").exists():
                write_shape(shape, count, seed, stem, iris)
        with create_scratch_directory() as small_output, create_scratch_directory() as large_output:
            for step in steps or [step for step in STEPS if iris or step not in RDF_EXPORTS]:
                small = run_step(step, stems[size], small_output, timeout)
                large = run_step(step, stems[10 * size], large_output, timeout)
                yield [
                    shape,
                    step,
                    format_cost(small),
                    format_cost(large),
                    f"{small.cpu_seconds:.1f} → {large.cpu_seconds:.1f}",
                    large.seconds / small.seconds,
                    large.cpu_seconds / small.cpu_seconds,
                ]

    print_table(
        "Shape | Step | Small | Large | CPU s | Growth, wall | Growth, CPU",
        (row for shape in shapes for row in measure_shape(shape)),
    )
