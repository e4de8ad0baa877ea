"""Tables of features, in CSV and Parquet files."""

import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jostle.data.loading import load_data
from jostle.errors import InputError
from tests.data.files import everything

CLEAN = "age,income,rate,label\n34,52000,0.25,1\n41,1234.5,-1.5,0\n"
ROWS = [[34, 52000, 0.25], [41, 1234.5, -1.5]]
COLUMNS = {"age": [34, 41], "income": [52000, 1234.5], "rate": [0.25, -1.5], "label": [1, 0]}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        if isinstance(content, dict):
            pq.write_table(pa.table(content), file := tmp_path / "t.parquet", row_group_size=1)
        else:
            (file := tmp_path / "t.csv").write_bytes(content.encode())
        return load_data(file, **options)

    return load


def assert_clean(samples):
    assert everything(samples).tolist() == ROWS
    assert samples.labels.tolist() == [1, 0]
    assert samples.feature_names == ["age", "income", "rate"]


def with_first_column(*cells):
    return "\n".join(map(",".join, zip(cells, CLEAN.splitlines(), strict=True)))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", ",\r\n\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("-", "−").replace("52000", "5.2E+04"),
        CLEAN.replace(",1\n", ",1.000\n").replace(",0\n", ",0.000\n"),
        "Loans, March\nTarget,production\nRows,2\n\n" + CLEAN,
        with_first_column("", "", ""),
        "label,age,income,rate\n1,34,52000,0.25\n0,41,1234.5,-1.5",
        COLUMNS,
    ],
)
def test_tables_as_people_save_them(load, content):
    assert_clean(samples := load(content))
    assert not samples.notices


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",1\n", ",yes\n").replace(",0\n", ",no\n"),
        CLEAN.replace(",1\n", ",y\n").replace(",0\n", ",n\n"),
        CLEAN.replace("label", "y").replace(",1\n", ",y\n").replace(",0\n", ",n\n"),
        COLUMNS | {"label": pa.array(["yes", "no"]).dictionary_encode()},
    ],
)
def test_the_sorted_order_of_named_labels_is_mentioned(load, content):
    assert_clean(samples := load(content))
    assert [code for code, _ in samples.notices] == ["label-order"]


@pytest.mark.parametrize("ordered", [False, True])
def test_a_categorical_in_parquet_keeps_its_order(tmp_path, ordered):
    labels = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered)
    pd.DataFrame(COLUMNS | {"label": labels}).to_parquet(tmp_path / "t.parquet")
    samples = load_data(tmp_path / "t.parquet", count_outputs=lambda _: 3)
    assert (samples.labels.tolist(), samples.notices) == ([2, 0], [])


def test_the_index_of_pandas_is_no_feature(tmp_path):
    frame = pd.DataFrame(COLUMNS, index=pd.Index([7, 3], name="customer"))
    frame.to_parquet(tmp_path / "named.parquet")
    frame.reset_index(drop=True).reset_index().reset_index().to_csv(tmp_path / "reset.csv")
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "again.csv")
    for _ in range(2):
        pd.read_csv(tmp_path / "again.csv").to_csv(tmp_path / "again.csv")
    for name in ("named.parquet", "reset.csv", "again.csv"):
        assert_clean(samples := load_data(tmp_path / name))
        assert samples.notices[0][0] == "unread-columns"


def test_the_row_numbers_of_r_have_no_cell_in_the_header(load):
    assert_clean(load('"age" "income" "rate" "label"\n"1" 34 52000 0.25 1\n"2" 41 1234.5 -1.5 0'))
    with pytest.raises(InputError, match=r"row\.names = FALSE"):
        load("age,label\nAnn,34,1\nBob,41,0")


def test_partitioned_parquet_says_how_to_join_it(tmp_path):
    pd.DataFrame(COLUMNS).to_parquet(tmp_path / "set", partition_cols=["label"])
    with pytest.raises(InputError, match=r"partitioned by a column.*read_parquet"):
        load_data(tmp_path / "set")


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_what_numpy_writes(tmp_path, delimiter):
    table, header = np.column_stack([ROWS, [1, 0]]), delimiter.join(COLUMNS)
    np.savetxt(tmp_path / "t.txt", table, delimiter=delimiter, header=header)
    assert_clean(load_data(tmp_path / "t.txt"))


