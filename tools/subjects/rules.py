"""Time rule mining and selection beside SInC (TramsWang/SInC), a lossless compressor by Horn rules.

SInC runs with its default options. Reading and converting a corpus, and loading kernels, are not timed.
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, Corpus, create_scratch_directory, find_corpora
from tools.peer_formats import write_sinc_input
from tools.tables import describe_hardware, print_table
from tools.timing import run_process
from ubercrunch.core.arrays import count_rows
from ubercrunch.core.document import Document, canonicalize_document
from ubercrunch.core.equality import verify_expansion
from ubercrunch.rules.learning import learn_rules


class MinerResult(NamedTuple):
    """The time of a run, and the size of its result. The counts are None after a timeout."""

    seconds: float
    cpu_seconds: float
    rule_count: int | None = None
    stored_count: int | None = None
    exception_count: int | None = None


def run_learner(plain: Document) -> MinerResult:
    """Time `learn_rules` on `plain` after a warm-up run, and verify that its result is lossless."""
    learn_rules(plain, "normal", seed=0)
    start, cpu_start = time.perf_counter(), time.process_time()
    result = learn_rules(plain, "normal", seed=0)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    if verify_expansion(result, plain) is None:
        raise click.ClickException("the result of learn_rules does not expand to its input")
    counts = len(result.rules), count_rows(result.statements), count_rows(result.exceptions)
    return MinerResult(seconds, cpu_seconds, *counts)


def run_sinc(executable: Path, plain: Document, timeout: float) -> MinerResult:
    """Time the SInC `executable` on `plain`, for at most `timeout` seconds."""
    with create_scratch_directory() as directory:
        write_sinc_input(plain, directory / "input")
        process = run_process([executable, "-I", f"{directory},input", "-O", f"{directory},output"], timeout)
        if process.status == "timeout":
            return MinerResult(process.seconds, process.cpu_seconds)
        log_path = directory / "output" / "log.meta"
        log = log_path.read_text(encoding="utf-8", errors="replace") if log_path.exists() else ""
    table = re.search(r"--- Statistics ---\n#(.+)\n(.+)", log)
    # SInC exits with 0 after most errors, and only logs them.
    if process.status == "failed" or not table or "[ERROR]" in log:
        raise click.ClickException(f"{executable} failed; its log ends with {log[-500:]!r}")
    statistics = dict(zip(table[1].split(), table[2].split(), strict=True))
    counts = (int(statistics[key]) for key in ("|H|", "|N|", "|A|"))
    return MinerResult(process.seconds, process.cpu_seconds, *counts)


@click.command(help=__doc__)
@PATH_ARGUMENTS
@click.option(
    "--sinc",
    "executable",
    required=True,
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path),
    help="The executable of SInC's C++ version.",
)
@click.option("--timeout", default=900.0, help="Seconds per run of SInC.")
def cli(paths: list[Path], executable: Path, timeout: float) -> None:
    def measure_corpus(corpus: Corpus) -> Iterator[list]:
        plain = canonicalize_document(uc.read(corpus.path).document)
        learner = run_learner(plain)
        yield [corpus.name, "ubercrunch", *learner, None]
        sinc = run_sinc(executable, plain, timeout)
        bound = "≥ " * (sinc.rule_count is None)
        yield [corpus.name, "SInC", *sinc, f"{bound}{sinc.seconds / learner.seconds:.1f}"]

    print(f"{describe_hardware()}\n")
    print_table(
        "Corpus | Program | Seconds | CPU s | Rules | Stored facts | Exceptions | Seconds / ubercrunch's",
        (row for corpus in find_corpora(paths) for row in measure_corpus(corpus)),
    )
