import pytest

import ubercrunch as uc
from ubercrunch.analysis.schema import classify_rule, find_derivations, get_local_name, make_identifier


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<https://example.org/schema#hasPoint>", "hasPoint"),
        ("<https://example.org/Person/>", "Person"),
        ("/film/film/genre", "genre"),
        ('"6.0"^^<http://www.w3.org/2001/XMLSchema#double>', '"6.0"'),
        ('"chat"@fr', '"chat"'),
        ("km/h", "km/h"),
    ],
)
def test_get_local_name(text, expected):
    assert get_local_name(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Zone_Air_Temperature_Sensor", "Temperature_Sensor"),
        ("conversionMultiplierOffset", "MultiplierOffset"),
        ("a very long sentence about nothing", "a_very_long"),
        ("x" * 99, "x" * 20),
        ("f(a, b)\x1b", "f_a_b"),
        ("{}", ""),
    ],
)
def test_make_identifier(text, expected):
    assert make_identifier(text, 20) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("19.3..19.48", "19.3..19.48"),
        ("1234.5678..2345.6789", "1234.5678..2…"),
        ("Zone_Air_Sensor", "…Air_Sensor"),
        ("a very long sentence", "a_very_long…"),
        ("<=50K", "<=50K"),
        (".5", ".5"),
        ("AB+", "AB+"),
    ],
)
def test_value_is_whole_or_marked_as_truncated(text, expected):
    assert make_identifier(text, 12, "…") == expected


def test_concept_names_contain_whole_intervals():
    rows = [{"Precipitation": "11.5..12.25", "wind": "low"}, {"Precipitation": "12.25..17.5", "wind": "high"}]
    assert {concept.name for concept in uc.crunch(rows * 30).concepts} == {
        "Precipitation=11.5..12.25+wind=low",
        "Precipitation=12.25..17.5+wind=high",
    }


def test_java_signature_is_not_an_iri():
    assert get_local_name("<List.get(I)Ljava/lang/Object;>") == "<List.get(I)Ljava/lang/Object;>"
    assert get_local_name("<http://e/Mercury_(planet)>") == "Mercury_(planet)"


def test_only_repeats_and_specializations_are_derivations(build_cache):
    text = """
        @base ?a ?b {;p ?a ?b;q ?b;}
        @special ?a {;@base ?a k;}
        @star ?a ?b ?c {;@base ?a ?b;@base ?a ?c;}
        @bigger_star ?a ?b ?c {;@star ?a ?b ?c;@special ?a;}
        @chain ?a ?b ?c {;@base ?a ?b;@base ?b ?c;}
        @extended ?a ?b {;@base ?a ?b;r ?a;}
        @mixed ?a ?b {;@base ?a ?b;@extended ?a ?a;}
    """
    assert find_derivations(build_cache(text).document.definitions) == {
        1: (0, "specialisation"),
        2: (0, "repeat"),
        3: (0, "repeat"),
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("q ?b ?a :- p ?a ?b", "inverse"),
        ("p ?b ?a :- p ?a ?b", "symmetric"),
        ("p ?a ?c :- p ?b ?c, p ?a ?b", "transitive"),
        ("q ?a ?b :- p ?a ?b", "sub-relation"),
        ("q ?a :- p ?a", "sub-relation"),
        ("q ?a ?c :- p ?a ?b, p ?b ?c", "chain"),
        ("p ?a ?c :- p ?b ?a, p ?b ?c", "chain"),
        ("q ?a ?d :- p ?a ?b, r ?c ?b, s ?c ?d", "chain"),
        ("p ?a ?b :- p ?a ?b", None),
        ("q ?a ?a :- p ?a ?a", None),
        ("q ?a k :- p ?a k", None),
        ("?r ?b ?a :- ?r ?a ?b", None),
        ("q ?a ?b :- p ?a ?b, ?a != ?b", None),
        ("p ?a ?c :- p ?a ?b, p ?b ?c, ?a != ?c", None),
        ("q ?a ?b :- p ?a ?b, r ?a ?b", None),
        ("q ?a ?b :- p ?a ?b, r ?b ?c", None),
        ("q ?a ?b :- p ?a ?b, r ?b ?c, s ?c ?b", None),
        ("q ?b ?a ?c :- p ?a ?b ?c", None),
    ],
)
def test_classify_rule(build_cache, text, expected):
    assert classify_rule(build_cache(text).document.rules[0]) == expected
