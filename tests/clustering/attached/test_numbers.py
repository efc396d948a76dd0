from pathlib import Path

import pytest

import ubercrunch as uc


def write_table(cells, delimiter=",", name="table.csv"):
    rows = [f'k{index % 2}{delimiter}"{cell}"' for index, cell in enumerate(cells)]
    Path(name).write_text("\n".join([f"kind{delimiter}amount", *rows, ""]), encoding="utf-8")
    return name


def read_amounts(ontology, data, **options):
    return [prediction.actual for prediction in ontology.predict(data, "amount", **options)]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["7,707", "7,57", "1,931"], ",", [7.707, 7.57, 1.931]),
        (["0.123", "1.250", "12.345"], ",", [0.123, 1.25, 12.345]),
        (["1.250", "12.345", "3.100"], ",", [1.25, 12.345, 3.1]),
        (["1,250", "12,345", "3,100"], ";", [1.25, 12.345, 3.1]),
        (["8.144", "841", "1.200.000"], ";", [8144, 841, 1200000]),
        (["1,500", "2,000.5", "12"], ";", [1500, 2000.5, 12]),
        (["$1,200", "$950", "-$3,100", "($20)"], ",", [1200, 950, -3100, -20]),
        (["1.234,50 €", "9,99 €", "2.000 €"], ";", [1234.5, 9.99, 2000]),
        (["1 234,5", "12\N{NO-BREAK SPACE}000", "\N{MINUS SIGN}3"], ";", [1234.5, 12000, -3]),
        (["1'234.5", "7", "1,23,456"], ",", [1234.5, 7, 123456]),
    ],
)
def test_column_has_one_convention(cells, delimiter, expected):
    path = write_table(cells, delimiter)
    assert read_amounts(uc.cluster(path), path) == expected


@pytest.mark.parametrize("command", ["cluster", "crunch --discretize"])
@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["8.144", "841", "2.090"], ";"),
        (["8.144", "841", "2.090"], ","),
        (["1,847", "2,113", "7,707"], ","),
        (["1.5", "2,5", "3.25"], ";"),
    ],
)
def test_ambiguous_column_is_rejected(run, command, cells, delimiter):
    message = run(f"{command} {write_table(cells, delimiter)}", status=1).stderr
    assert "table.csv: column amount has" in message and "--decimal" in message


@pytest.mark.parametrize(("decimal", "expected"), [(",", [8144, 841]), (".", [8.144, 841])])
def test_decimal_option_is_saved(decimal, expected):
    uc.cluster(write_table(["2.090", "403", "3.825"], ";"), decimal=decimal).save("model.ucz")
    assert read_amounts(uc.load("model.ucz"), write_table(["8.144", "841"], name="query.csv")) == expected


def test_decimal_option_applies_to_records_of_strings():
    rows = [{"kind": "a", "amount": cell, "ratio": "0.5"} for cell in ("1,847", "2,113", "7,707")]
    with pytest.raises(uc.InputError, match="--decimal"):
        uc.cluster(rows)
    for ontology in uc.cluster(rows, decimal=","), uc.cluster(uc.from_records(rows, decimal=",")):
        assert read_amounts(ontology, rows) == [1.847, 2.113, 7.707]
        assert ontology.hierarchies[0].root.mean("ratio") == 0.5


def test_query_uses_convention_of_training_column():
    query = write_table(["1,847"], name="query.csv")
    assert read_amounts(uc.cluster(write_table(["1,5", "2,25", "3"])), query) == [1.847]
    grouped = uc.cluster(write_table(["1,500.5", "2.25", "3"]))
    assert read_amounts(grouped, query) == [1847]
    assert read_amounts(grouped, query, decimal=",") == [1.847]
    ungrouped = uc.cluster(write_table(["1.5", "2.25", "3"]))
    with pytest.raises(uc.InputError, match=r"query\.csv: column amount has '1,847'"):
        read_amounts(ungrouped, query)
    with pytest.raises(uc.InputError, match="--decimal"):
        ungrouped.apply(query)


def test_discretized_ontology_saves_convention():
    cells = [f"{1 + 6 * (index % 2)},{index:02}" for index in range(60)]
    uc.crunch(write_table(cells), discretize=True).save("model.kb")
    result = uc.load("model.kb").apply(write_table(["1,250", "7,250"], name="query.csv"))
    assert [row["amount"] for row in uc.to_records(result)] == ["below_4", "from_4"]


def test_statements_have_one_convention_per_relation():
    statements = [("amount", f"e{index}", cell) for index, cell in enumerate(["7,707", "7,57", "1,931"])]
    assert read_amounts(uc.cluster(statements, relation="first"), statements) == [7.707, 7.57, 1.931]


def test_nominal_columns_need_no_convention():
    path = write_table(["1,847", "2,113"] * 2)
    assert read_amounts(uc.cluster(path, nominal="amount"), path) == ["1,847", "2,113"] * 2
    path = write_table(["$5", "€5"] * 2)
    assert read_amounts(uc.cluster(path), path) == ["$5", "€5"] * 2