@pytest.mark.parametrize("index", [None, [7, 3]])
def test_what_pandas_writes(tmp_path, index):
    frame = pd.DataFrame(COLUMNS, index=index)
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    assert_clean(load_data(tmp_path / "t.csv"))
    assert_clean(load_data(tmp_path / "t.parquet"))


@pytest.mark.parametrize(
    "content",
    [
        with_first_column("id", "#7", "3"),
        with_first_column("customerId", "#7", "3"),
        COLUMNS | {"loan_id": ["#7", "3"]},
    ],
)
def test_ids_name_the_rows_and_are_no_features(load, content):
    assert_clean(samples := load(content))
    assert samples.names == ["#7", "3"]
    assert samples.notices[0][0] == "unread-columns"


def test_repeated_ids_and_truth_values_are_features(load):
    samples = load("shop_id,new,label\n7,True,0\n7,FALSE,1")
    assert everything(samples).tolist() == [[7, 1], [7, 0]]
    assert samples.boolean_columns == (1,)


def test_the_truth_values_of_parquet_are_marked(load):
    samples = load({"id": [1, 2], "new": [True, False], "count": [1, 0], "label": [0, 1]})
    assert (everything(samples).tolist(), samples.boolean_columns) == ([[1, 1], [0, 0]], (0,))


@pytest.mark.parametrize(
    "content", [with_first_column("city", "Oslo", "Rome"), COLUMNS | {"city": ["Oslo", "Rome"]}]
)
def test_a_column_of_text_must_be_left_out(load, content):
    with pytest.raises(InputError, match=r"'city'.*--ignore-column"):
        load(content)
    assert_clean(load(content, ignore_columns=["City"]))
    with pytest.raises(InputError, match="--ignore-column names the column 'town'"):
        load(content, ignore_columns=["town"])


def test_a_doubtful_label_column_must_be_named(load):
    text = "x,y,class\n1,0,1\n2,1,0"
    with pytest.raises(InputError, match=r"'y', 'class'.*--label-column"):
        load(text)
    samples = load(text, label_column="class")
    assert (samples.feature_names, samples.labels.tolist()) == (["x", "y"], [1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("52000", ""), "Line 2 .* no finite number in the column 'income'"),
        (CLEAN.replace("-1.5", "inf"), "Line 3 .* no finite number in the column 'rate'"),
        (CLEAN.replace("52000", "52_000"), "Line 2 .*'52_000'"),
        (CLEAN.replace("52000", "52,000"), "Line 2 .* 5 cells"),
        (CLEAN.replace("52000", '"52,000"'), "Line 2 .*'52,000'.* decimals or thousands"),
        (CLEAN.replace("1234.5", '"1,234.5"'), "Line 3 .*'1,234.5'"),
        (CLEAN.replace("1234.5", '"1234,5"'), "Line 3 .*'1234,5'. Line 2 .*'0.25'"),
        ("income;label\n52.000;1\n900;0", "Line 2 .*'52.000'.* decimals or thousands"),
        ("income\tlabel\n52.000\t1\n900\t0", "Line 2 .*'52.000'.* decimals or thousands"),
        (CLEAN.replace("label\n", "label\nyears,€,%,\n"), "Line 2 .*'years'"),
        ("1,2,0\n" + CLEAN, "Line 1 .* header comes only on line 2"),
        ("0.5,2,0\n0.1,0,1", "--label-column .* position"),
        (CLEAN.replace("label", "fraud"), "'fraud'.*--label-column"),
        ("x,y,fraud\n1,0,1\n2,1,0", "'y', 'fraud' could hold the labels"),
        (CLEAN.replace("rate", "true_label"), "'label', 'true_label' could hold"),
        (CLEAN.replace("rate", "age"), "several columns 'age'"),
        (CLEAN.replace(",0\n", ",\n"), "Line 3 .* no label"),
        ("1,2,y\n3,4,n\n5,6,y", "Line 1 .* Add a header"),
        ("age,label\n", "no rows"),
        (COLUMNS | {"age": [34, None]}, "Row 1 .* column 'age'"),
        (COLUMNS | {"label": [1, None]}, "Row 1 .* no label"),
    ],
)
def test_doubtful_tables_are_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", " "])
@pytest.mark.parametrize("above", ["", "Loans\n\n", "# made in March, 2024\n"])
def test_a_table_without_a_header_has_columns_by_position(tmp_path, separator, above):
    rows = "0.5,2,Oslo,y,2\n0,0,Rome,n,3\n".replace(",", separator)
    (file := tmp_path / "loans.data").write_text(above + rows)
    samples = load_data(file, label_column="3", ignore_columns=["2"])
    assert everything(samples).tolist() == [[0.5, 2, 2], [0, 0, 3]]
    assert (samples.feature_names, samples.labels.tolist()) == (["0", "1", "4"], [1, 0])


