"""Prolog, Datalog and the S-expression family: text ⇒ statements ⇒ text."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ubercrunch as uc
from ubercrunch import Anonymous, InputError, OutputError
from ubercrunch.core.document import iter_statements
from ubercrunch.formats.logic.terms import list_text_statements, nest_facts
from ubercrunch.formats.registry import FORMATS
from ubercrunch.formats.symbols import intern_statements

T1, T2, T3 = map(Anonymous, ["t1", "t2", "t3"])
seeded = settings(max_examples=150, derandomize=True, deadline=None)


def read_document(format, text, **options):
    return FORMATS[format].get_reader()(text, "in", **options).document


def read_statements(format, text, **options):
    return set(iter_statements(read_document(format, text, **options)))


def write_text(format, document):
    return "".join(FORMATS[format].get_writer()(document))


def test_prolog_atoms_numbers_and_strings_are_distinct():
    text = r"""p(ann, 'ann', 'it''s\n', 007, '007', -1.50e3, "s", '"s"', [], '[]', 0'a). rains."""
    assert read_statements("prolog", text) == {
        ("p", "ann", "ann", "it's\n", "007", "'007'", "-1.50e3", '"s"', "'\"s\"'", "[]", "'[]'", "0'a"),
        ("rains",),
    }


def test_equal_terms_share_an_id():
    assert read_statements("prolog", "p(f(a), [x, f( a )]). q(a-b).") == {
        ("p", T1, T2),
        ("f()", T1, "a"),
        ("(list)", T2, "x", T1),
        ("q", T3),
        ("(operators)", T3, "a", "-", "b"),
    }


PROGRAM = ":- dynamic p/1.\n\np(a).\np(b).\n\nq(X) :-\n  p(X), % why\n  \\+ r(X).\nsame(X, X).\n:- q(a).\n"
PROBLEM = """(define
  (problem p)
  (:domain d)
  (:objects a b - block c)
  (:init
    (clear a)
    (= (cost) 0))
  (:goal (and
      (on a b))))
"""


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("prolog", PROGRAM),
        ("prolog", "p('Ann Lee', [a, b | c], {x, y}, (a, b), 1 + 2 * 3, - 1, -(1), ',').\n"),
        ("prolog", f"p([{', '.join(map(str, range(5000)))}]).\n"),
        ("prolog", "father(Ann, Bob)\n"),
        ("prolog", "rains.\n\nrains().\n"),
        ("prolog", ":- begin_in_pos.\n\np(a).\n\n:- end_in_pos.\n:- begin_in_neg.\np(b).\n"),
        ("datalog", '.decl Edge(a: symbol,\n  b: number)\n.output Edge\n\nEdge("a", 1).\n'),
        ("datalog", "#const n = 2.\n\np(1 .. n).\n\n{ q(X) : p(X) } = 1.\n#show q/1.\n"),
        ("sexp", '()\n(p |Ann Lee| |Ann| "a;\\"" \'(x) ((a) b) #\\()\n'),
        ("plan", "(stack a b)\n(lift a)\n(stack a b)\n"),
        ("plan", "0.0: (go a) [1.5]\n1.5: (go b) [1.5]\n"),
        ("pddl", PROBLEM),
        ("meld", "(isa a b)\n(in-microtheory A)\n(f (g a))\n(g a)\n(in-microtheory B)\n(g a)\n"),
    ],
    ids=lambda value: value[:20],
)
def test_text_round_trips_through_crunched_file(format, text, tmp_path):
    uc.KnowledgeBase(read_document(format, text)).save(tmp_path / "saved.kb")
    assert write_text(format, uc.read(tmp_path / "saved.kb").document) == text


def test_line_ends_and_trailing_spaces_do_not_change_a_rule():
    assert read_statements("prolog", PROGRAM.replace("\n", " \r")) == read_statements("prolog", PROGRAM)


