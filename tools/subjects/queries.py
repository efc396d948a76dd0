"""Measure `find`, `anomalies` and `analogies`. Expected results are computed from the statements."""

import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import click

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS
from tools.tables import print_table
from tools.timing import UBERCRUNCH, run_process
from ubercrunch.analysis.schema import get_local_name

RUN_COUNT = 5


def measure_rings(corpus: Path) -> str:
    """The aromatic six-carbon rings, and the time to find them."""
    edges = list(zip("abcdef", "bcdefa", strict=True))
    body = "".join(f"carbon ?{a}\naromatic ?{a} ?{b}\naromatic ?{b} ?{a}\n" for a, b in edges)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "ring.kb")
        file.write_text(f"@ring ?a ?b ?c ?d ?e ?f {{\n{body}}}\n")
        ring, kb, durations = uc.load(file).concept("ring"), uc.read(corpus), []
        for _ in range(1 + RUN_COUNT):
            start = time.perf_counter()
            count = len(list(ring.occurrences(kb)))
            durations.append(time.perf_counter() - start)
        command = [*UBERCRUNCH, "find", str(file), "ring", str(corpus)]
        process_seconds = median(run_process(command, 60).seconds for _ in range(RUN_COUNT))
    return (
        f"{count} rings; first call {durations[0]:.2f} s, later calls {median(durations[1:]):.3f} s, "
        f"whole process {process_seconds:.2f} s"
    )


def measure_building(corpus: Path) -> str:
    """In a Brick model, the VAV boxes with no flow sensor or with two feeds, and which are reported."""
    kb = uc.read(corpus)
    triples = [tuple(get_local_name(str(value)) for value in line) for line in kb if len(line) == 3]
    types = {(subject, kind) for relation, subject, kind in triples if relation == "type"}
    boxes = {subject for subject, kind in types if kind == "VAV"}
    boxes_with_sensor = {
        box for r, box, point in triples if r == "hasPoint" and (point, "Supply_Air_Flow_Sensor") in types
    }
    feeds = Counter(box for relation, _, box in triples if relation == "feeds" and box in boxes)
    findings = uc.anomalies(kb)

    def format_recall(kind: str, word: str, expected: set[str]) -> str:
        ranks = {
            get_local_name(str(anomaly.subject)): rank
            for rank, anomaly in reversed(list(enumerate(findings, 1)))
            if anomaly.kind == kind and any(word in str(line) for line in anomaly.statements)
        }
        hits = expected & ranks.keys()
        return f"{len(hits)} of {len(expected)} by rank {max((ranks[box] for box in hits), default=0)}"

    return (
        f"no flow sensor: {format_recall('absent part', 'Flow_Sensor', boxes - boxes_with_sensor)}; "
        f"fed twice: {format_recall('surplus statement', 'feeds', set(feeds - Counter(boxes)))}; "
        f"{len(findings)} findings"
    )


def measure_deletions(corpus: Path) -> str:
    """How many of the top absent statements are among a deleted 5%."""
    statements, results = sorted(uc.read(corpus), key=repr), []
    for seed in range(RUN_COUNT):
        deleted = set(random.Random(seed).sample(statements, len(statements) // 20))
        findings = uc.anomalies([line for line in statements if line not in deleted])
        hits = [
            anomaly.statements[0] in deleted for anomaly in findings if anomaly.kind == "absent statement"
        ]
        results.append(f"{sum(hits[:100])} ({sum(hits[:1000])})")
    return f"deleted among the top 100 (and 1,000), by seed: {', '.join(results)}"


def measure_analogies(corpus: Path) -> str:
    """The size of the best analogy, and the time to find it once the file is read."""
    kb, start = uc.read(corpus), time.perf_counter()
    sizes = [f"{len(a.correspondences):,} pairs, {len(a.shared):,} shared" for a in uc.analogies(kb, top=1)]
    return f"{len(kb):,} statements; {''.join(sizes) or 'no analogy'}; {time.perf_counter() - start:.1f} s"


MEASUREMENTS = {
    "rings": measure_rings,
    "building": measure_building,
    "deletions": measure_deletions,
    "analogies": measure_analogies,
}


@click.command(help=__doc__)
@click.argument("measurement", type=click.Choice(list(MEASUREMENTS)))
@PATH_ARGUMENTS
def cli(measurement: str, paths: list[Path]) -> None:
    print_table("Corpus | Result", ([path.name, MEASUREMENTS[measurement](path)] for path in paths))
