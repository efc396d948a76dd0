import random
import subprocess
import sys

import pytest

from ubercrunch.core.document import Call, Definition, Rule
from ubercrunch.errors import InputError
from ubercrunch.formats.kb.reader import parse_tree, read_kb
from ubercrunch.formats.kb.tokenizer import unquote_token


def decode_rows(document, rows):
    names = [
        ("_", v) if a else v
        for v, a in zip(document.symbols.values, document.symbols.is_anonymous, strict=True)
    ]
    return {tuple(names[symbol] for symbol in row) for table in rows.values() for row in table.tolist()}


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("", set()),
        ("# only\n\n  # comments 'here", set()),
        ("a\tb  c\r\nd\re\xa0f", {("a", "b", "c"), ("d",), ("e", "f")}),
        ("ann \"ann\" 'ann' 007 7", {("ann", "ann", "ann", "007", "7")}),
        ("a#b it's x? # gone", {("a#b", "it's", "x?")}),
        (r"""'say "hi"' "a # b" 'it\'s' "\u00e9\n\\" '' """, {('say "hi"', "a # b", "it's", "é\n\\", "")}),
        ('_:x "_:x" x "#" "##"', {(("_", "x"), "_:x", "x", "#", "##")}),
    ],
)
def test_statements(text, statements):
    document = read_kb(text, "test").document
    assert decode_rows(document, document.statements) == statements
    assert len(set(zip(document.symbols.values, document.symbols.is_anonymous, strict=True))) == len(
        document.symbols
    )


def test_definitions():
    text = "@c ?x { # why\n p ?x _:v _:u\n}\n@d ?y ?x {\n\n @c ?x\n ! 'p' ?y\n}\n@d p p"
    document = read_kb(text, "test").document
    p = document.symbols.values.index("p")
    assert document.definitions == (
        Definition("c", ("x",), ("u", "v"), ((p, ~0, ~2, ~1),)),
        Definition("d", ("y", "x"), (), (), (Call(0, (~1,)),), ((p, ~0),)),
    )
    assert document.calls[1].tolist() == [[p, p]]


@pytest.mark.parametrize("comma", [", ", ",", " , "])
@pytest.mark.parametrize("header", ["", "#: ubercrunch 1\n", "#: ubercrunch 2\n"])
def test_rule(header, comma):
    text = header + comma.join(["?r ?a :- p ?b 'x, y'", "?a != '!='", '"p" ?r ?a :- # why, ?c'])
    document = read_kb(text, "test").document
    p, text_symbol, not_equal, arrow = map(document.symbols.values.index, ["p", "x, y", "!=", ":-"])
    body = (p, ~2, text_symbol), (p, ~0, ~1, arrow)
    assert document.rules == (Rule((~0, ~1), body, ((~1, not_equal),)),)
    assert document.rules[0].variables == ("r", "a", "b")
    assert not document.statements


def test_arrow_is_a_symbol_in_a_body_or_without_a_variable():
    document = read_kb("@c ?x {\np ?x :- q ?x\n}\na :- b '?x' # ?y", "test").document
    assert not document.rules
    assert len(document.definitions[0].statements[0]) == 5
    assert decode_rows(document, document.statements) == {("a", ":-", "b", "?x")}


@pytest.mark.parametrize(("ending", "variable"), [(", ?a!=?b", "?a!=?b"), (".", "?p.")])
def test_probable_typo_in_a_rule_is_logged(ending, variable, caplog):
    read_kb(f"sibling ?a ?b :- child ?a ?p, child ?b ?p{ending}", "test")
    assert f"test:1: {variable} is read as one variable" in caplog.text


def test_skip_invalid_keeps_valid_rules(caplog):
    document = read_kb("p ?x :- q ?y\np ?x :- q ?x,\nr ?z :- q ?z\nq a", "test", skip_invalid=True).document
    assert [rule.variables for rule in document.rules] == [("z",)]
    assert "test:1:3" in caplog.text and "test:2:14" in caplog.text


def test_equal_lines_are_duplicates_unless_they_have_locals():
    document, duplicate_count = read_kb(
        "@c {\np\n}\n@d {\np _:x\n}\n@c\n@c\n@d\n@d\na\n'a'\n! b\n! b", "test"
    )
    assert duplicate_count == 3
    assert [len(table) for table in document.calls.values()] == [1, 2]