def test_rules_are_dropped_only_with_facts_only():
    assert read_statements("prolog", PROGRAM, facts_only=True) == {("p", "a"), ("p", "b")}


def test_a_declaration_stays_before_the_facts_that_need_it():
    text = write_text("prolog", read_document("prolog", "p(a).\n:- op(700, xfx, likes).\np(a likes b).\n"))
    assert text.startswith(":- op(700, xfx, likes).\n") and "p(a likes b).\n" in text


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_comments_are_skipped(line_end):
    text = "# title\n%% a\np(a). % b\n/* c\n*/ p(b). // d\n%* e\nf *%\n".replace("\n", line_end)
    assert read_statements("datalog", text) == {("p", "a"), ("p", "b")}


def test_a_line_comment_hides_no_facts_from_prolog():
    assert read_statements("prolog", "%* title\np(a).\n%****%\np(b).") == {("p", "a"), ("p", "b")}


def test_a_step_links_two_states():
    s0, s1, s2 = map(Anonymous, ["s0", "s1", "s2"])
    assert read_statements("plan", "(unstack a b) (putdown a) ; cost = 2") == {
        ("unstack", s0, s1, "a", "b"),
        ("putdown", s1, s2, "a"),
    }


def test_plans_crunch_into_macro_actions():
    plan = "".join(f"(unstack b{i} b{i * 7 % 40})\n(putdown b{i})\n" for i in range(40))
    ontology = uc.crunch(uc.KnowledgeBase(read_document("plan", plan)), effort="fast")
    assert {"unstack", "putdown"} in [{line[0] for line in c.expansion()} for c in ontology.concepts]


def test_a_problem_has_a_statement_for_each_member():
    p = Anonymous("p1")
    members = {("init:clear", p, "a"), ("goal:on", p, "a", "b"), ("object:", p, "b", "block")}
    assert members < read_statements("pddl", PROBLEM)


def test_sme_names_are_resolved():
    text = """#| (old) |# (sme:defEntity sun :type star)
    (sme:defDescription d entities (sun)
      expressions (((Greater m (mass moon)) :name g) ((mass sun) :name m)))"""
    m, g, e = map(Anonymous, ["m", "g", "e2"])
    assert read_statements("sme", text) == {("mass", m, "sun"), ("mass", e, "moon"), ("greater", g, m, e)}
    assert read_document("sme", text).metadata.sme_declarations[0] == "(sme:defEntity sun :type star)"


