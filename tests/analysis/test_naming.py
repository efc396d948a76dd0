from dataclasses import replace

import pytest

import ubercrunch as uc
from ubercrunch.analysis.naming import assign_names, make_unique_names, name_rules, reorder_parameters
from ubercrunch.core.arrays import are_rows_equal
from ubercrunch.core.expansion import expand


def list_signatures(cache):
    return [" ".join([d.name, *d.parameters, *d.locals]) for d in assign_names(cache).definitions]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@c ?a ?b {;husband ?a ?b;wife ?b ?a;};@c al bo;@c cy di", ["husband+wife husband wife"]),
        ("@c ?a ?b {;married ?a ?b;married ?b ?a;};@c al bo;@c cy di", ["married2 x1 x2"]),
        (
            "@c {;nitrogen _:a;oxygen _:b;oxygen _:c;bond _:a _:b;bond _:a _:c;};@c;@c",
            ["nitrogen+oxygen2+bond nitrogen oxygen1 oxygen2"],
        ),
        (
            "@c ?a ?b {;<http://e/#type> ?a <http://e/#VAV>;<http://e/#hasPoint> ?a ?b;};@c v1 p1;@c v2 p2",
            ["VAV+hasPoint vav point"],
        ),
        ("@c ?a ?b {;in ?a ?b;near ?a ?b;};@c v1 p1;@c v2 p2;isa p1 Room;isa p2 Room", ["in+near in room"]),
        ("@c ?r ?a ?b {;?r ?a ?b;?r ?b ?a;};@c p row1 u;@c q row2 v", ["pattern2 relation row x"]),
    ],
)
def test_names_come_from_content(build_cache, text, expected):
    assert list_signatures(build_cache(text)) == expected


def test_specialisations_are_named_after_their_constants(build_cache):
    text = (
        "@row ?x ?m ?l ?f {;milk ?x ?m;legs ?x ?l;fins ?x ?f;};@a ?x {;@row ?x yes 4 no;};"
        "@a cow;@a dog;@a cat;@row hen no 2 no;@row owl no 2 no;@row newt no 4 no;"
        "@row cod no 0 yes;@row eel no 0 yes;@row ray no 0 yes"
    )
    assert list_signatures(build_cache(text))[1] == "milk+legs=4+no-fins x"


def test_variant_name_has_base_keywords_and_new_keywords(build_cache):
    text = (
        "@a ?x ?y {;Box ?x;Zone ?y;feeds ?x ?y;};@b ?x ?y {;@a ?x ?y;hasTag ?x Reheat;};"
        "@a b1 z1;@b b2 z2;@b b3 z3"
    )
    assert [d.name for d in assign_names(build_cache(text)).definitions] == [
        "Box+Zone+feeds",
        "Box+Zone+Reheat",
    ]


def test_name_collision_adds_a_suffix_to_the_less_frequent_concept(build_cache):
    text = (
        "@a ?x ?y ?z {;e ?x ?y;e ?y ?z;e ?z ?x;};@b ?x ?y ?z {;e ?x ?y;e ?y ?z;e ?x ?z;};"
        "@a 1 2 3;@b 4 5 6;@b 7 8 9"
    )
    assert [d.name for d in assign_names(build_cache(text)).definitions] == ["e3.2", "e3"]


def test_numbering_avoids_every_name_in_use():
    assert make_unique_names(["x", "x", "x1", "y", "r2", "r2"], reserved=["y"]) == [
        "x2",
        "x3",
        "x1",
        "y1",
        "r2_1",
        "r2_2",
    ]


def test_numbered_labels_distinguish_nodes_edges_and_cycles(build_cache):
    text = (
        "@e ?a ?b {;~label=0 ?a ?b;~label=0 ?b ?a;};"
        "@c ?a ?b ?c {;@e ?a ?b;@e ?b ?c;@e ?c ?a;label=0 ?a;label=0 ?b;label=7 ?c;};@c a b c;@c d e f"
    )
    assert list_signatures(build_cache(text))[1] == "ring3+2node0+node7+edge0 node0_1 node0_2 node7"


def test_macro_actions_are_named_in_step_order(build_cache):
    text = (
        '#: format "plan";@up ?s ?t ?b {;unstack ?s _:m ?b;putdown _:m ?t ?b;};'
        "@down ?s ?t ?b {;putdown ?s _:m ?b;unstack _:m ?t ?b;};"
        "@twice ?s ?t ?b {;@up _:m ?t ?b;@up ?s _:m ?b;};@twice _:1 _:2 a;@down _:2 _:3 b"
    )
    assert list_signatures(build_cache(text)) == [
        "unstack+putdown before after x state",
        "putdown+unstack before after x state",
        "unstack+putdown+x2 before after x state",
    ]


