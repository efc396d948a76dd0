import os
import signal
import subprocess
import sys
import time

import pytest

import ubercrunch as uc
from ubercrunch import parallel
from ubercrunch.distributed import checkpoints, rounds


@pytest.fixture
def households(tmp_path, make_households):
    (tmp_path / "town.kb").write_text("\n".join(make_households(600)))
    return uc.read(tmp_path / "town.kb")


@pytest.fixture
def no_checkpoint_interval(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_INTERVAL_SECONDS", 0)


def serialize_ontology(ontology, directory):
    ontology.save(directory / "result.kb")
    return (directory / "result.kb").read_text()


def test_partitions_find_what_the_whole_search_finds(households, list_concept_sizes):
    whole, partitioned = (
        uc.crunch(households, effort="fast", rules=False),
        uc.crunch(households, effort="fast", partition_size=600, rules=False),
    )
    assert (3, 6) in list_concept_sizes(partitioned) or (4, 7) in list_concept_sizes(partitioned)
    assert partitioned.saving > 0.97 * whole.saving


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_motifs_round_trip_with_small_partitions(make_overlapping_motifs, tmp_path, seed):
    kb = uc.read(
        make_overlapping_motifs(seed)
        | make_overlapping_motifs(seed + 100)
        | make_overlapping_motifs(seed + 200)
    )
    measure, effort = ["bits", "symbols"][seed % 2], ["fast", "normal"][seed == 0]
    ontology = uc.crunch(kb, measure=measure, effort=effort, partition_size=100)
    for result in ontology, ontology.apply(kb, partition_size=100, every=seed < 4):
        result.save(tmp_path / "out.kb")
        assert uc.read(tmp_path / "out.kb") == kb
    assert all(concept.instance_count >= 2 for concept in ontology.concepts)


def test_result_is_independent_of_cpu_count(households, tmp_path, monkeypatch):
    texts = set()
    for cores in 1, 3:
        monkeypatch.setattr(parallel, "count_cpus", lambda cores=cores: cores)
        texts.add(serialize_ontology(uc.crunch(households, effort="fast", partition_size=600), tmp_path))
    assert len(texts) == 1


def test_a_scope_keeps_its_anonymous_symbols_visible(tmp_path, make_households):
    (tmp_path / "scoped.kb").write_text("\n".join(['#: scope "town"', *make_households(200)]))
    ontology = uc.crunch(tmp_path / "scoped.kb", effort="fast", partition_size=300)
    assert ontology.concepts
    assert not any(definition.locals for definition in ontology.document.definitions)


@pytest.mark.parametrize("item", ["@item ?cart ?thing book", "holds ?cart ?thing\nkind ?thing book"])
def test_concept_subsumed_by_a_specialization_is_not_final(tmp_path, item):
    (tmp_path / "known.kb").write_text(
        "@item ?cart ?thing ?kind {\nholds ?cart ?thing\nkind ?thing ?kind\n}\n"
        f"@order ?who ?cart ?thing {{\nfills ?who ?cart\n{item}\n}}\n"
        "@pen ?cart ?thing {\nholds ?cart ?thing\nkind ?thing pen\n}"
    )
    assert rounds.find_final_concepts(uc.load(tmp_path / "known.kb").document.definitions) == {1, 2}


def test_checkpoint_in_the_input_directory_is_skipped(households, tmp_path, no_checkpoint_interval):
    options = {"effort": "fast", "partition_size": 600, "checkpoint": tmp_path / "out.kb.checkpoint"}
    uc.crunch(tmp_path, **options)
    assert uc.crunch(tmp_path, resume=True, **options).expand() == households
    with pytest.raises(uc.InputError, match="this is a checkpoint"):
        uc.read(options["checkpoint"])


def test_apply_in_partitions_accounts_for_every_concept(households, tmp_path):
    (tmp_path / "known.kb").write_text(
        "@family ?a ?b ?c {\nmarried ?a ?b\nparent ?a ?c\nraises ?b ?c\n}\n"
        "@feud ?a ?b {\nsues ?a ?b\nsues ?b ?a\n}"
    )
    result = uc.load(tmp_path / "known.kb").apply(households, partition_size=600)
    assert [(c.name, c.instance_count) for c in result.concepts] == [("family", 600)]
    assert [(u.name, u.reason) for u in result.unused] == [("feud", "no occurrence")]


def test_update_in_partitions_keeps_the_names(households, tmp_path):
    (tmp_path / "old.kb").write_text(
        "@mine ?a ?b ?c ?d {\nknows ?a ?d\nmarried ?a ?b\nparent ?a ?c\nraises ?b ?c\n"
        "kind _:h house\nowns ?a _:h\nlives ?c _:h\n}\n@mine x y z w\n@mine u v w z"
    )
    result = uc.load(tmp_path / "old.kb").update(households, effort="fast", partition_size=600)
    assert result.concept("mine").instance_count > 590


def test_a_time_limit_leaves_a_lossless_result(households):
    ontology = uc.crunch(households, partition_size=600, time_limit=0)
    assert (ontology.stopped, ontology.leftover_count) == ("time limit", len(households))


@pytest.mark.parametrize("saves", [1, 3])
def test_resumed_run_equals_uninterrupted_run(
    households, tmp_path, no_checkpoint_interval, monkeypatch, saves
):
    options = {"effort": "fast", "partition_size": 600, "checkpoint": tmp_path / "saved"}
    save, states = checkpoints.CheckpointStore.save, []

    def save_and_exit(self, state):
        save(self, state)
        states.append(state.progress)
        if len(states) == saves:
            raise SystemExit

    monkeypatch.setattr(checkpoints.CheckpointStore, "save", save_and_exit)
    with pytest.raises(SystemExit):
        uc.crunch(households, **options)
    resumed = serialize_ontology(uc.crunch(households, resume=True, **options), tmp_path)
    assert len(set(states)) == len(states), "a round was done twice"
    assert resumed == serialize_ontology(uc.crunch(households, effort="fast", partition_size=600), tmp_path)


def test_unpartitioned_search_resumes_from_its_best_result(households, tmp_path, no_checkpoint_interval):
    first = uc.crunch(households, effort="fast", checkpoint=tmp_path / "saved")
    again = uc.crunch(households, effort="fast", checkpoint=tmp_path / "saved", resume=True, time_limit=0)
    assert again.saving == pytest.approx(first.saving)


def test_mismatched_or_corrupt_checkpoint_is_rejected(households, tmp_path, no_checkpoint_interval):
    options = {"effort": "fast", "checkpoint": tmp_path / "saved", "resume": True}
    with pytest.raises(uc.InputError, match="no complete checkpoint"):
        uc.crunch(households, **options)
    uc.crunch(households, **options | {"resume": False})
    with pytest.raises(uc.InputError, match="saved with the seed 0, not 1"):
        uc.crunch(households, seed=1, **options)
    with pytest.raises(uc.InputError, match="saved with other statements"):
        uc.crunch(list(households)[1:], **options)
    (block,) = (tmp_path / "saved").glob("*/0.npz")
    block.write_bytes(block.read_bytes()[:-200])
    with pytest.raises(uc.InputError, match="corrupt"):
        uc.crunch(households, **options)


def test_command_resumes_after_sigkill(tmp_path, make_households):
    (tmp_path / "town.kb").write_text("\n".join(make_households(3000)))
    program = "import ubercrunch.distributed.checkpoints as c; c.MIN_INTERVAL_SECONDS = 0\n"
    program += "from ubercrunch.cli import main; main()"
    command = [sys.executable, "-c", program, "crunch", "town.kb", "--partition-size", "2000", "-o", "out.kb"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as run:
        deadline = time.monotonic() + 120
        while run.poll() is None and time.monotonic() < deadline and not list(tmp_path.glob("*/*.json")):
            time.sleep(0.01)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    assert list(tmp_path.glob("out.kb.checkpoint/*.json")) and not (tmp_path / "out.kb").exists()
    subprocess.run(
        [*command, "--resume", "out.kb.checkpoint"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
        timeout=120,
    )
    assert sorted(os.listdir(tmp_path)) == ["out.kb", "town.kb"]
    assert len(uc.load(tmp_path / "out.kb").expand()) == 21_000