@pytest.mark.parametrize(("format", "frame"), [("sme", "(defdescription d {})"), ("meld", "{}")])
def test_analogies_map_functions(format, frame):
    water = "(greater (pressure beaker) (pressure vial)) (flow beaker vial water) (liquid water)"
    heat = "(greater (temperature tea) (temperature ice)) (flow tea ice heat) (liquid tea)"
    sides = [uc.KnowledgeBase(read_document(format, frame.format(text))) for text in (water, heat)]
    assert {("pressure", "temperature"), ("water", "heat")} < set(uc.analogies(*sides)[0].correspondences)


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("prolog", "p(a).\np(b)\np(c).", "in:2:1: this fact has no full stop"),
        ("prolog", "p(a).\np(b)", "in:2:1: the last clause has no full stop"),
        ("prolog", "p(a).\np(b, f(c).\n", "in:2:1: this ( is not closed"),
        ("prolog", "p(a,,b).", "in:1:5: a term is missing"),
        ("prolog", "p(new york).", "in:1:1: a comma or an operator is missing"),
        ("prolog", "p(it's).", "in:1:5: the quote ' is not closed"),
        ("prolog", "p('\\xd800\\').", "not a Unicode character"),
        ("prolog", "p(a). /* p(b).", "in:1:7: this comment is not closed"),
        ("prolog", "father(Ann, Bob).", "quote capitalised constants"),
        ("prolog", "ann,bob\ncy,di\n", "no full stop"),
        ("prolog", "p(" * 3000 + "a" + ")" * 3000 + ".", "nested more than 100 deep"),
        ("sexp", "(" * 3000 + ")" * 3000, "nested more than 100 deep"),
        ("sexp", "(a b)\n(c (d)", "in:2:1: this ( is not closed"),
        ("sexp", "(a b))", "in:1:6: this ) closes nothing"),
        ("sexp", '(a "b)', 'in:1:4: the quote " is not closed'),
        ("pddl", "(stack a b)", "--from plan"),
        ("sme", "(defdescription d ((f x) :name x))", "names refer to themselves"),
        ("sme", "(defdescription d ((f a) :name x) ((f b) :name x) (g x))", "gives to two expressions"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input(format, text, message):
    with pytest.raises(InputError) as caught:
        read_document(format, text)
    assert message in str(caught.value)


DOUBLING = [("f()", Anonymous(f"d{i}"), *[Anonymous(f"d{i + 1}")] * 2) for i in range(60)]


@pytest.mark.parametrize(
    ("format", "lines", "cause"),
    [
        ("prolog", [(":-", "before", ":- halt.")], "a rule or a directive"),
        ("prolog", [("7", "a")], "cannot name a relation"),
        ("prolog", [("p", 1, "1")], "cannot tell"),
        ("prolog", [("p", T1), ("f()", T1, T1)], "in a cycle"),
        ("prolog", [("f()", T1, "a")], "no fact holds"),
        ("prolog", [("p", Anonymous("d0")), *DOUBLING], "10,000,000 symbols"),
        ("datalog", [("p", "new-york")], "not a Datalog name"),
        ("prolog", [("length", "a", "7")], "cannot load facts of length/2"),
        ("datalog", [("p", T1), ("(operators)", T1, "new", "-", "york")], "evaluates operators"),
        ("datalog", [("p", "12345678901")], "not a Datalog name"),
        ("sexp", [("p", T1), ("(operators)", T1, "a", "-", "b")], "no such kind of term"),
        ("plan", [("go", "a", "b")], "anonymous states"),
        ("plan", [("go", T1, T2), ("go", T3, Anonymous("t4"))], "one plan"),
        ("pddl", [("on", "a", "b")], "not part of a PDDL"),
    ],
)
def test_unrepresentable_statement_is_rejected(format, lines, cause):
    with pytest.raises(OutputError, match=cause):
        write_text(format, intern_statements(lines).document)


symbols = st.text("ab A_07.-+'\"\\|;,()[]#%/*:\n\x00é", max_size=4) | st.sampled_from(
    ["[]", "'7'", "|a|", ".."]
)


@pytest.mark.parametrize("format", ["prolog", "sexp"])
@seeded
@given(st.sets(st.tuples(st.sampled_from(["p", "Q r", "+"]), symbols, symbols), max_size=4))
def test_any_symbols_round_trip(format, lines):
    assert read_statements(format, write_text(format, intern_statements(lines).document)) == lines


def generate_nested_terms(atoms, templates):
    def wrap_terms(inner):
        return st.builds(
            lambda t, items: t[0].format(t[1].join(items)), templates, st.lists(inner, min_size=1)
        )

    return st.recursive(st.sampled_from(atoms), wrap_terms, max_leaves=12)


prolog_terms = generate_nested_terms(
    ["a", "'B c'", "01", "-2.0", '"s"', "[]", "'1'"],
    st.sampled_from([("f({})", ","), ("g( {})", " , "), ("[{}]", ","), ("({})", " - "), ("{{{}}}", ",")]),
)
forms = generate_nested_terms(
    ["a", "?B", "01", '"s t"', "|x y|", "()"], st.sampled_from([("({})", " "), ("'({})", "\n")])
)
FRAMES = {
    "prolog": ("p({}).", prolog_terms),
    "datalog": ("p({}).", prolog_terms),
    "sexp": ("{} ", forms),
    "plan": ("{} ", forms),
    "meld": ("{} (in-microtheory M)", forms),
    "pddl": ("(define (domain d) {})", forms),
}


def list_facts(document):
    """The facts with nested terms in place of ids, which are arbitrary."""
    if document.metadata.format == "meld":
        return set(
            nest_facts(list_text_statements(document), lambda head: not head.startswith(("(top", "(in-")))
        )
    return set(nest_facts(list_text_statements(document)))


@pytest.mark.parametrize("format", FRAMES)
@settings(seeded, max_examples=40)
@given(st.data())
def test_nested_terms_round_trip(format, data):
    frame, terms = FRAMES[format]
    document = read_document(format, "".join(map(frame.format, data.draw(st.lists(terms, max_size=3)))))
    assert list_facts(read_document(format, write_text(format, document))) == list_facts(document)


PIECES = [
    *"()()[]{},.|'\"\\%#;-X a1\n",
    ":-",
    "p(",
    "). ",
    "/*",
    "(define (problem p)",
    "(:init",
    "(:objects",
]
PIECES += ["(defdescription d", " :name ", " expressions ", "(in-microtheory ", "(:goal (and"]


@pytest.mark.parametrize("format", [*FRAMES, "sme"])
@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_rejected_or_round_trips(format, text):
    for closing in ("", ")" * (text.count("(") - text.count(")"))):
        with suppress(InputError):
            document = read_document(format, text + closing)
            if FORMATS[format].get_writer:
                once = write_text(format, document)
                assert sorted(write_text(format, read_document(format, once))) == sorted(once)


def test_long_runs_of_flat_facts_keep_their_positions():
    run = "".join(f"p({n}, 'x).y').\n" for n in range(100))
    assert read_statements("prolog", run) == {("p", str(n), "x).y") for n in range(100)}
    sections = read_statements("datalog", f"q(a).\n#program next.\n{run}")
    assert sections == {("q", "a"), (":-", "after", f"#program next.\n{run.strip()}")}
    with pytest.raises(InputError, match=r"in:101:1: an escape"):
        read_document("prolog", run + r"p('\x110000\').")


def test_a_run_without_quotes_keeps_its_numbers_whole():
    run = "p(a,1.5).p(b, -2.0e3).\n\n  q(0x1F)."
    assert read_statements("prolog", f"o(k).\n{run}") == {
        ("o", "k"),
        ("p", "a", "1.5"),
        ("p", "b", "-2.0e3"),
        ("q", "0x1F"),
    }


def test_a_prefix_takes_only_the_first_of_a_run_of_lists():
    assert read_statements("sexp", "(p '(a b) (c d))") == read_statements(
        "sexp", "(p '(a b) ; apart\n (c d))"
    )
    assert len(read_statements("sexp", "".join(f"(p {n})" for n in range(100)))) == 100


def test_hyphenated_relations_are_facts():
    text = "has-part-2(a, f(b)).\nleaf-shape(1, oval).\nleaf-shape(2, round).\n"
    expected = {("has-part-2", "a", T1), ("f()", T1, "b")}
    assert read_statements("prolog", text) == expected | {
        ("leaf-shape", "1", "oval"),
        ("leaf-shape", "2", "round"),
    }
    assert sorted(write_text("prolog", read_document("prolog", text)).splitlines()) == text.splitlines()
    assert read_statements("prolog", "p(a).\nis-a(X) :- q(X).", facts_only=True) == {("p", "a")}


def test_program_keeps_fact_order_and_duplicates():
    text = "p(c).\np(a).\np(c).\n\np(X) :- q(X,\n%: comment\n  1).\n\np(b).\n"
    assert write_text("prolog", read_document("prolog", text)) == text


@pytest.mark.parametrize("ignored", ["secret", "secret:2"])
def test_ignored_facts_of_program_are_in_no_output(ignored, tmp_path):
    (tmp_path / "in.pl").write_text("p(b).\nsecret(b, flu).\np(a).\nq(X) :- p(X).\nsecret(a, gout).\n")
    knowledge_base = uc.read(tmp_path / "in.pl", ignore=ignored)
    knowledge_base.save(tmp_path / "out.kb")
    assert "flu" not in (tmp_path / "out.kb").read_text()
    remaining = "" if ignored == "secret" else "secret(a).\nsecret(b).\n"
    expected = f"p(b).\np(a).\n{remaining}\nq(X) :- p(X).\n"
    assert write_text("prolog", knowledge_base.document).rstrip() == expected.rstrip()


def test_program_keeps_order_when_merged_with_facts(tmp_path):
    (tmp_path / "a.pl").write_text("p(b).\np(a).\nq(X) :- p(X).\n")
    (tmp_path / "b.pl").write_text("r(k).\n")
    document = uc.read(tmp_path / "a.pl", tmp_path / "b.pl").document
    assert write_text("prolog", document) == "p(b).\np(a).\nr(k).\n\nq(X) :- p(X).\n"


def test_text_after_end_of_file_is_ignored():
    assert read_statements("prolog", "p(a). % end_of_file.\np(b).\nend_of_file.\np(c). it's )") == {
        ("p", "a"),
        ("p", "b"),
    }


def test_non_ascii_capital_starts_variable():
    assert read_statements("prolog", "p(a). p(Ödön). p(ödön). p([Ж]).", facts_only=True) == {
        ("p", "a"),
        ("p", "ödön"),
    }


def test_pddl_and_plans_ignore_case():
    assert read_statements("pddl", PROBLEM.upper()) == read_statements("pddl", PROBLEM)
    assert read_statements("plan", '(GO Home "A b" |Ann Lee|) ; it"s\n(GO X)') == read_statements(
        "plan", '(go home "A b" |Ann Lee|)\n(go x)'
    )
    assert ("go", Anonymous("s0"), Anonymous("s1"), '"A"', "B c") in read_statements("plan", '(GO "A" |B c|)')


def test_sexp_file_read_as_plan_keeps_case(tmp_path):
    (tmp_path / "game.sexp").write_text("(move Bxc3)\n(move bxc3)\n")
    assert [step[3] for step in sorted(uc.read(tmp_path / "game.sexp", format="plan"), key=str)] == [
        "Bxc3",
        "bxc3",
    ]


@pytest.mark.parametrize(
    ("format", "valid_line", "invalid_lines"),
    [
        ("prolog", "p({}).", ["p(x)", "p(x,", "p(it's).", "p(new york).", "p(x)).", "q :-\nr(,),\ns."]),
        ("datalog", "p({}).", ["p(x)", 'p("x).', "p(,)."]),
        ("prolog", "P({})", ["P(x", "P(x))"]),
        ("sexp", "(p {})", ["(p x", "(p (x)\n  y))"]),
        ("plan", "(p {})", ["(p x", "(p x))"]),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_skip_invalid_reads_other_lines(format, valid_line, invalid_lines, line_end, caplog):
    valid_lines = [valid_line.format(name) for name in "abc"]
    for invalid_line in invalid_lines:
        text = f"\n{invalid_line}\n".join(valid_lines).replace("\n", line_end)
        with pytest.raises(InputError):
            read_document(format, text)
        caplog.clear()
        assert read_statements(format, text, skip_invalid=True) == read_statements(
            format, "\n".join(valid_lines)
        ), invalid_line
        assert len(caplog.messages) == 2, invalid_line
        assert "skipped in:2:" in caplog.text or "\n" in invalid_line


def test_unclosed_quote_is_reported_on_its_own_line():
    with pytest.raises(InputError, match="in:2:5: the quote ' is not closed"):
        read_document("prolog", "p(a).\np(it's).\np('b c').\n")


def test_encoding_directive_matches_output():
    assert (
        write_text("prolog", read_document("prolog", ":- encoding(iso_latin_1).\np(é)."))
        == ":- encoding(utf8).\n\np(é).\n"
    )