def test_a_learned_macro_action_takes_its_states_first(tmp_path):
    steps = [f"(unstack b{i} b{i * 7 % 40})\n(putdown b{i})\n" for i in range(40)]
    (tmp_path / "p.plan").write_text("".join(steps))
    ontology = uc.crunch(tmp_path / "p.plan", effort="fast")
    assert ontology.concepts[0].name.startswith("unstack+putdown")
    assert ontology.concepts[0].parameters[:2] == ("before", "after")


def test_class_column_is_the_first_keyword(build_cache):
    text = "#: typed false;@c ?x {;milk=true ?x;legs=4 ?x;type=mammal ?x;};@c cow;@c dog;type=mammal bat"
    assert list_signatures(build_cache(text)) == ["mammal+milk+legs=4 x"]


def test_universal_type_is_not_a_keyword(build_cache):
    individual = "<http://www.w3.org/2002/07/owl#NamedIndividual>"
    text = (
        f"@c ?a ?b {{;type ?a {individual};type ?a Room;type ?b {individual};type ?b Zone;in ?a ?b;}};"
        "@c r1 z1;@c r2 z2"
    )
    assert list_signatures(build_cache(text)) == ["Room+Zone+in room zone"]


@pytest.mark.parametrize(("carbon", "oxygen"), [("element=C", "element=O"), ("atomic_num=6", "atomic_num=8")])
def test_primary_vertex_attribute_is_the_label(build_cache, carbon, oxygen):
    text = (
        '#: relation "first";@e ?a ?b {;~order=single ?a ?b;~order=single ?b ?a;charge=0 ?a;};'
        f"@c ?a ?b ?c {{;@e ?a ?b;@e ?b ?c;@e ?c ?a;{carbon} ?a;{carbon} ?b;{oxygen} ?c;}};@c a b c;@c d e f"
    )
    assert list_signatures(build_cache(text))[1] == "ring3+C2+O+single c1 c2 o"


def test_values_are_named_after_their_relations(build_cache):
    text = (
        '@c ?a ?b ?c ?d {;text ?a ?b;hasposition ?a ?c;score ?a 1 ?d;};@c e1 "so it went" AB1C 3;'
        '@c e2 "and ended" AB1D 4'
    )
    assert list_signatures(build_cache(text))[0].split()[1:] == ["x", "text", "position", "score"]


def test_a_relation_that_ends_in_a_property_names_its_object(build_cache):
    text = "@c ?a ?b {;VarType ?a ?b;Local ?a ?a;};@c v1 int;@c w2 char;Sub int char"
    assert list_signatures(build_cache(text))[0].endswith(" type")


def test_reorder_parameters_preserves_the_expansion(build_cache):
    cache = build_cache(
        "@a ?z ?y ?x {;p ?x ?y _:l;q ?z;};@b ?u ?v ?w {;@a ?v ?u ?w;r ?u;! q ?v;};@b 1 2 3;@a 4 5 6"
    )
    document = reorder_parameters(cache.document)
    assert [d.parameters for d in document.definitions] == [("x", "y", "z"), ("w", "u", "v")]
    assert are_rows_equal(expand(document).statements, cache.plain.statements)


@pytest.mark.parametrize("name_document", [assign_names, name_rules])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("child ?a ?b :- parent ?b ?a;parent al bo;parent cy di", ("child", "parent")),
        ("near ?a ?b :- near ?b ?a;near al bo", ("x", "y")),
        ("up ?a ?b :- up ?a ?c, up ?c ?b;up al bo;up bo cy;up cy di", ("x", "y", "z")),
        ("has ?a ?b :- in ?b ?a;in d1 r1;isa d1 Desk;isa r1 Room", ("room", "desk")),
        ("near ?a ?b :- near ?b ?a;near a b;near c d;near e f;near g h;cat a;cat c;cat e", ("x", "y")),
        ("?r ?a ?b :- ?r ?b ?a;near al bo", ("relation", "x", "y")),
        ("p ?a ?b ?c ?d :- q ?a ?b ?c ?d ?e ?f ?g ?h", (*"xyzwuv", "x1", "x2")),
    ],
)
def test_only_unnamed_rules_get_variable_names(build_cache, name_document, text, expected):
    cache = build_cache(text)
    (written,) = cache.document.rules
    cache.document = replace(cache.document, rules=(replace(written, variables=()), written))
    assert [rule.variables for rule in name_document(cache).rules] == [expected, written.variables]
