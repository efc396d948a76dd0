import json

import pytest

import ubercrunch as uc

RULES_ONLY = """#: relation "first"
<e:child> ?c ?p :- <e:parent> ?p ?c
<e:parent> <e:ann> <e:bob>
<e:parent> <e:ann> <e:cy>
! <e:child> <e:cy> <e:ann>
"""
WITH_CONCEPT = RULES_ONLY + "@mother ?p ?c {\n<e:parent> ?p ?c\n<e:sex> ?p <e:f>\n}\n@mother <e:di> <e:ed>\n"


@pytest.mark.parametrize("format", ["recognisers", "sparql", "shacl", "graphml", "dot", "csv", "features"])
def test_export_of_concepts_reports_omitted_rules(load, tmp_path, caplog, format):
    load(WITH_CONCEPT).export(tmp_path / "out", format)
    assert f"the {format} export leaves out the rule;" in caplog.text


@pytest.mark.parametrize("format", ["recognisers", "graphml", "dot", "csv", "features"])
def test_export_without_concepts_reports_omitted_rules(load, tmp_path, caplog, format):
    load(RULES_ONLY).export(tmp_path / "out", format)
    assert (tmp_path / "out").read_text() and "leaves out the rule;" in caplog.text


@pytest.mark.parametrize("format", ["sparql", "shacl"])
def test_export_that_requires_concepts_rejects_rules_only(load, tmp_path, format):
    with pytest.raises(uc.OutputError, match="has only rules"):
        load(RULES_ONLY).export(tmp_path / "out", format)


@pytest.mark.parametrize("extension", ["kb", "ucz", "json"])
@pytest.mark.parametrize("text", [RULES_ONLY, WITH_CONCEPT], ids=["rules only", "with concept"])
def test_native_exports_keep_rules(load, tmp_path, caplog, extension, text):
    ontology = load(text)
    ontology.export(path := tmp_path / f"out.{extension}")
    reloaded = uc.load(path)
    assert len(reloaded.document.rules) == 1 and reloaded.expand() == ontology.expand()
    assert not caplog.text


def test_json_summary_lists_the_rules(load, tmp_path):
    load(WITH_CONCEPT).export(path := tmp_path / "out.json")
    (statistics,) = json.loads(path.read_text())["summary"]["rules"]
    assert isinstance(statistics.pop("saving"), float)
    assert statistics == {"number": 1, "kind": "inverse", "derived": 2, "exceptions": 1, "confidence": 2 / 3}


def test_exception_of_a_rule_is_not_attributed_to_an_instance(load, tmp_path):
    load(WITH_CONCEPT).export(path := tmp_path / "out.ttl")
    assert 'uc:lacks "' not in path.read_text()
