import pytest

import ubercrunch as uc

NAMES = [f"{first}{last}" for first in ("zelda", "quinn", "xavier", "yusuf") for last in "abcdefghij"]
COUPLES = [
    line
    for one, other in zip(NAMES[::2], NAMES[1::2], strict=True)
    for line in [
        ("wife", one, other),
        ("husband", other, one),
        ("owns", one, "car"),
        ("likes", other, "zeldaa"),
    ]
]


@pytest.mark.parametrize("pattern", ["|".join(NAMES), "[q-z].{5,}", "(?i)" + "|".join(NAMES).upper()])
def test_matched_names_are_in_no_output(tmp_path, pattern):
    ontology = uc.crunch(COUPLES, anonymous=pattern)
    assert ontology.concepts
    ontology.save(tmp_path / "out.ucz")
    uc.load(tmp_path / "out.ucz").save(tmp_path / "archive.kb")
    for name in "out.kb", "out.json":
        ontology.save(tmp_path / name)
    for name in "out.pl", "out.dot", "out.graphml", "out.ttl":
        ontology.export(tmp_path / name)
    ontology.expand().save(tmp_path / "out.txt", "rows")
    for path in tmp_path.iterdir():
        assert not [name for name in NAMES if name.encode() in path.read_bytes().lower()], path.name
    assert len(uc.read(tmp_path / "archive.kb")) == len(COUPLES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.kb", "knows _:zelda quinn\nknows quinn _:zelda"),
        ("a.csv", "id,boss\nzelda,quinn\nquinn,quinn\n"),
        ("a.json", '[{"id": "zelda", "boss": "quinn"}, {"id": "quinn", "staff": ["zelda"]}]'),
        (
            "a.arff",
            "@relation r\n@attribute id {zelda,quinn}\n@attribute n numeric\n@data\nzelda,1\nquinn,2\n",
        ),
        ("a.ttl", "@prefix : <http://e/> . :zelda :knows :quinn ."),
        (
            "a.dgr",
            "(defEntity zelda)(defDescription d entities (zelda quinn) expressions ((sees zelda quinn)))",
        ),
    ],
)
def test_matched_names_leave_cells_and_headers(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    options = {"id": "id"} if path.suffix in (".csv", ".json", ".arff") else {}
    kb = uc.read(path, anonymous=".*(zelda|quinn)>?", **options)
    kb.save(tmp_path / "out.kb")
    saved = (tmp_path / "out.kb").read_text()
    assert "zelda" not in saved and "quinn" not in saved
    assert len(kb) == len(uc.read(path, **options))


def test_table_keeps_its_references_and_quantities(tmp_path):
    (tmp_path / "a.csv").write_text("id,boss,age\nzelda,quinn,7\nquinn,nobody,8\n7,quinn,9\n")
    uc.expand_to(tmp_path / "out.csv", tmp_path / "a.csv", id="id", anonymous=".*")
    expected = ["id,boss,age", "anon3,anon2,7", "anon2,nobody,8", "anon1,anon2,9"]
    assert (tmp_path / "out.csv").read_text().splitlines() == expected


def test_name_in_a_rule_is_rejected(tmp_path):
    (path := tmp_path / "a.pl").write_text("knows(zelda, quinn).\nfriend(X) :- knows(zelda, X).\n")
    with pytest.raises(uc.InputError, match=r"matches zelda.*--facts-only"):
        uc.read(path, anonymous="zelda")
    assert set(uc.read(path, anonymous="zelda", facts_only=True)) == {
        ("knows", uc.Anonymous("anon1"), "quinn")
    }


def test_redacted_pattern_must_be_repeated_for_new_data(tmp_path):
    ontology = uc.crunch(COUPLES, anonymous="zeldaa|quinna")
    new_data = [("owns", "quinna", "boat"), ("owns", "pat", "boat")]
    with pytest.raises(uc.OptionError, match="give it again"):
        ontology.update(new_data)
    for run in ontology.update, ontology.apply:
        run(new_data, anonymous="zeldaa|quinna").save(tmp_path / "out.kb")
        assert "quinna" not in (tmp_path / "out.kb").read_text()
    ontology.apply(COUPLES[-4:-1], anonymous="zeldaa|quinna").save(tmp_path / "out.kb")
    assert "quinna" not in (tmp_path / "out.kb").read_text()


def test_files_of_one_scope_do_not_share_new_anonymous_symbols(tmp_path):
    for name in "zelda", "quinn":
        (tmp_path / "in.kb").write_text(f'#: scope 1\n#: relation "first"\ntall {name}')
        uc.expand_to(tmp_path / f"{name}.kb", tmp_path / "in.kb", anonymous=".*")
    assert len(uc.read(tmp_path / "zelda.kb", tmp_path / "quinn.kb")) == 2


def test_column_of_an_anonymized_table_can_be_ignored(tmp_path):
    (tmp_path / "a.csv").write_text("id,boss,age\nz1,z2,7\nz2,z2,8\n")
    uc.expand_to(tmp_path / "a.kb", tmp_path / "a.csv", id="id", anonymous=r"z\d")
    expected = uc.read(tmp_path / "a.csv", id="id", anonymous=r"z\d", ignore="age")
    assert set(uc.read(tmp_path / "a.kb", ignore="age")) == set(expected)


def test_header_keeps_earlier_patterns():
    kb = uc.read(uc.read(COUPLES, anonymous="[xy].*"), anonymous="[qz].*")
    assert kb.document.metadata.anonymous_patterns == ["[xy].*", "[qz].*"]


def test_program_text_is_not_anonymized_and_hides_no_ignored_clause(tmp_path):
    (path := tmp_path / "a.pl").write_text("knows(zelda, quinn).\nfriend(X) :- knows(_, X).\nfriend(pat).\n")
    with pytest.raises(uc.InputError, match=r"--ignore matches friend.*--facts-only"):
        uc.read(path, ignore="friend")
    uc.expand_to(tmp_path / "out.pl", path, anonymous="(?s).*")
    text = (tmp_path / "out.pl").read_text()
    assert "friend(X) :- knows(_, X)." in text and "zelda" not in text and "pat" not in text


RULE_TEXT = """#: relation "first"
parent zelda quinn
child ?c ?p :- parent ?p ?c
heir ?c :- parent zelda ?c
"""


@pytest.mark.parametrize(
    ("options", "dropped", "expected_count"),
    [
        ({"ignore": "parent"}, "parent", 2),
        ({"ignore": "child"}, "child", 2),
        ({"anonymous": "z.*a"}, "zelda", 3),
    ],
)
def test_filters_apply_to_the_closure_and_keep_no_rule(options, dropped, expected_count, tmp_path):
    (tmp_path / "in.kb").write_text(RULE_TEXT)
    uc.crunch(tmp_path / "in.kb", **options).save(tmp_path / "out.kb")
    lines = [line for line in (tmp_path / "out.kb").read_text().splitlines() if not line.startswith("#")]
    assert len(lines) == expected_count
    assert not [line for line in lines if dropped in line or ":-" in line]


def test_each_file_is_closed_by_itself(tmp_path):
    (tmp_path / "a.kb").write_text(RULE_TEXT)
    (tmp_path / "b.kb").write_text('#: relation "first"\nparent ann bob\n! heir quinn')
    assert sorted(map(" ".join, uc.read(tmp_path))) == [
        "child quinn zelda",
        "heir quinn",
        "parent ann bob",
        "parent zelda quinn",
    ]
    assert sorted(map(" ".join, uc.read(tmp_path, separate=True))) == [
        "child a.kb/quinn a.kb/zelda",
        "heir a.kb/quinn",
        "parent a.kb/zelda a.kb/quinn",
        "parent b.kb/ann bob",
    ]


def test_rules_with_relations_second_keep_their_order(tmp_path):
    rule = "?c child ?p :- ?p parent ?c, ?p != ?c"
    (tmp_path / "in.kb").write_text("\n".join([rule, *(f"p{n} parent p{n + 1}" for n in range(6))]))
    actual = set(uc.read(tmp_path / "in.kb", ignore="parent", relation="second"))
    assert actual == {(f"p{n + 1}", "child", f"p{n}") for n in range(6)}
    uc.load(tmp_path / "in.kb").save(tmp_path / "out.kb")
    assert rule in (tmp_path / "out.kb").read_text().splitlines()
