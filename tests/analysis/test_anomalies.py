import random

import pytest

import ubercrunch as uc

SOME = uc.Anonymous("some")
COUPLE = "@couple ?h ?w {\nhusband ?h ?w\nwife ?w ?h\n}\n"
COUPLES = COUPLE + "".join(f"@couple h{i} w{i}\n" for i in range(19))


def summarize_anomalies(result):
    return [(anomaly.kind, *anomaly.statements) for anomaly in result]


def make_building():
    lines = []
    for i in range(60):
        lines += [("type", f"box{i}", "Box"), ("feeds", f"fan{i % 3}", f"box{i}")]
        for kind in ("Flow", "Heat", "Setpoint")[i in (4, 9) :]:
            lines += [("has", f"box{i}", f"{kind}{i}"), ("type", f"{kind}{i}", kind)]
    return [*lines, ("feeds", "fan0", "box7"), ("type", "bare", "Box")]


def test_an_absent_statement_with_its_confidence_and_instance(load_text):
    [result] = uc.anomalies(load_text(COUPLES + "husband al bo"))
    assert summarize_anomalies([result]) == [("absent statement", ("wife", "bo", "al"))]
    assert (result.concept.name, result.instance.arguments) == ("couple", {"h": "al", "w": "bo"})
    assert (result.expectation.held, result.expectation.cases) == (19, 20)
    assert result.expectation.given == (("husband", uc.Parameter("h"), uc.Parameter("w")),)
    assert result.confidence == pytest.approx(0.7639, abs=1e-4)  # Wilson's bound for 19 of 20.


def test_infrequent_rule_is_not_reported(load_text):
    assert uc.anomalies(load_text(COUPLES + "".join(f"husband a{i} b{i}\n" for i in range(9)))) == []


def test_explicit_exception_is_always_reported(load_text):
    [result] = uc.anomalies(load_text(COUPLE + "@couple a b\n@couple c d\n! wife d c"))
    assert result.statements == (("wife", "d", "c"),) and result.confidence < 0.1


def test_an_exception_with_a_symbol_that_nothing_else_mentions_is_a_part(load_text):
    calls = "".join(f"@c p{i} q{i} r{i}\n" for i in range(3))
    text = f"@c ?a ?b ?c {{\nr ?a ?b\ns ?b ?c\n}}\n{calls}! s q0 r0\n"
    [result] = uc.anomalies(load_text(text))
    assert summarize_anomalies([result]) == [("absent part", ("s", "q0", SOME))]
    assert (result.expectation.held, result.expectation.cases) == (2, 3)
    assert uc.anomalies(load_text(text + "s q0 other")) == []


def test_definitions_without_calls_are_applied(load_text):
    plain = "".join(f"husband h{i} w{i}\nwife w{i} h{i}\n" for i in range(9))
    assert summarize_anomalies(uc.anomalies(load_text(f"{COUPLE}{plain}wife bo al"))) == [
        ("absent statement", ("husband", "al", "bo"))
    ]


def test_each_binding_of_a_variable_relation_is_checked_separately(load_text):
    calls = "".join(f"@mutual {r} {r}{i} {r}-{i}\n" for r in ("wed", "likes") for i in range(12))
    one_way = "".join(f"likes p{i} q{i}\n" for i in range(12))
    ontology = load_text(f"@mutual ?r ?a ?b {{\n?r ?a ?b\n?r ?b ?a\n}}\n{calls}{one_way}wed al bo")
    assert summarize_anomalies(uc.anomalies(ontology)) == [("absent statement", ("wed", "bo", "al"))]


@pytest.mark.parametrize("measure", ["bits", "symbols"])
@pytest.mark.parametrize("is_second", [False, True])
def test_absent_parts_and_surplus_statements_of_plain_data(measure, is_second):
    def orient_lines(*lines):
        return tuple((line[1], line[0], line[2]) if is_second else line for line in lines)

    result = uc.anomalies(orient_lines(*make_building()), measure=measure, effort="fast")
    flowless = [
        a
        for a in result
        if a.kind == "absent part" and orient_lines(("type", SOME, "Flow"))[0] in a.statements
    ]
    assert [a.statements[0] for a in flowless] == [
        *orient_lines(*(("has", b, SOME) for b in ("bare", "box4", "box9")))
    ]
    [surplus] = [a for a in result if a.kind == "surplus statement"]
    assert surplus.statements == orient_lines(("feeds", "fan0", "box7"), ("feeds", "fan1", "box7"))
    assert surplus.subject == "box7" and "box7" in surplus.instance.arguments.values()
    assert [a.confidence for a in result] == sorted((a.confidence for a in result), reverse=True)


def test_isolated_leftover_statement_is_surplus(load_text):
    assert summarize_anomalies(uc.anomalies(load_text(COUPLES + "owns h3 yacht"))) == [
        ("surplus statement", ("owns", "h3", "yacht"))
    ]


