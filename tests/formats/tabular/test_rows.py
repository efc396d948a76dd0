import random

import pytest

import ubercrunch as uc


@pytest.mark.parametrize(
    "text", ["a\tr\tb\nb\tr\tc\n", "a,r,b\n\nb,r,c", "a;r;b\r\nb;r;c\r\n", "a  r b\n \nb r c\n"]
)
def test_first_row_is_a_statement(read, text):
    assert set(read("a.txt", text, format="rows")) == {("a", "r", "b"), ("b", "r", "c")}


def test_header_row_is_kept_as_metadata(read, write_after_round_trip):
    first = "head\trelation\ttail\n"
    with pytest.raises(uc.InputError, match=":1: this row looks like a title or a header"):
        read("a.txt", first + "a\tr\tb\n", format="rows")
    kb = read("a.txt", first + "a\tr\tb\n", format="rows", header=True)
    assert (len(kb), write_after_round_trip(kb, "b.txt")) == (1, first + "a\tr\tb\n")


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_random_statements_round_trip(read, write_after_round_trip, name):
    cells = ["a", "", " b ", "f(x, y)", "[1]", '"q"', "_:x", "#", "é;"]
    for seed in range(80):
        rng = random.Random(seed)
        kb = uc.read([("r", *rng.choices(cells, k=rng.randint(1, 3))) for _ in range(5)])
        delimiter = "," if name == "a.csv" else None
        assert (
            read(
                name,
                write_after_round_trip(kb, f"b{name}", "rows"),
                format="rows",
                header=False,
                delimiter=delimiter,
            )
            == kb
        )


@pytest.mark.parametrize("value", ["a\tb", "a\nb", 1, uc.Anonymous("x")])
def test_what_a_cell_cannot_hold_is_rejected(write_after_round_trip, value):
    with pytest.raises(uc.OutputError, match="cannot write"):
        write_after_round_trip(uc.read([("r", value)]), "a.txt", "rows")


def test_facts_directory_round_trips_with_empty_files(tmp_path):
    files = {"Edge.facts": '<a>\tf(x, "y")\nb\t\n', "None.facts": "", "Word.facts": "\nw\n"}
    (tmp_path / "in").mkdir()
    for name, text in files.items():
        (tmp_path / "in" / name).write_text(text)
    kb = uc.read(tmp_path / "in")
    assert set(kb) == {("Edge", "<a>", 'f(x, "y")'), ("Edge", "b", ""), ("Word", ""), ("Word", "w")}
    kb.save(f"{tmp_path}/out/")
    assert {file.name: file.read_text() for file in (tmp_path / "out").iterdir()} == files
    with pytest.raises(uc.OutputError, match="not empty"):
        kb.save(tmp_path / "in")
    with pytest.raises(uc.OutputError, match="holds one relation"):
        kb.save(tmp_path / "all.facts")


def test_relation_that_is_no_file_name_leaves_nothing(tmp_path):
    with pytest.raises(uc.OutputError, match="not a valid file name"):
        uc.read([("a", "x"), ("b/c", "x")], relation="first").save(f"{tmp_path}/out/", "facts")
    assert not list(tmp_path.iterdir())


def test_uneven_facts_are_rejected(read):
    with pytest.raises(uc.InputError, match=r"e\.facts:2: this row has 3 cells"):
        read("e.facts", "a\tb\na\tb\tc\n")
