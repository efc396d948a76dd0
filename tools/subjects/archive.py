"""Measure the size and expansion speed of archives."""

import bz2
import lzma
import subprocess
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import click

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, create_scratch_directory
from tools.tables import print_table
from tools.timing import UBERCRUNCH, measure_cpu_seconds

cli = click.Group(help=__doc__)


def measure_peer_bytes(corpus: Path) -> int:
    """Return the smallest size of `corpus` under xz -9e and bzip2 -9, over three line orders."""
    lines = corpus.read_bytes().splitlines(keepends=True)
    orders = (lines, sorted(lines), sorted(lines, key=lambda line: (line.split()[1:2], line)))
    return min(
        min(len(lzma.compress(text, preset=9 | lzma.PRESET_EXTREME)), len(bz2.compress(text)))
        for text in map(b"".join, orders)
    )


@cli.command("size")
@PATH_ARGUMENTS
@click.option("--effort", default="normal")
def measure_size(paths: list[Path], effort: str) -> None:
    """Compare archives, with and without concepts, with xz and bzip2."""
    rows = []
    with create_scratch_directory() as directory:
        for path in paths:
            rows.append(row := [path.stem, measure_peer_bytes(path)])
            for content in uc.crunch(path, effort=effort, rules=False), uc.read(path):
                content.save(archive := directory / "archive.ucz")
                row += [archive.stat().st_size, row[1] / archive.stat().st_size]
    summaries = [
        [name, "", "", aggregate(row[3] for row in rows), "", aggregate(row[5] for row in rows)]
        for name, aggregate in [("Geometric mean", geometric_mean), ("Worst", min)]
    ]
    print_table("Corpus | xz or bzip2 | Archive | Smaller by | No concepts | Smaller by", rows + summaries)


@cli.command("speed")
@PATH_ARGUMENTS
@click.option("--effort", default="normal")
def measure_speed(paths: list[Path], effort: str) -> None:
    """Time `ubercrunch expand` on each corpus's archive: the minimum of three runs."""

    def measure_corpus(path: Path) -> list:
        with create_scratch_directory() as directory:
            uc.crunch(path, effort=effort, rules=False).save(archive := directory / "archive.ucz")
            command = [*UBERCRUNCH, "expand", archive, "-o", directory / "plain.kb"]
            seconds, count = (
                measure_cpu_seconds(partial(subprocess.check_call, command), 3),
                len(uc.read(path)),
            )
            return [path.stem, count, archive.stat().st_size, seconds, round(count / seconds)]

    print_table("Corpus | Statements | Archive | CPU seconds | Statements/s", map(measure_corpus, paths))
