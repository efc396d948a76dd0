import json
import random

import pytest

ONTOLOGY = """
@pair ?a ?b {
  <http://example.org/schema#likes> ?a ?b
  has ?b _:x
}
@fan ?a {
  @pair ?a idol
}
@fan ann
@fan bob
@pair cy di
"""


def test_one_concept(run):
    assert run("show - @fan --measure symbols", ONTOLOGY).stdout.splitlines() == [
        "@fan ?a {",
        "  @pair ?a idol",
        "}",
        "tier 2, 2 instances, covers 4 statements, costs 3 symbols",
        "A specialisation of @pair",
        "",
        "Full expansion, 2 statements:",
        "  :likes ?a idol",
        "  has idol _:x",
        "",
        "Instances:",
        "  ?a=ann _:x=_:n1",
        "  ?a=bob _:x=_:n2",
    ]


def test_json_and_full_shorten_nothing(run):
    line = "<http://example.org/schema#likes> ?a ?b"
    report = json.loads(run("show - pair --json", ONTOLOGY).stdout)
    assert report["body"][0] == line
    assert [bindings["?a"] for bindings in report["bindings"]] == ["cy", "ann", "bob"]
    assert line in run("show - --full", ONTOLOGY).stdout


def test_variants_fold_under_their_base(run):
    report = run("show -", ONTOLOGY).stdout
    assert "1. @pair: 100.0% of the saving with 1 variant\n" in report
    assert "   Specialisation @fan: tier 2, 2 instances" in report
    assert "2. " not in report


def test_concepts_past_the_top_are_listed(run):
    assert "Other concepts:\n  @" in run("show - --top 0", ONTOLOGY).stdout


def test_huge_bodies_stay_readable(run):
    parameters = " ".join(f"?p{i}" for i in range(300))
    body = "".join(f"{'long' * 99} ?p{i} ?p0\n" for i in range(300))
    lines = run("show -", f"@big {parameters} {{\n{body}}}\n@big {'a ' * 300}\n").stdout.splitlines()
    assert len(lines) < 35 and max(map(len, lines)) <= 110
    assert "     ... and 286 more lines" in lines


def test_control_characters_are_escaped(run):
    text = '@c\x1b ?a\x07 {\n"\\u001b[2J" ?a\x07 _:\x9b\n}\n@c\x1b "\\"\\u202e\\""\n'
    for line, status in [("show -", 0), ("show - c\x1b", 0), ("show - --json", 0), ("show - c", 1)]:
        output = run(line, text, status).output
        assert "\\u001b" in output and output.replace("\n", "").isprintable()


def make_random_ontology(rng):
    """Anything that a person may write: empty bodies, unused slots, exceptions that remove everything."""
    arities = []

    def make_block(tokens):
        lines = []
        for _ in range(rng.randrange(5)):
            if arities and rng.random() < 0.5:
                callee = rng.randrange(len(arities))
                lines.append([f"@c{callee}", *rng.choices(tokens, k=arities[callee])])
            else:
                lines.append(["!"] * (rng.random() < 0.3) + rng.choices(tokens, k=rng.randint(1, 3)))
        return "".join(" ".join(line) + "\n" for line in lines)

    text = ""
    for concept in range(3):
        parameters = ["?a", "?b"][: rng.randrange(3)]
        text += f"@c{concept} {' '.join(parameters)} {{\n{make_block(['p', 'q', '_:a', *parameters])}}}\n"
        arities.append(len(parameters))
    return text + make_block(["p", "q", "_:a"])


@pytest.mark.parametrize("seed", range(60))
def test_any_ontology_can_be_shown(run, seed):
    text = make_random_ontology(random.Random(seed))
    report = json.loads(run("show - --json", text).stdout)
    assert report["statements"] == len(run("expand -", text).stdout.splitlines()) - 1
    if any(concept["instances"] for concept in report["concepts"]):
        assert sum(concept["saving"] for concept in report["concepts"]) == pytest.approx(report["saving"])
    assert "@c2" in run("show -", text).stdout
    assert run("show - c2", text).stdout.startswith("@c2")


def test_expansion_is_summarized_as_turtle(run):
    typed = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
    text = (
        f"@point ?p ?t ?v {{\n{typed} ?p ?t\n<urn:hasPoint> ?v ?p\n}}\n"
        f"@box ?v ?s ?c {{\n@point ?s <urn:Sensor> ?v\n@point ?c <urn:Command> ?v\n{typed} ?v <urn:VAV>\n"
        "<urn:feeds> <urn:ahu> ?v\n}\n@box v1 s1 c1\n@box v2 s2 c2\n"
    )
    assert json.loads(run("show - box --json", text).stdout)["meaning"][0][1] == "?s a <urn:Sensor>"
    assert (
        "   Stands for:\n     ?v a :VAV; :hasPoint ?s, ?c. :ahu :feeds ?v\n     ?s a :Sensor\n"
        in run("show -", text).stdout
    )


def test_only_first_connected_component_is_summarized(run):
    body = "".join(f"p{i} ?x\n" for i in range(7))
    text = f"@one ?x ?t {{\n{body}type ?x ?t\n}}\n@two ?a ?b ?t {{\n@one ?a ?t\n@one ?b ?t\nq ?a\n}}\n"
    report = run("show - --relation first", f"{text}@two a b T\n@two c d U\n").stdout
    assert "Stands for 2 unconnected pieces:" in report and "... and 1 more piece" in report
    assert "q ?a; type ?a ?t" in report and "p0 ?b" not in report
