import csv
import io
import random

import pytest

import ubercrunch as uc

CLEAN = "name,legs\nfrog,4\nhen,\nfrog,4\n"
CELLS = [
    "",
    "a",
    "007",
    "a b",
    " ",
    "x,y",
    "p;q",
    '"',
    "'",
    "\\",
    "=",
    "row",
    "\n",
    "\r",
    "\t",
    "é",
    "?",
    "%",
    "{",
]


def test_rows_that_share_an_id_stay_apart(read, write_after_round_trip):
    kb = read("a.csv", CLEAN, id="name")
    assert set(kb) == {
        ("row=1", "frog"),
        ("legs=4", "frog"),
        ("row=2", "hen"),
        ("row=3", "frog#2"),
        ("name=frog", "frog#2"),
        ("legs=4", "frog#2"),
    }
    assert write_after_round_trip(kb, "b.csv") == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n  \n,\n"),
        CLEAN.replace("\n", ",\n"),
    ],
)
def test_spreadsheet_variants_give_clean_table(read, text):
    assert read("a.csv", text) == read("b.csv", CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,,y\na,b,c\n1,2,3\n", ":1: column 2 has no name"),
        ("ann,likes,bob\nbob,knows,cy\n", ":1: the first row looks like data"),
        ("5.1,3\n4.9,2\n", ":1: the first row looks like data"),
        ('a,b\n"x\ny",2\n3,4,5\n', ":4: this row has 3 cells and the header has 2"),
        ('a,b\n1,2\n"3,4\n', ":3: a quote is never closed"),
        ("a;b,c\nx;y,z\n", ":1: both ',' and ';'"),
    ],
)
def test_ambiguous_table_is_rejected_with_cause(read, text, message):
    with pytest.raises(uc.InputError, match=message):
        read("a.csv", text)


def test_table_without_header_is_written_without_one(read, write_after_round_trip):
    assert (
        write_after_round_trip(read("a.csv", "1;2,5\n1;3\n", header=False, delimiter=";"), "b.csv")
        == "1;2,5\n1;3\n"
    )


def test_quotes_in_a_tsv_file_may_be_plain_characters(read, write_after_round_trip):
    assert write_after_round_trip(read("a.tsv", 'k\tv\nx\t"hi"@en\n'), "b.tsv") == 'k\tv\nx\t"hi"@en\n'


def test_column_can_be_ignored_but_must_exist(read, write_after_round_trip):
    assert write_after_round_trip(read("a.csv", CLEAN, ignore="legs"), "b.csv") == "name\nfrog\nhen\nfrog\n"
    with pytest.raises(uc.InputError, match="--ignore leg names no column"):
        read("a.csv", CLEAN, ignore="leg")
    with pytest.raises(uc.InputError, match="the columns are: 'name', 'legs'"):
        read("a.csv", CLEAN, id="Name")


def test_parts_of_a_table_follow_each_other(tmp_path, write_after_round_trip):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(CLEAN)
    kb = uc.read(tmp_path / "a.csv", tmp_path / "b.csv", id="name")
    assert write_after_round_trip(kb, "c.csv") == CLEAN + CLEAN.split("\n", 1)[1]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_random_tables_round_trip(read, write_after_round_trip, name, delimiter):
    for seed in range(120):
        rng = random.Random(seed)
        width = rng.randint(2, 4)
        rows = [["id", *rng.choices(CELLS, k=width - 1)]]
        rows += [rng.choices(CELLS[: rng.choice([2, 99])], k=width) for _ in range(rng.randint(0, 6))]
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
        kb = read(name, text.getvalue(), header=True, id=rng.choice([None, "id"]))
        assert (
            list(csv.reader(io.StringIO(write_after_round_trip(kb, f"b{name}"), ""), delimiter=delimiter))
            == rows
        )


ARFF = """% A comment
@RELATION 'my zoo'
@attribute name string
@attribute 'eye colour' {brown, 'pale blue'}
@attribute legs INTEGER [0,9]
@attribute seen date "yyyy-MM-dd"
@attribute bag relational
  @attribute x numeric
@end bag
@data
'it\\'s', 'pale blue', 04, 2001-02-03, '1\\n2' % Another
'?', ?, ?, ?, ''
{0 eel, 3 ?, 4 ?}
"""


