import random
import shutil
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

import ubercrunch as uc
from ubercrunch.cli import main


@pytest.fixture(autouse=True, scope="session")
def default_sigint_handler():
    """Restore the SIGINT handler, because a shell starts background jobs with that signal ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def make_overlapping_motifs():
    def make_statements(seed):
        """Return incomplete, overlapping copies of two motifs, over named, anonymous and shared symbols."""
        rng = random.Random(seed)
        motifs = [
            [(rng.choice("pqrs"), *rng.choices(range(6), k=rng.choice([1, 2, 2, 2, 3]))) for _ in range(size)]
            for size in (rng.randint(2, 5), rng.randint(4, 9))
        ]
        statements, shared_symbols = set(), ["k"]
        for copy in range(rng.randint(4, 40)):
            symbols = [
                f"e{copy}",
                uc.Anonymous(f"a{copy}"),
                uc.Anonymous(f"b{copy}"),
                rng.choice(shared_symbols),
            ]
            symbols += [rng.choice(["yes", "no"]), rng.choice(["yes", f"f{copy}"])]
            shared_symbols.append(rng.choice(symbols))
            for motif in rng.sample(motifs, rng.randint(1, 2)):
                statements |= {
                    (r, *(symbols[i] for i in slots)) for r, *slots in motif if rng.random() < 0.93
                }
        return statements

    return make_statements


@pytest.fixture
def list_concept_sizes():
    def list_sizes(ontology):
        """Return each concept's number of parameters and of statements in its expansion."""
        return sorted((len(concept.parameters), len(concept.expansion())) for concept in ontology.concepts)

    return list_sizes


@pytest.fixture
def make_households():
    def make_lines(count):
        """Return shuffled lines of `count` households: six statements around a house, and one of noise."""
        rng, lines = random.Random(count), set()
        for n in range(count):
            a, b, child, house = f"a{n}", f"b{n}", f"c{n}", f"_:h{n}"
            lines |= {f"married {a} {b}", f"parent {a} {child}", f"raises {b} {child}", f"kind {house} house"}
            lines |= {f"owns {a} {house}", f"lives {child} {house}", f"knows {a} c{rng.randrange(count)}"}
        return rng.sample(sorted(lines), len(lines))

    return make_lines


@pytest.fixture
def corpora_directory(tmp_path, monkeypatch):
    """Make a temporary copy of corpora/ the working directory."""
    shutil.copytree(Path(__file__).parents[1] / "corpora", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    def run_command(line, stdin=None, status=0):
        """Run the command `line` in this process, and assert that it exits with `status`."""
        result = CliRunner().invoke(main, line, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture
def load_text(tmp_path):
    """A function from the text of an ontology to the loaded ontology."""

    def load_ontology(text, **options):
        (tmp_path / "ontology.kb").write_text(text)
        return uc.load(tmp_path / "ontology.kb", **options)

    return load_ontology
