import csv
import io
import random

import arff
import pandas
import pytest
from scipy.io.arff import loadarff

import ubercrunch as uc

SEED_COUNT = 50
TABLE = "port,cargo,tons\nOslo,fish,3\nBari,oil,4\nCork,fish,5\n"
TEXT_TABLE = "port,cargo,ship\nOslo,fish,Ada\nBari,oil,Bea\n"
TRIPLES = "ann\tlikes\tbob\nbob\tknows\tcy\ncy\tlikes\tdi\n"
CELLS = ["a", "b c", "7", "1,5", "p;q", "x|y", '"', '"q"', 'say "x"', " a", "a ", "#", "# a", "#f00", "=1"]
CELLS += ["\t", "a\n# b", "a\nb", "a\r\nb", "x\t1\ny", "é", ".", "a .", "<a>.", "'", "\\"]


def make_rows(rng, width, cells=CELLS):
    cells = rng.sample(cells, rng.randint(1, 5))
    return [rng.choices(cells, k=width) for _ in range(rng.randint(1, 5))]


@pytest.mark.parametrize(
    ("table", "delimiter"), [(TABLE, ","), (TABLE, ";"), (TEXT_TABLE, ","), (TEXT_TABLE, "\t")]
)
@pytest.mark.parametrize(
    "preamble",
    [
        "Harbour report\n",
        "Harbour report\n2024\n\n",
        "Harbour report,,\n,,\n",
        "Harbours\n\n",
        "Harbour report, 2024\n",
        "# exported\n# by a logger\n",
        "#exported\n",
        "# units: name, kind, tonnes\n",
        '# 5" pipes,"open\n',
    ],
)
def test_preamble_is_skipped_and_logged(read, write_after_round_trip, caplog, table, delimiter, preamble):
    preamble = preamble.replace(",,", delimiter * 2)
    table = table.replace(",", delimiter)
    assert write_after_round_trip(read("a.csv", preamble + table), "b.csv") == table
    assert "a.csv:1: a " in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace("\n", ",\n"),
        TABLE.replace("\n", ",,\n").replace("tons,,", "tons"),
        TABLE.replace("tons", "tons,"),
        f"```csv\n{TABLE}```\n",
        TABLE.replace(",", ", ").replace("oil", '"oil"'),
        TABLE.replace("oil", ' "oil"'),
        TABLE.replace("Bari", "# reset, see log, page 3\nBari") + "#end\n",
    ],
)
def test_variant_gives_the_clean_table(read, write_after_round_trip, text):
    assert write_after_round_trip(read("a.csv", text), "b.csv") == TABLE


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "item;Preis, EUR\ntea;1,5\n", [{"item": "tea", "Preis, EUR": "1,5"}]),
        ("a.csv", "tags\nx;y\nz;w\n", [{"tags": "x;y"}, {"tags": "z;w"}]),
        ("a.tsv", "name\nLee, Ann\nRay, Bob\n", [{"name": "Lee, Ann"}, {"name": "Ray, Bob"}]),
        ("a.csv", "#,rgb\n#1,#f00\n", [{"#": "#1", "rgb": "#f00"}]),
        ("a.csv", "# of legs,name\n4,cat\n2,cat\n", [{"# of legs": n, "name": "cat"} for n in "42"]),
        (
            "a.csv",
            '"x","y"\n"1",7,NA\n"2",8,9\n',
            [{"": "1", "x": "7", "y": "NA"}, {"": "2", "x": "8", "y": "9"}],
        ),
        ("a.tsv", '"x"\n"1"\t7\n"2"\t8\n', [{"": "1", "x": "7"}, {"": "2", "x": "8"}]),
        ("a.tsv", 'k\tv\n"a\tx\nb"\ty\n', [{"k": '"a', "v": "x"}, {"k": 'b"', "v": "y"}]),
        ("a.tsv", 'k\tv\n"a"\tx\nb\ty\n', [{"k": '"a"', "v": "x"}, {"k": "b", "v": "y"}]),
        ("a.tsv", 'k\n"a"\nb\n', [{"k": '"a"'}, {"k": "b"}]),
        ("a.tsv", 'k\tv\n"a\nb"\t"5"" disk"\n', [{"k": "a\nb", "v": '5" disk'}]),
        ("a.tsv", '"k"\t"v"\n"a"\t1\n', [{"k": "a", "v": "1"}]),
    ],
)
def test_table_gives_expected_records(read, name, text, expected):
    assert uc.to_records(read(name, text)) == expected


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        (
            "# a,b\nx,y\nz,w\n",
            ":1: .*comment or the header.*--header",
            {"header": True},
            {"# a": "x", "b": "y"},
        ),
        ("# a,b\nx,y\nz,w\n", ":1: .*--skip-invalid", {"skip_invalid": True}, {"x": "z", "y": "w"}),
        ("kg\n1,5\n2,5\n", ":1: .*--delimiter ';'", {"delimiter": ";"}, {"kg": "1,5"}),
        ("kg\n1,5\n2,5\n", ":1: .*--header if .* row names", {"header": True}, {"": "1", "kg": "5"}),
        ("kg\n1,5\n1,6\n", ":1: [^-]*--delimiter ';'", {"delimiter": ";"}, {"kg": "1,5"}),
        ("My tags\nx;y\nz;w\n", ":1: .*--delimiter ','", {"delimiter": ","}, {"My tags": "x;y"}),
        ("My tags\nx;y\nz;w\n", ":1: .*--delimiter ';'", {"delimiter": ";"}, {"x": "z", "y": "w"}),
        (
            "Station,N\nYear,2024\n\n" + TABLE,
            ":1: .*above the table's header.*--skip-invalid",
            {"skip_invalid": True},
            {"port": "Oslo", "cargo": "fish", "tons": "3"},
        ),
    ],
)
def test_named_option_settles_ambiguous_table(read, text, message, options, expected):
    with pytest.raises(uc.InputError, match=message):
        read("a.csv", text)
    assert uc.to_records(read("a.csv", text, **options))[0] == expected


