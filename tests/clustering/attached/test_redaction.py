import json
from pathlib import Path

import pytest

import ubercrunch as uc

ROWS = [
    {
        "name": f"p{index}",
        "illness": f"SECRET{index % 2}",
        **{key: f"{key}{index % 2}" for key in "abcdefghijkl"},
    }
    for index in range(40)
]


@pytest.mark.parametrize("is_crunched", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "export model.ucz -o out.json",
        "export model.ucz -o out.html",
        "export model.ucz -o out.ttl",
        "show model.ucz --json --full",
        "crunch model.ucz -o out.json",
        "cluster model.ucz -o out.json",
        "apply model.ucz new.csv -o out.json",
        "crunch new.csv --resume model.ucz -o out.json",
    ],
)
def test_ignored_values_are_in_no_output(run, command, is_crunched):
    kb = uc.from_records(ROWS)
    kb.save("new.csv")
    ontology = uc.crunch("new.csv") if is_crunched else uc.load("new.csv")
    uc.cluster(ontology, label="illness", concept=[c.name for c in ontology.concepts]).save("model.ucz")
    assert "SECRET" in run("show model.ucz --json --full").output
    output = run(f"{command} --ignore illness").output
    output += "".join(path.read_text(encoding="utf-8") for path in Path().glob("out.*"))
    assert "SECRET" not in output and "a0" in output


def test_hierarchy_is_refitted_without_ignored_column():
    uc.cluster(ROWS).save("model.ucz")
    ontology = uc.load("model.ucz", ignore="illness")
    assert "illness" not in ontology.hierarchies[0].data.kinds
    assert ontology.predict([{"a": "a1"}], "b")[0].value == "b1"


def test_anonymous_names_are_in_no_hierarchy():
    statements = [("doctor", f"p{index}", f"SECRET{index % 2}") for index in range(20)]
    uc.cluster(statements, relation="first").save("model.json")
    assert "SECRET" in json.dumps(json.loads(Path("model.json").read_text())["hierarchies"])
    uc.load("model.json", anonymous="SECRET.").save("out.json")
    assert "SECRET" not in json.dumps(json.loads(Path("out.json").read_text())["hierarchies"])