def test_headers_end_at_first_statement():
    text = '# hello\n#: ubercrunch 1\n\n#: columns ["a", 1]\n#:-)\np\n#: late 1'
    assert read_kb(text, "test").document.metadata.to_headers() == {"columns": ["a", 1]}


def generate_doubling_concepts(tiers):
    return "@c0 {\np\n}\n" + "".join(f"@c{n + 1} {{\n@c{n}\n@c{n}\n}}\n" for n in range(tiers))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('ok\nname "Ann Lee', '2:6: the quote " is not closed'),
        ("a 'b\\'", "1:3: the quote ' is not closed"),
        ('a "C:\\dir"', "1:6: \\d is not a valid escape"),
        ('a "chat"@fr', "1:9: white space must follow a closing quote"),
        ("likes(ann, bob).", "1:6: the character ( is reserved; this looks like Prolog"),
        ("ann,likes,bob", "1:4: the character , is reserved; separate symbols with spaces"),
        ("a\n@c ?x {\n p ?x\nq a", "2:7: this { is not closed"),
        ("@c {\n p\n@d {\n q\n}", "1:4: this { is not closed before the definition on line 3"),
        ("a\n }", "2:2: this } closes no definition"),
        ("@c {\n p }", "2:4: } must be alone on its line"),
        ("@c ?x { p ?x }", "1:9: { must be last on its line"),
        ("@c ?x{\n}", "1:6: the character { is reserved; put white space around"),
        ("@c x {\n}", "1:4: x is not a parameter"),
        ("@c ?x y {\n}", "1:7: y is not a parameter"),
        ("c {\n}", "1:3: a definition starts like"),
        ("@c ?x\n p ?x\n}", "1:4: the parameter ?x is outside a body; a definition's first line ends with {"),
        ("likes ?x bob", "1:7: the parameter ?x is outside a body"),
        ("@c ?x {\n p ?y\n}", "2:4: ?y is not a parameter of @c"),
        ("@c ?x ?x {\n}", "1:7: the parameter ?x is listed twice"),
        ("a\n  @nope a", "2:3: the concept @nope is not defined"),
        ("@c {\n @nope\n}", "2:2: the concept @nope is not defined"),
        ("@c\n@c {\n}", "1:1: the concept @c is called before its definition on line 2"),
        ("@c {\n @c\n}", "2:2: the concept @c cannot call itself"),
        ("@c {\n}\n@c {\n}", "3:1: the concept @c is already defined on line 1"),
        ("@c ?x {\n}\n@c a\n@c a b", "4:1: @c takes 1 argument, but is given 2"),
        ("follows ann @bob", "1:13: the concept @bob must be first on its line"),
        ("@c {\n}\n! @c", "3:1: ! must be followed by a plain statement"),
        ("!", "1:1: ! must be followed by a plain statement"),
        ("!p a", "1:1: put a space after !"),
        ("p ! a", "1:3: ! must be first on its line"),
        ("p _:", "1:3: _: needs a name"),
        ("a\np ?x ?y :- q ?x", "2:6: the variable ?y is unbound"),
        ("p ?x :- q ?x, ?x != ?y", "1:21: the variable ?y is unbound"),
        ("p ?x :- q ?x _:y", "1:14: a rule cannot have the anonymous symbol _:y"),
        ("@c ?x {\n}\np ?x :- @c ?x", "3:9: a rule cannot call the concept @c"),
        ("@c ?x :- p ?x", "1:1: a rule cannot call the concept @c"),
        ("p ?x :- ?x != a", "1:1: a rule needs a head and at least one body statement"),
        ("p ?x :-", "1:8: the end of the line is unexpected here; a rule looks like"),
        ("p ?x :- q ?x,\n r ?x", "1:14: the end of the line is unexpected here"),
        (":- p ?x", "1:1: :- is unexpected here"),
        ("p ?x, q ?x :- r ?x", "1:5: , is unexpected here"),
        ("! p ?x :- q ?x", "1:1: ! is unexpected here"),
        ("p ?x :- q ?x != a", "1:14: != is unexpected here"),
        ("p ?x :- q ?x, ?x !=a", "1:18: put white space around !="),
        ("p ?x:- q ?x", "1:3: the parameter ?x:- is outside a body; for a rule, put white space around :-"),
        ("p a :- q a, r a", "1:11: a rule needs at least one ?variable"),
        ("@c ?x {\np ?x :- q ?x, r ?x\n}", "2:13: a rule must be outside definitions"),
        ("a != b", "1:3: != belongs in the body of a rule"),
        ("#: ubercrunch 3\np(", "1:15: this file has format version 3"),
        ('#: ubercrunch "1"', "1:15: the format version must be a positive integer"),
        ("\n#: scope lab", "2:10: the value of the header scope is not JSON"),
        ("#: a 1\n#: a 2", "2:6: the header a is given twice"),
        ('#: codec "pickle"', '1:10: unknown codec "pickle"'),
        pytest.param(
            generate_doubling_concepts(60),
            "100:1: @c25 would expand past the limit of 100,000,000",
            id="huge concept",
        ),
        pytest.param(
            generate_doubling_concepts(24) + "".join(f"@c{24 - n}\n" for n in range(20)),
            "107:1: the calls up to here",
            id="huge calls",
        ),
    ],
)
def test_error_has_position_and_cause(text, message):
    with pytest.raises(InputError) as raised:
        read_kb(text, "bad.kb")
    assert str(raised.value).startswith(f"bad.kb:{message}")