@pytest.mark.parametrize(
    "text",
    [
        TRIPLES.replace("\n", " .\n"),
        TRIPLES.replace("\n", ".\n"),
        TRIPLES.replace("\n", "\t.\n"),
        TRIPLES.replace("\n", " .\n").replace("\t", " "),
        TRIPLES.replace("\n", "\t\n"),
        TRIPLES.replace("\t", ", "),
        "# source: a survey\n# from\tlabel\tto\n" + TRIPLES,
        "# from\tto\n" + TRIPLES.replace("\t", ","),
        "Who likes whom\n" + TRIPLES,
        "Who likes whom\t\t\n\t\t\n" + TRIPLES,
        '"' + TRIPLES.replace("\t", '"\t"').replace("\n", '"\n"')[:-1],
        pandas.read_table(io.StringIO(TRIPLES), header=None).to_csv(),
        pandas.read_table(io.StringIO(TRIPLES), names=["s", "p", "o"]).to_csv(sep="\t"),
        pandas.read_table(io.StringIO(TRIPLES), names=["head", "relation", "tail"]).to_csv(index_label=False),
    ],
)
def test_variant_gives_the_clean_triples(read, text):
    expected = {("ann", "likes", "bob"), ("bob", "knows", "cy"), ("cy", "likes", "di")}
    assert set(read("a.txt", text, format="rows")) == expected


@pytest.mark.parametrize(
    "objects", [["Acme Inc.", "Bolt Ltd."], ['"x"', '"a, b"'], ["it rains .", "it snows ."]]
)
def test_dots_and_quotes_of_values_are_kept(read, objects):
    expected = {("#a", "is", objects[0]), ("b", "is", objects[1])}
    assert set(read("a.txt", "\n".join(map("\t".join, sorted(expected))), format="rows")) == expected


def test_row_numbers_without_header_are_ambiguous(read):
    text = "".join(f"{index}\t{line}\n" for index, line in enumerate(TRIPLES.splitlines()))
    with pytest.raises(uc.InputError, match=r":1: .*row numbers.*--no-header"):
        read("a.txt", text, format="rows")
    assert ("0", "ann", "likes", "bob") in read("a.txt", text, format="rows", header=False)
    assert ("ann", "likes", "bob") in read("a.txt", "n\ts\tp\to\n" + text, format="rows", header=True)


ARFF_HEADER = "@relation r\n@attribute s string\n@attribute n numeric\n@data\n"


@pytest.mark.parametrize(
    ("name", "format", "before", "invalid", "after"),
    [
        ("a.csv", None, "k,v\na,1\n", "b,2,3\n", "c,4\n"),
        ("a.csv", None, 'k,v\n"a\nb",1\n', '"b,2\n', 'c,4\n"d",5\n'),
        ("a.csv", None, "k,v\n", "b,2,3\n", "c,4\n"),
        ("a.tsv", None, "k\tv\na\t1\n", "b\n", "c\t4\n"),
        ("a.txt", "rows", "a,r,b\n", 'b,r,"c\n', "c,r,d\n"),
        ("a.facts", None, "", "a\n", "a\tb\nc\td\n"),
        ("a.jsonl", None, '{"a": 1}\n', '{"a": \n', '{"a": 2}\n'),
        ("a.arff", None, ARFF_HEADER + "a,1\n", "b\n", "{1 2}\n"),
        ("a.arff", None, ARFF_HEADER, "{0 'b\n", "c,2\n"),
    ],
)
def test_skip_invalid_reads_the_rest_and_logs_the_line(read, caplog, name, format, before, invalid, after):
    location = f"{name}:{before.count('\n') + 1}:"
    with pytest.raises(uc.InputError, match=location):
        read(name, before + invalid + after, format=format)
    actual = read(name, before + invalid + after, format=format, skip_invalid=True)
    assert actual == read(name, before + after, format=format)
    assert len(caplog.messages) == 1 and location in caplog.text