def test_arff_keeps_declarations_and_literals(read, write_after_round_trip):
    assert write_after_round_trip(read("a.arff", ARFF), "b.arff").splitlines() == [
        "@relation 'my zoo'",
        "@attribute name string",
        "@attribute 'eye colour' {brown,'pale blue'}",
        "@attribute legs INTEGER [0,9]",
        "@attribute seen date yyyy-MM-dd",
        "@attribute bag relational",
        "@attribute x numeric",
        "@end bag",
        "@data",
        "'it\\'s','pale blue',04,2001-02-03,'1\\n2'",
        "'?',?,?,?,''",
        "eel,brown,0,?,?",
    ]


PLAIN_ARFF = "@relation r\n@attribute a string\n@attribute b real\n@data\n"


def test_arff_cells_with_escapes_and_a_comment(read):
    row = r"'a\\n\n%\\' 'b\'' % it's {fine"
    assert uc.to_records(read("a.arff", PLAIN_ARFF + row)) == [{"a": "a\\n\n%\\", "b": "b'"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN_ARFF.replace(" b ", " a "), ":3: the attribute 'a' is declared twice"),
        (PLAIN_ARFF + "x,1\n\n'x,1\ny',2", ":7: not ARFF: a quote is never closed"),
        (PLAIN_ARFF.replace(" b ", " 'b ") + "'x',1", ":3: not ARFF: a quote is never closed"),
        (PLAIN_ARFF + "x,1,{5}", ":5: not ARFF: expected a value; a row's weight"),
    ],
)
def test_invalid_arff_is_rejected_with_its_line(text, message, read):
    with pytest.raises(uc.InputError, match=message):
        read("a.arff", text)


def test_random_tables_pass_through_arff(read, write_after_round_trip):
    for seed in range(60):
        rng = random.Random(seed)
        columns = rng.sample([*CELLS, "relational", "@data", "[1]"], 3)
        records = [{c: rng.choice([*CELLS, "[2]"]) for c in columns if rng.random() < 0.9} for _ in range(4)]
        assert (
            uc.to_records(read("a.arff", write_after_round_trip(uc.from_records(records), "b.arff")))
            == records
        )


@pytest.mark.parametrize(
    ("name", "text"), [("a.arff", ARFF), ("a.csv", 'a,b\n1,"x"\n2,y\n'), ("a.json", '[{"a":[1.5]}]')]
)
def test_corrupt_text_is_read_or_rejected(read, name, text):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        at = rng.randrange(len(text))
        try:
            read(name, text[:at] + rng.choice([*CELLS, "}", "\0"]) + text[at + rng.choice([0, 1, 9, 999]) :])
        except uc.InputError as error:
            refused += 1
            assert error.file.endswith(name) and error.line >= 1
    assert 0 < refused < 300


def test_what_a_table_cannot_hold_is_rejected(write_after_round_trip, tmp_path):
    for kb, message in [
        (uc.read([("likes", "ann", "bob")]), "'likes ann bob'.*--to rows"),
        (uc.from_records([{"a": 1}]), "holds only text"),
        (uc.from_records([{"a": ""}]), "read as a missing value"),
    ]:
        with pytest.raises(uc.OutputError, match=message):
            write_after_round_trip(kb, "a.csv")
    assert not (tmp_path / "a.csv").exists()


def test_table_gives_its_kinds_of_row(read):
    rng = random.Random(0)
    kinds = {"cat": "yes,yes,no,no,4", "hen": "no,no,yes,no,2", "eel": "no,no,no,yes,0"}
    rows = [f"{kind}{n},{cells},{rng.randrange(9)}" for n in range(20) for kind, cells in kinds.items()]
    kb = read("a.csv", "\n".join(["name,fur,milk,wings,fins,legs,age", *rows]), id="name")
    concepts = uc.crunch(kb, effort="fast").concepts
    extents = {
        frozenset(row for i in c.instances() for row in i.arguments.values()): c.name for c in concepts
    }
    assert extents[frozenset(f"cat{n}" for n in range(20))] == "fur+milk+legs=4"
    assert {frozenset(f"{kind}{n}" for n in range(20)) for kind in kinds} <= extents.keys()
