"""Runs on a real scheduler and worker processes, on loopback."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster

import ubercrunch as uc
from ubercrunch.cli import main
from ubercrunch.distributed import dask_executor, partitioning


def start_local_cluster(workers):
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=options,
    )


@pytest.fixture(scope="module")
def client():
    with start_local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch, make_households):
    monkeypatch.chdir(tmp_path)
    os.mkdir("shards")
    for number in range(4):
        Path(f"shards/{number}.kb").write_text(
            "\n".join(['#: scope "town"', *make_households(300)[number::4]])
        )
    return sorted(Path("shards").iterdir())


def run_command(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_instances_across_shards_are_found_and_every_command_reads_the_directory(client, shards):
    cluster = f"--scheduler {client.scheduler.address} --partition-size 1200"
    report = json.loads(run_command(f"crunch shards {cluster} --effort fast -o out --json").stdout)
    assert sorted(os.listdir("out")) == ["ontology.kb", "part-00000.kb", "part-00001.kb"]
    assert sorted(os.listdir()) == ["out", "shards"]
    ontology = uc.load("out")
    assert ontology.expand() == uc.read(*shards)
    assert max(c.instance_count for c in ontology.concepts if len(c.expansion()) >= 6) == 300
    assert any(definition.locals for definition in ontology.document.definitions)
    shown = json.loads(run_command("show out --json").stdout)
    assert (report["statements"], report["after"]["symbols"]) == (2100, shown["after"]["symbols"])
    assert {c["name"]: c["instances"] for c in report["concepts"]} == {
        c["name"]: c["instances"] for c in shown["concepts"]
    }
    Path("joined.kb").write_text("".join(path.read_text() for path in sorted(Path("out").iterdir())))
    assert uc.read("joined.kb") == ontology.expand()
    for line in "expand out -o plain.kb", "export out -o out.pl", "anomalies out", "apply out plain.kb":
        run_command(line)
    assert "Written in 2 parts." in run_command(f"apply out shards {cluster} -o applied").stdout
    assert uc.load("applied").saving == pytest.approx(ontology.saving, rel=0.02)


def test_a_killed_worker_loses_nothing(client, shards, monkeypatch):
    monkeypatch.setattr(partitioning, "MAX_SINGLE_TASK_LINES", 0)
    wait_for_futures, steps, pids = dask_executor.DaskExecutor._wait_for_futures, [], client.run(os.getpid)

    def kill_in_mid_step(self, futures):
        steps.append(len(futures))
        if len(steps) == 25:
            os.kill(min(pids.values()), signal.SIGKILL)
        wait_for_futures(self, futures)

    monkeypatch.setattr(dask_executor.DaskExecutor, "_wait_for_futures", kill_in_mid_step)
    Path("known.kb").write_text(
        "@home ?a ?c {\nkind _:h house\nowns ?a _:h\nlives ?c _:h\nparent ?a ?c\nmarried ?a _:x\n}\n"
        "@family ?a ?b ?c {\nmarried ?a ?b\nparent ?a ?c\nraises ?b ?c\n}"
    )
    result = uc.load("known.kb").apply(shards, client=client, output="out", partition_size=1200)
    assert len(steps) > 25
    assert (result.calls, [unused.name for unused in result.unused]) == ({"family": 300}, ["home"])
    assert result.load().expand() == uc.read(*shards)


def test_typed_values_with_relations_second_round_trip(client):
    kb = uc.read([line for n in range(60) for line in [(n, "next", n + 0.5), (n + 0.5, "name", str(n))]])
    ontology = uc.crunch(kb, client=client, effort="fast")
    assert ontology.concepts
    assert ontology.expand() == kb


@pytest.mark.parametrize(
    ("options", "note_count"), [({}, 1), ({"rules": False}, 0), ({"measure": "symbols"}, 0)]
)
def test_crunch_logs_that_it_learns_no_rules(client, caplog, options, note_count):
    kb = uc.read([line for n in range(40) for line in [("parent", n, n + 1), ("child", n + 1, n)]])
    ontology = uc.crunch(kb, client=client, effort="fast", **options)
    assert not ontology.document.rules
    assert ontology.expand() == kb
    assert caplog.text.count("a Dask run learns concepts but no rules") == note_count


def test_a_shard_with_rules_is_closed_whole_and_by_itself(client):
    # The links fill several chunks, and only the last has the rule.
    links = [f"next n{n} n{n + 1}" for n in range(500)]
    Path("a.kb").write_text("\n".join(["reached n0", *links, "reached ?b :- reached ?a, next ?a ?b"]))
    Path("b.kb").write_text("next n500 other\n")
    uc.crunch(["a.kb", "b.kb"], client=client, effort="fast", partition_size=100, output="out")
    expected = {tuple(line.split()) for line in [*links, "next n500 other"]}
    assert set(uc.read("out")) == expected | {("reached", f"n{n}") for n in range(501)}


def test_an_invalid_rule_in_a_shard_is_reported_with_its_line(client):
    Path("a.kb").write_text("parent ann bob\nchild ?c ?q :- parent ?p ?c\n")
    with pytest.raises(uc.InputError, match=r"a\.kb:2.*\?q"):
        uc.crunch("a.kb", client=client)


def test_apply_logs_the_rules_that_it_leaves_out(client, caplog):
    Path("known.kb").write_text(
        "child ?c ?p :- parent ?p ?c\n@couple ?a ?b {\nhusband ?a ?b\nwife ?b ?a\n}\n@couple ann bob\n"
    )
    lines = [line for n in range(40) for line in [("husband", n, ~n), ("wife", ~n, n), ("parent", n, n + 99)]]
    result = uc.load("known.kb").apply(lines, client=client)
    assert "left out the ontology's 1 rule;" in caplog.text
    assert [concept.instance_count for concept in result.concepts] == [40]
    assert not result.document.rules
    assert result.expand() == uc.read(lines)


def test_a_cluster_is_accepted_as_client_and_left_running(client):
    statements = [("p", "a", "b")]
    assert uc.crunch(statements, client=client.cluster).expand() == uc.read(statements)
    assert client.submit(abs, -1).result(timeout=30) == 1
    with pytest.raises(uc.OptionError, match="client must be a Dask Client, a cluster or an address, got 2"):
        uc.crunch(statements, client=2)


def test_ignore_requires_a_certain_relation_position(client):
    Path("a.kb").write_text("ann likes bob\nbob hates cid\n")
    with pytest.raises(uc.InputError, match="--relation"):
        uc.crunch("a.kb", client=client, ignore="likes")
    assert list(uc.crunch("a.kb", client=client, ignore="likes", relation="second").expand()) == [
        ("bob", "hates", "cid")
    ]


def test_lines_that_workers_skip_are_logged_by_the_driver(client, caplog):
    Path("a.nt").write_text("<a:s> <a:p> <a:o> .\ninvalid\n")
    assert len(uc.crunch("a.nt", client=client, skip_invalid=True).expand()) == 1
    assert "a.nt:2" in caplog.text


def test_ignore_uses_the_prefixes_of_all_shards(client):
    Path("a.ttl").write_text("@prefix e: <http://e.org/> . e:a e:note e:b ; e:likes e:b .")
    Path("b.nt").write_text("<http://e.org/c> <http://e.org/note> <http://e.org/d> .")
    result = uc.crunch(["a.ttl", "b.nt"], client=client, output="out", ignore=["e:note"])
    assert result.statements == 1


def test_stored_options_are_applied_or_rejected(client):
    lines = [line for n in range(40) for line in [("a", f"k{n}", f"id{n}"), ("b", f"id{n}", f"v{n}")]]
    lines.append(("note", "k1", "x"))
    ontology = uc.crunch(lines, anonymous="id.*", ignore="note")
    assert ontology.apply(lines, client=client).expand() == ontology.expand()
    uc.read(lines).save("raw.kb")
    with pytest.raises(uc.OptionError, match=r"read with --anonymous id\.\*"):
        ontology.apply("raw.kb", client=client)
    uc.expand_to("ready.kb", "raw.kb", anonymous="id.*")
    assert ontology.apply("ready.kb", client=client).expand() == ontology.expand()


def test_parse_error_names_its_line_and_preserves_the_old_result(client, shards):
    cluster = f"--scheduler {client.scheduler.address} --effort fast"
    run_command(f"crunch shards/0.kb {cluster} -o out")
    old = Path("out/part-00000.kb").read_text()
    with shards[2].open("a") as file:
        file.write("\nlikes(ann, bob).")
    assert "2.kb:527:" in run_command(f"crunch shards {cluster} --partition-size 100 -o out", 1).stderr
    assert "also an input" in run_command(f"crunch out {cluster} -o out", 1).stderr
    assert "not empty" in run_command(f"crunch out {cluster} -o shards", 1).stderr
    assert (Path("out/part-00000.kb").read_text(), sorted(os.listdir())) == (old, ["out", "shards"])
    run_command(f"crunch shards/1.kb {cluster} -o out")
    assert Path("out/part-00000.kb").read_text() != old


def test_local_workers_are_started_and_stopped():
    command = [sys.executable, *shlex.split("-m ubercrunch crunch shards --workers 1 --effort fast -o out")]
    finished = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "Traceback" not in finished.stderr
    assert uc.read("out") == uc.read("shards")


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert (
            f"no Dask scheduler answers at {address}"
            in run_command(f"crunch shards --scheduler {address} -o out", 1).stderr
        )
    assert os.listdir() == ["shards"]


def test_missing_worker_or_different_build_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "FIRST_WORKER_TIMEOUT_SECONDS", 0.2)
    other = shutil.copytree(Path(uc.__file__).parent, tmp_path / "other" / "ubercrunch")
    (other / "newer.py").write_text("NEWER = True")
    with start_local_cluster(0) as cluster:
        line = f"crunch shards --scheduler {cluster.scheduler_address} -o out"
        assert "no worker" in run_command(line, 1).stderr
        monkeypatch.setattr(dask_executor, "FIRST_WORKER_TIMEOUT_SECONDS", 60)
        options = [
            "--host",
            "127.0.0.1",
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
        with subprocess.Popen(command, cwd=other.parent, stderr=subprocess.DEVNULL) as worker:
            try:
                assert "install the same everywhere" in run_command(line, 1).stderr
            finally:
                worker.kill()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--workers 1", "give -o"),
        ("--workers 0 -o out", "workers"),
        ("--workers 1 --scheduler tcp://127.0.0.1:1 -o out", "not both"),
        ("--workers 1 -o -", "not standard output"),
        ("--partition-size 5", "100"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    result = CliRunner().invoke(main, f"crunch shards {options}", catch_exceptions=False)
    assert result.exit_code
    assert cause in result.stderr


def test_vertex_ids_survive_a_result_in_parts(client, tmp_path):
    triangle = "t # {0}\nv 3 A\nv 7 B\nv {1} C\ne 3 7 x\ne 7 {1} x\ne {1} 3 x\n"
    (tmp_path / "graphs.gspan").write_text("".join(triangle.format(index, 10 + index) for index in range(20)))
    result = uc.crunch(tmp_path / "graphs.gspan", client=client, output=tmp_path / "parts")
    assert uc.load(result.folder).concepts
    assert set(uc.read(tmp_path / "parts")) == set(uc.read(tmp_path / "graphs.gspan"))