def test_formulas_are_escaped_only_when_converting(read, write_after_round_trip):
    kb = uc.from_records([{"=k": text} for text in ["=1+1", "+cmd", " @x", "-1.5", "-", "'tis"]])
    for name in "a.csv", "a.tsv":
        assert write_after_round_trip(kb, name) == "'=k\n'=1+1\n'+cmd\n' @x\n-1.5\n-\n'tis\n"
    assert write_after_round_trip(uc.read([("r", "=1+1")]), "a.csv", "rows") == "r,'=1+1\n"
    assert write_after_round_trip(read("b.csv", "k\n=1+1\n"), "c.csv") == "k\n=1+1\n"


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_random_table_round_trips_with_csv_and_pandas(read, write_after_round_trip, name, delimiter):
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        columns = ["one", "two", "three"][: rng.randint(2, 3)]
        # With minimal quoting, a leading `# ` is a comment and a tab before a line end is a row's end.
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        cells = [c for c in CELLS if quoting == csv.QUOTE_ALL or c not in ("# a", "x\t1\ny")]
        rows = make_rows(rng, len(columns), cells)
        frame = pandas.DataFrame(rows, columns=columns)
        kb = read(name, frame.to_csv(sep=delimiter, index=False, quoting=quoting, lineterminator="\r\n"))
        assert uc.to_records(kb) == frame.to_dict("records"), seed
        text = write_after_round_trip(kb, f"b{name}")
        assert list(csv.reader(io.StringIO(text, ""), delimiter=delimiter)) == [columns, *rows], seed
        assert pandas.read_csv(io.StringIO(text, ""), sep=delimiter, dtype=str).values.tolist() == rows, seed
        assert read(name, text) == kb, seed


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_random_records_round_trip(read, write_after_round_trip, name):
    cells = [cell for cell in CELLS if cell != "=1"]
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        columns = rng.sample([*cells, "k"], rng.randint(1, 3))
        records = [dict(zip(columns, row, strict=True)) for row in make_rows(rng, len(columns), cells)]
        text = write_after_round_trip(uc.from_records(records), f"b{name}")
        assert (
            uc.to_records(read(name, text, header=True, delimiter="," if "csv" in name else None)) == records
        ), seed


def test_random_rows_round_trip(read, write_after_round_trip):
    cells = [cell for cell in CELLS if not set(cell) & set("\t\n")]
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        kb = uc.read([tuple(row) for row in make_rows(rng, rng.randint(2, 3), cells)])
        assert read("a.txt", write_after_round_trip(kb, "b.txt", "rows"), format="rows") == kb, seed


def test_random_arff_round_trips_with_liac_arff(read, write_after_round_trip):
    for seed in range(SEED_COUNT):
        rows = make_rows(random.Random(seed), 2, [*CELLS, "\x01", "\b", "\f", "50%"])
        text = arff.dumps({"relation": "r", "attributes": [("a", "STRING"), ("b", "STRING")], "data": rows})
        kb = read("a.arff", text)
        assert [list(record.values()) for record in uc.to_records(kb)] == rows, seed
        assert arff.loads(write_after_round_trip(kb, "b.arff"))["data"] == rows, seed


def test_arff_numeric_escapes(read):
    kb = read("a.arff", ARFF_HEADER + r"'\102\u00e8\ud83d\ude00\\102',1")
    assert uc.to_records(kb) == [{"s": "Bè😀\\102", "n": "1"}]


def test_scipy_reads_an_omitted_sparse_date(read, write_after_round_trip):
    text = ARFF_HEADER.replace("string", "date 'yyyy-MM-dd'") + "{0 2024-05-06}\n{1 5}\n"
    data, _ = loadarff(io.StringIO(write_after_round_trip(read("a.arff", text), "b.arff")))
    assert (data["s"].astype(str).tolist(), data["n"].tolist()) == (["2024-05-06", "NaT"], [0, 5])