def test_another_value_is_a_variant(load_text):
    calls = "".join(f"@beast b{i} {4 if i else 3}\n" for i in range(20))
    [result] = uc.anomalies(load_text(f"@beast ?x ?n {{\nfur ?x yes\nlegs ?x ?n\n}}\n{calls}"))
    assert summarize_anomalies([result]) == [("rare variant", ("legs", "b0", "3"))]
    assert result.expectation.expected == (("legs", uc.Parameter("x"), "4"),)


def test_a_rare_concept_is_a_variant_of_a_common_one(load_text):
    text = "@car ?c {\nwheels ?c\nseats ?c\nengine ?c\n}\n@plane ?c {\n@car ?c\nwings ?c\n}\n"
    text += "@plane p1\n@plane p2\n"
    result = uc.anomalies(load_text(text + "".join(f"@car c{i}\n" for i in range(30))))
    assert summarize_anomalies(result) == [
        ("rare variant", ("wings", "p1")),
        ("rare variant", ("wings", "p2")),
    ]
    assert {(a.concept.name, a.expectation.concept.name, a.expectation.cases) for a in result} == {
        ("plane", "car", 32)
    }


def test_deleted_statements_rank_first_in_any_line_order():
    rng, lines = random.Random(0), []
    for i in range(120):
        children = [f"c{i}.{k}" for k in range(rng.randint(1, 3))]
        lines += [("husband", f"f{i}", f"m{i}"), ("wife", f"m{i}", f"f{i}")]
        lines += [(r, f"{r[0]}{i}", child) for child in children for r in ("father", "mother")]
        lines += [("sibling", a, b) for a in children for b in children if a != b]
    deleted = set(rng.sample(lines, len(lines) // 20))
    remaining = [line for line in lines if line not in deleted]
    result = uc.anomalies(remaining, effort="fast")
    absent = [a.statements[0] for a in result if a.kind == "absent statement"]
    assert len(absent) >= 0.7 * len(deleted) and set(absent[:30]) <= deleted
    assert summarize_anomalies(uc.anomalies(remaining[::-1], effort="fast")) == summarize_anomalies(result)


@pytest.mark.parametrize(
    "text", ["", "r a b", COUPLE, COUPLES, "@c {\nr\n}\n@c", "@c ?a {\nr ?a\n! r ?a\n}\n@c x"]
)
def test_no_anomalies(load_text, text):
    assert uc.anomalies(load_text(text)) == []


@pytest.mark.parametrize("source", ["plain", "definitions", "calls"])
def test_time_limit_stops_the_search_and_the_checks(load_text, source):
    plain = "".join(f"husband a{i} b{i}\nwife b{i} a{i}\n" for i in range(40))
    ontology = load_text(
        {"plain": plain, "definitions": COUPLE + plain, "calls": COUPLES}[source] + "husband al bo"
    )
    complete, truncated = (uc.anomalies(ontology, time_limit=limit) for limit in (60, 0))
    assert (complete.stopped, len(complete)) == ("finished", 1)
    assert (truncated.stopped, len(truncated)) == ("time limit", 0)


INVERSE_RULE = "wife ?w ?h :- husband ?h ?w\n"
HUSBANDS = "".join(f"husband h{i} w{i}\n" for i in range(20))


def test_exception_of_a_reliable_rule_is_an_absent_statement(load_text):
    ontology = load_text(INVERSE_RULE + HUSBANDS + "! wife w3 h3\n! wife nobody h3")
    [result] = uc.anomalies(ontology)
    assert summarize_anomalies([result]) == [("absent statement", ("wife", "w3", "h3"))]
    assert (result.concept, result.instance.arguments) == (None, {"w": "w3", "h": "h3"})
    [rule] = ontology.rules
    assert result.expectation == uc.Expectation(None, None, rule.body, (rule.head,), None, 19, 20, rule)
    assert result.confidence == pytest.approx(0.7639, abs=1e-4)


def test_rule_exception_keeps_relation_second_order(load_text):
    husbands = "".join(f"h{i} husband w{i}\n" for i in range(20))
    [result] = uc.anomalies(load_text(f"?w wife ?h :- ?h husband ?w\n{husbands}! w3 wife h3"))
    assert result.statements == (("w3", "wife", "h3"),)
    assert result.expectation.expected == ((uc.Parameter("w"), "wife", uc.Parameter("h")),)


def test_exceptions_of_an_unreliable_rule_are_not_reported(load_text):
    exceptions = "".join(f"! wife w{i} h{i}\n" for i in range(8))
    assert uc.anomalies(load_text(INVERSE_RULE + HUSBANDS + exceptions)) == []


def test_rule_whose_heads_are_stored_is_reliable(load_text):
    wives = "".join(f"wife w{i} h{i}\n" for i in range(1, 20))
    [result] = uc.anomalies(load_text(INVERSE_RULE + HUSBANDS + wives + "! wife w0 h0"))
    assert (result.statements, result.expectation.held) == ((("wife", "w0", "h0"),), 19)


def test_absent_premise_is_found_by_the_converse_of_a_rule(load_text):
    [result] = uc.anomalies(load_text(INVERSE_RULE + HUSBANDS + "wife bo al"))
    assert summarize_anomalies([result]) == [("absent statement", ("husband", "al", "bo"))]
    assert (result.expectation.rule.number, result.expectation.cases) == (1, 21)


def test_rule_with_a_variable_relation_and_an_inequality(load_text):
    rule = "?r ?b ?a :- mutual ?r, ?r ?a ?b, ?a != ?b\nmutual husband\n"
    [result] = uc.anomalies(load_text(rule + HUSBANDS + "! husband w3 h3"))
    assert result.instance.arguments == {"r": "husband", "b": "w3", "a": "h3"}


def test_rule_and_call_exceptions_are_ranked_together_without_duplicates(load_text):
    rules = "spouse ?h ?w :- husband ?h ?w\n" + INVERSE_RULE
    extra = "".join(f"husband a{i} b{i}\n" for i in range(30))
    result = uc.anomalies(load_text(COUPLES + rules + extra + "! wife w0 h0\n! wife b0 a0\n! spouse h1 w1"))
    assert [(a.statements[0], a.expectation.rule and a.expectation.rule.number) for a in result] == [
        (("spouse", "h1", "w1"), 1),
        (("wife", "w0", "h0"), None),
        (("wife", "b0", "a0"), 2),
    ]


def test_rule_exception_is_not_attributed_to_a_nested_instance(load_text):
    single = "@single ?h ?w {\n@couple ?h ?w\n! wife ?w ?h\n}\n@single a b\n@single c d\n"
    assert uc.anomalies(load_text(COUPLE + single + INVERSE_RULE + "! wife b a")) == []


def test_statement_that_a_variant_omits_and_a_rule_derives_is_not_absent(load_text):
    text = "@car ?c {\nwheels ?c\nseats ?c\nengine ?c\n}\n@cart ?c {\n@car ?c\n! engine ?c\n}\n"
    text += "@cart p1\n@cart p2\nfast p1\nengine ?c :- fast ?c\n" + "".join(f"@car c{i}\n" for i in range(30))
    absent = [a.statements for a in uc.anomalies(load_text(text)) if a.kind == "absent statement"]
    assert absent == [(("engine", "p2"),)]


def test_rules_are_kept_when_definitions_are_applied(load_text):
    text = COUPLE + "spouse ?h ?w :- husband ?h ?w\n" + INVERSE_RULE + HUSBANDS + "! spouse h3 w3"
    [result] = uc.anomalies(load_text(text))
    assert (result.statements, result.expectation.rule.number) == ((("spouse", "h3", "w3"),), 1)


@pytest.mark.parametrize("rule", [INVERSE_RULE, "wife ?w ?h :- husband ?h ?w, ?h != ?w\n"])
def test_rule_is_checked_as_written_although_applied_definitions_cover_its_heads(load_text, rule):
    ontology = load_text(COUPLE + rule + HUSBANDS + "! wife w3 h3\nowns h5 yacht")
    result = uc.anomalies(ontology)
    assert sorted(summarize_anomalies(result)) == [
        ("absent statement", ("wife", "w3", "h3")),
        ("surplus statement", ("owns", "h5", "yacht")),
    ]
    assert {a.expectation.rule for a in result} == {ontology.rules[0], None}


def test_file_with_only_rules_is_not_crunched(load_text):
    text = "person ?h :- husband ?h ?w\n" + HUSBANDS + "".join(f"wife w{i} h{i}\n" for i in range(1, 20))
    assert uc.anomalies(load_text(text)) == []


@pytest.mark.parametrize("unused_local", ["", "! owes ?x _:debt\n"])
def test_definitions_with_locals_are_applied_beside_rules(load_text, unused_local):
    text = (
        "@unused ?x {\nzeta ?x alpha\n}\n@home ?x {\nlives ?x _:h\nhouse _:h\n}\nperson ?x :- lives ?x ?y\n"
    )
    text += "".join(f"lives p{i} _:h{i}\nhouse _:h{i}\n" for i in range(20))
    text = text.replace("house _:h\n", "house _:h\n" + unused_local)
    [result] = uc.anomalies(load_text(text + "owns p3 yacht"))
    assert (result.statements, result.concept.name) == ((("owns", "p3", "yacht"),), "home")
    assert (result.instance.arguments, result.instance.locals["h"]) == ({"x": "p3"}, uc.Anonymous("h3"))
