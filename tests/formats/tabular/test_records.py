import datetime
import json
import random

import pandas
import polars
import polars.testing
import pytest

import ubercrunch as uc

SCALARS = [None, True, False, 0, 1, 1.0, -0.0, 1e300, "", "1", "None", "a=b", "é\n", "\ud800", "empty-array"]
KEYS = ["a", "", "row", "item", "a=b", "\\", "empty-object", "row=1", "1"]


def make_random_value(rng, depth):
    kind = rng.randrange(3) if depth else 0
    if kind == 1:
        return [make_random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 2:
        return {key: make_random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return rng.choice(SCALARS)


def dump_canonical_json(value):
    return json.dumps(value, sort_keys=True)


def test_random_json_round_trips(read, write_after_round_trip):
    for seed in range(200):
        value = make_random_value(random.Random(seed), 3)
        assert dump_canonical_json(
            json.loads(write_after_round_trip(read("a.json", dump_canonical_json(value)), "b.json"))
        ) == dump_canonical_json(value)


def test_random_json_lines_round_trip(read, write_after_round_trip):
    for seed in range(60):
        rng = random.Random(seed)
        lines = [dump_canonical_json(make_random_value(rng, 2)) for _ in range(5)]
        back = write_after_round_trip(read("a.jsonl", "\n".join(lines)), "b.jsonl")
        assert [dump_canonical_json(json.loads(line)) for line in back.splitlines()] == lines


def test_records_survive_crunching_and_saving(tmp_path):
    records = [{"at": {"x": n, "y": [n, None]}, "tags": []} for n in range(30)]
    ontology = uc.crunch(uc.from_records(records), effort="fast")
    ontology.save(tmp_path / "a.kb")
    assert ontology.concepts and uc.to_records(tmp_path / "a.kb") == records


def test_numbers_that_no_float_holds_keep_their_digits(read, write_after_round_trip):
    text = '{"a": [1e999, 0.10000000000000000001, %s]}\n' % ("9" * 5000)
    assert write_after_round_trip(read("a.json", text), "b.json") == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1, "a": 2}', "the key 'a' twice"),
        ("[1,\n2,]", ":2:.*trailing comma"),
        ("{}\n{}", ":2:1: .*--from jsonl"),
        ("[" * 300 + "]" * 300, "more than 200 deep"),
        ("[" * 99999, "more than 200 deep"),
    ],
    ids=range(5),
)
def test_invalid_json_is_rejected(read, text, message):
    with pytest.raises(uc.InputError, match=message):
        read("a.json", text)


@pytest.mark.parametrize("value", [{1: "key"}, (1, 2), b"bytes"])
def test_what_json_cannot_hold_is_rejected(write_after_round_trip, value):
    with pytest.raises(uc.OutputError, match="as JSON"):
        write_after_round_trip(uc.from_records([{"a": value}]), "a.json")


def test_keys_are_ignored_at_any_depth_and_ids_link_records():
    records = [{"k": "a", "near": ["b"], "at": {"t": 1, "x": 2}}, {"k": "b", "t": 3}]
    kb = uc.from_records(records, id="k", ignore="t")
    assert uc.to_records(kb) == [{"k": "a", "near": ["b"], "at": {"x": 2}}, {"k": "b"}]
    assert {("row=2", "b"), ("item", uc.Anonymous("row1.1"), 0, "b")} <= kb


def test_statements_that_form_no_tree_are_rejected():
    node = uc.Anonymous("n")
    with pytest.raises(uc.OutputError, match="has two parents"):
        uc.to_records([("row=1", node), ("self", node, node)])


@pytest.mark.parametrize("index", [None, ["x", "y", "x"]])
def test_pandas_frame_round_trips(index):
    frame = pandas.DataFrame(
        {
            "n": pandas.array([1, None, 3], "Int64"),
            "f": [0.5, float("nan"), 1.0],
            "c": pandas.Categorical(["a", "b", "a"]),
            "t": pandas.to_datetime(["2020-01-02", None, "2021-03-04"]),
            7: [True, False, True],
        },
        index=index,
    )
    pandas.testing.assert_frame_equal(uc.to_records(uc.from_records(frame), "pandas"), frame)


