"""Run the experiments of docs/experience.md, and fail if a claim does not hold."""

import importlib
import pkgutil
import sys
import time
from pathlib import Path

import click

from tools import experiments

NAMES = [module.name for module in pkgutil.iter_modules(experiments.__path__) if module.name != "claims"]


@click.command(help=__doc__)
@click.argument("corpora", type=click.Path(path_type=Path))
@click.option("--only", "names", multiple=True, type=click.Choice(NAMES), default=NAMES)
@click.option("--seed", default=0)
def cli(corpora: Path, names: list[str], seed: int) -> None:
    if not (corpora / "files").is_dir():
        raise click.UsageError(f"{corpora} has no subdirectory named files")
    failure_count = 0
    for name in names:
        print(name, flush=True)
        start = time.process_time()
        for claim in importlib.import_module(f"{experiments.__name__}.{name}").run(corpora, seed):
            print(f"  {'holds' if claim.holds else 'FAILS'}  {claim.statement}: {claim.figure}", flush=True)
            failure_count += not claim.holds
        print(f"  {time.process_time() - start:.1f} s of CPU time")
    print(f"Claims that fail: {failure_count}" if failure_count else "Every claim holds.")
    sys.exit(failure_count > 0)