VALID_TOKENS = [
    "a",
    "b",
    "'a'",
    '"a b"',
    "'\"'",
    r'"\""',
    r"'\''",
    '" # "',
    "a#",
    "a'",
    "_:a",
    "é",
    "''",
    "# 'c",
]
INVALID_TOKENS = [*"\"'#!{}?@(,\\\t\x0c\x85\u2028", "_:", "?x", "@c", '"a"b', r'"\q"']


def generate_text(rng):
    lines = ["@c ?x {\n ?x 'a' # }\n}"]
    for _ in range(4):
        words = rng.choices(VALID_TOKENS + INVALID_TOKENS * (rng.random() < 0.2), k=rng.randint(0, 3))
        start = rng.choice(["", "", "! x "]) if len(words) != 1 else "@c a\n"
        lines.append(start + "".join(word + rng.choices([" ", "\t ", ""], [20, 5, 1])[0] for word in words))
    return "\n".join(lines) + "\n"


def test_vectorized_tokenizer_agrees_with_lark():
    def decode_token(token):
        return {"QUOTED": unquote_token, "ANONYMOUS": lambda t: ("_", t[2:])}.get(token.type, str)(token)

    accepted = 0
    for seed in range(1500):
        text = generate_text(random.Random(seed))
        try:
            trees = parse_tree(text, "test").children[1:]
        except InputError as expected:
            with pytest.raises(InputError) as raised:
                read_kb(text, "test")
            assert str(raised.value) == str(expected), text
            continue
        lines = {"statement": set(), "call": set(), "exception": set()}
        for tree in trees:
            lines[tree.data].add(tuple(map(decode_token, tree.children)))
        if any(call[0] != "@c" or len(call) != 2 for call in lines["call"]):
            with pytest.raises(InputError, match=r"takes 1 argument|is not defined"):
                read_kb(text, "test")
            continue
        document = read_kb(text, "test").document
        assert decode_rows(document, document.statements) == lines["statement"], text
        assert decode_rows(document, document.calls) == {line[1:] for line in lines["call"]}, text
        assert decode_rows(document, document.exceptions) == {line[1:] for line in lines["exception"]}, text
        accepted += 1
    assert 500 < accepted < 1300


def test_text_of_many_chunks_is_read_completely():
    document = read_kb("".join(f"p {n} 'x {n % 7}' # note\n" for n in range(30_000)), "test").document
    assert decode_rows(document, document.statements) == {("p", str(n), f"x {n % 7}") for n in range(30_000)}


def test_flat_files_do_not_load_lark():
    code = "import sys, ubercrunch.formats.kb.reader as kb; kb.read_kb('a \"b c\"', 't')"
    code += "; print('lark' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).strip() == "False"