def test_polars_frame_round_trips():
    day = datetime.date(2020, 1, 2)
    columns = {"n": [1, None], "list": [[1], []], "struct": [{"a": "x"}, {"a": None}], "day": [day, None]}
    frame = polars.DataFrame(columns, schema_overrides={"n": polars.Int8})
    polars.testing.assert_frame_equal(uc.to_records(uc.from_records(frame), "polars"), frame)


@pytest.mark.parametrize(
    "values",
    [
        pandas.Categorical(["lo", "hi", None], ["lo", "mid", "hi"], ordered=True),
        pandas.Categorical([3, 1], [3, 2, 1]),
        pandas.Categorical(
            pandas.to_datetime(["2021-01-01"]), pandas.to_datetime(["2022-01-01", "2021-01-01"])
        ),
        pandas.cut([0.5, 2.5], [0, 1, 2, 3]),
        pandas.cut([0.5, 2.5], [0, 1.5, 2, float("inf")], right=False),
        pandas.Series([0, 1.5], dtype=pandas.SparseDtype(float, 0.0)),
        pandas.Series([7, 1], dtype=pandas.SparseDtype(int, 7)),
        pandas.date_range("2020", periods=2, tz="dateutil/Europe/London"),
        pandas.date_range("2020", periods=2, tz="Asia/Tokyo", unit="s"),
        pandas.to_datetime([1, None], unit="ns"),
        pandas.to_timedelta([1, 2], unit="ns"),
        pandas.period_range("2020", periods=2, freq="M"),
    ],
)
def test_pandas_round_trip_keeps_dtype(values):
    frame = pandas.DataFrame({"a": values})
    pandas.testing.assert_frame_equal(
        uc.to_records(uc.from_records(frame), "pandas"), frame, check_exact=True
    )


@pytest.mark.parametrize(
    "series",
    [
        polars.Series([1, None, 2]).cast(polars.Datetime("ns")),
        polars.Series([1, 2]).cast(polars.Datetime("ns", "Asia/Tokyo")),
        polars.Series([1000, 2000]).cast(polars.Datetime("ms")),
        polars.Series([1, 2]).cast(polars.Duration("ns")),
        polars.Series([1, 2]).cast(polars.Time),
        polars.Series([[1], []]).cast(polars.List(polars.Datetime("ns"))),
        polars.Series(["lo", "hi"], dtype=polars.Enum(["lo", "mid", "hi"])),
        polars.Series(["lo", "hi"], dtype=polars.Categorical),
        polars.Series([[1, 2]], dtype=polars.Array(polars.Int8, 2)),
        polars.Series([{"x": 1}], dtype=polars.Struct({"x": polars.UInt8})),
        polars.Series(["1.50"]).cast(polars.Decimal(5, 2)),
    ],
    ids=lambda series: str(series.dtype),
)
def test_polars_round_trip_keeps_dtype(series):
    frame = polars.DataFrame({"a": series})
    polars.testing.assert_frame_equal(uc.to_records(uc.from_records(frame.lazy()), "polars"), frame)


def test_category_order_survives_saving_and_ignored_categories_do_not(tmp_path):
    sizes = pandas.Categorical(["lo", "hi"], ["lo", "mid", "hi"], ordered=True)
    frame = pandas.DataFrame({"size": sizes, "diagnosis": pandas.Categorical(["gout", "flu"])})
    uc.from_records(frame).save(tmp_path / "a.kb")
    uc.read(tmp_path / "a.kb", ignore="diagnosis").save(tmp_path / "b.kb")
    assert "gout" not in (tmp_path / "b.kb").read_text()
    pandas.testing.assert_frame_equal(uc.to_records(tmp_path / "b.kb", "pandas"), frame[["size"]])


def test_from_records_rejects_non_iterable():
    with pytest.raises(uc.InputError, match="records are a data frame or an iterable"):
        uc.from_records(5)


def test_non_finite_floats_are_valid_json_unless_the_source_had_them(read, write_after_round_trip):
    frame = pandas.DataFrame({"a": [float("nan"), float("-inf")]})
    assert write_after_round_trip(uc.from_records(frame), "a.jsonl") == '{"a": null}\n{"a": -1e999}\n'
    text = '{"a": NaN}\n{"a": -Infinity}\n'
    assert write_after_round_trip(read("b.jsonl", text), "c.jsonl") == text