@pytest.mark.parametrize(
    ("header", "label_column"),
    [
        ("", "3"),
        ("age,income,rate,label\n", "3"),
        ("Loans, March\nage,income,rate,label\n", "3"),
        ("0,1,2,3\n", "3"),
        ("age,income,rate,1\n", "1"),
        ("1,2,3,4\n", "4"),
        ("2017,2018,2019,2020\n", "2020"),
    ],
)
def test_a_number_is_a_columns_name_or_else_its_position(load, header, label_column):
    samples = load(header + CLEAN.partition("\n")[2], label_column=label_column)
    assert (everything(samples).tolist(), samples.labels.tolist()) == (ROWS, [1, 0])


def test_a_first_row_that_holds_the_labels_position_is_no_header(load):
    assert everything(load("2,7,0\n5,2,1", label_column="2")).tolist() == [[2, 7], [5, 2]]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("1 -1", "-1\n1"), ("+1 −1.0", "-1,+1"), ("+ -", "-\n+"), ("- +", "+,-")],
)
def test_signs_are_labels_if_a_class_file_names_them(load, tmp_path, labels, classes):
    (file := tmp_path / "classes.txt").write_text(classes)
    text = "age,label\n34,{}\n41,{}".format(*labels.split())
    samples = load(text, classes=file, count_outputs=lambda _: 2)
    assert (samples.labels.tolist(), samples.notices) == ([1, 0], [])
    for others in (None, ["0", "1"]):
        with pytest.raises(InputError, match="--classes"):
            load(text, class_names=others)


def test_three_decimals_between_tabs(load):
    samples = load("age\trate\tlabel\n34\t5.123\t0\n41\t12.500\t1")
    np.testing.assert_allclose(everything(samples), [[34, 5.123], [41, 12.5]], rtol=1e-6)


def test_one_large_value_among_many_rows_keeps_its_digits(load):
    samples = load("count,label\n1,0\n16777217,1\n" + "1,0\n" * 500)
    assert everything(samples)[1].item() == 16_777_217


def test_time_is_linear_in_the_columns_that_could_be_ids(load):
    def seconds(width):
        header, start = "".join(f"shop{n}_id," for n in range(width)), time.process_time()
        assert load(f"{header}label\n" + ("7," * width + "0\n") * 2).shape == (2, width)
        return time.process_time() - start

    assert seconds(8000) < 20 * seconds(1000)


def test_a_long_table_keeps_its_rows_and_their_lines(load):
    text = "count,label\n\n" + "".join(f"{n},{n % 2}\n" for n in range(250))
    assert everything(load(text))[:, 0].tolist() == list(range(250))
    with pytest.raises(InputError, match=r"Line 233 .*'n/a'"):
        load(text.replace("230,", "n/a,"))


def test_the_shards_of_a_table_are_joined_by_name(tmp_path):
    frame = pd.DataFrame(COLUMNS)
    frame[:1].astype({"income": int}).to_parquet(tmp_path / "0.parquet")
    frame.iloc[1:, ::-1].to_parquet(tmp_path / "1.parquet")
    assert_clean(load_data(tmp_path))
    frame[1:].drop(columns="rate").to_parquet(tmp_path / "1.parquet")
    with pytest.raises(InputError, match=r"Row 0 of .*1\.parquet .* column 'rate'"):
        load_data(tmp_path)
