"""Runs with rules resume from their checkpoints, and so do those that version 0.3.0 wrote."""

import random
import shutil
from pathlib import Path

import pytest

import ubercrunch as uc
from ubercrunch.distributed import checkpoints
from ubercrunch.distributed.checkpoints import CheckpointStore

KEPT_DIRECTORY = Path(__file__).parent / "kept" / "1"


@pytest.mark.parametrize(
    ("name", "partition_size", "expected"), [("whole", None, [(5, 60)]), ("partitioned", 100, [(2, 49)])]
)
def test_version_1_checkpoint_resumes(tmp_path, name, partition_size, expected):
    data = uc.read(KEPT_DIRECTORY / "families.kb")
    checkpoint = shutil.copytree(KEPT_DIRECTORY / f"{name}.checkpoint", tmp_path / "checkpoint")
    # With no time to search, every concept comes from the checkpoint.
    options = {"effort": "fast", "partition_size": partition_size, "time_limit": 0}
    assert not uc.crunch(data, **options).concepts
    ontology = uc.crunch(data, checkpoint=checkpoint, resume=True, **options)
    assert [(len(concept.expansion()), concept.instance_count) for concept in ontology.concepts] == expected
    assert ontology.expand() == data


@pytest.fixture
def data_with_rules(tmp_path, make_households, monkeypatch):
    """Households, which need a concept, and the ancestors in a tree, which need rules."""
    monkeypatch.setattr(checkpoints, "MIN_INTERVAL_SECONDS", 0)
    rng, lines, ancestors = random.Random(0), make_households(100), [[]]
    for node in range(1, 120):
        parent = rng.randrange(node)
        ancestors.append([parent, *ancestors[parent]])
        lines += [f"above n{parent} n{node}", *(f"ancestor n{a} n{node}" for a in ancestors[node])]
    (tmp_path / "data.kb").write_text("\n".join(lines))
    return uc.read(tmp_path / "data.kb")


def abort_after_first_checkpoint(data, **options):
    save = CheckpointStore.save

    def save_and_exit(self, state):
        save(self, state)
        if options["checkpoint"].exists():
            raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(CheckpointStore, "save", save_and_exit)
        uc.crunch(data, **options)


def test_partitioned_run_with_rules_resumes_to_the_same_bytes(data_with_rules, tmp_path):
    options = {"effort": "fast", "partition_size": 400}
    abort_after_first_checkpoint(data_with_rules, checkpoint=tmp_path / "checkpoint", **options)
    resumed = uc.crunch(data_with_rules, checkpoint=tmp_path / "checkpoint", resume=True, **options)
    assert resumed.rules and resumed.concepts
    resumed.save(tmp_path / "resumed.kb")
    uc.crunch(data_with_rules, **options).save(tmp_path / "expected.kb")
    assert (tmp_path / "resumed.kb").read_text() == (tmp_path / "expected.kb").read_text()


def test_whole_search_with_rules_resumes(data_with_rules, tmp_path):
    checkpoint = tmp_path / "checkpoint"
    abort_after_first_checkpoint(data_with_rules, checkpoint=checkpoint)
    with pytest.raises(uc.InputError, match="saved with other statements or rules"):
        uc.crunch(data_with_rules, checkpoint=checkpoint, resume=True, rules=False)
    resumed = uc.crunch(data_with_rules, checkpoint=checkpoint, resume=True)
    assert resumed.concepts
    assert "ancestor" in {rule.head[0] for rule in resumed.rules}
    assert resumed.expand() == data_with_rules
    assert resumed.saving == pytest.approx(uc.crunch(data_with_rules).saving, rel=0.02)


def test_checkpoint_without_rules_resumes_with_default_options(data_with_rules, tmp_path):
    options = {"effort": "fast", "checkpoint": tmp_path / "checkpoint"}
    abort_after_first_checkpoint(data_with_rules, rules=False, **options)
    resumed = uc.crunch(data_with_rules, resume=True, **options)
    assert resumed.concepts
    assert resumed.expand() == data_with_rules
