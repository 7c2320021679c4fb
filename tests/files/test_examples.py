import numpy as np
import pandas as pd
import polars as pl
import pytest

from sdrm._cli.examples import read_examples
from sdrm._cli.forecast.data import read_rows
from sdrm._files.examples import read_columns
from sdrm._files.spectrum import read_spectrum


@pytest.fixture
def file(tmp_path):
    def file(text=None, **arrays):
        path = tmp_path / ("data.npz" if text is None else "data.csv")
        np.savez(path, **arrays) if text is None else path.write_text(text)
        return path

    return file


def test_the_target_is_a_usual_name_or_the_last_column_unless_chosen(file):
    assert read_examples(file("a,Label,b\n1,2,3\n4,5,6\n")).y.tolist() == [[2], [5]]
    assert read_examples(file("1,2,3\n4,5,6\n")).y.tolist() == [[3], [6]]
    with pytest.warns(UserWarning, match="took the last column, 'b', as the target"):
        assert read_examples(file("a,b\n1,2\n4,5\n")).y.tolist() == [[2], [5]]
    data = read_examples(file("id,a,b,c\nu,1,2,3\nv,4,5,6\n"), target=["A", "3"], drop=["id"])
    assert (data.x.tolist(), data.y.tolist()) == ([[3], [6]], [[1, 2], [4, 5]])


def test_labels_become_a_centred_one_hot_code(file):
    words = read_examples(file("a,class\n1,cat\n2,dog\n3, Cat\n"))
    numbers = read_examples(file("a,class\n1,3\n2,7\n3,3.0\n"), classes=True)
    assert (words.classes, numbers.classes) == (("cat", "dog"), ("3", "7"))
    assert words.y.tolist() == numbers.y.tolist() == [[0.5, -0.5], [-0.5, 0.5], [0.5, -0.5]]


def test_images_in_an_archive_are_flattened_to_floats(file):
    images = np.arange(240, 252, dtype=np.uint8).reshape(3, 2, 2)
    data = read_examples(file(X=images, y=np.eye(3)))
    np.testing.assert_array_equal(data.x, np.arange(240.0, 252).reshape(3, 4), strict=True)
    np.testing.assert_array_equal(data.y, np.eye(3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            {"text": "town,a,y\nRome,1,2\nOslo,3,4\n"},
            "row 2, column 'town': 'Rome' is text.*--drop",
        ),
        ({"text": "a,y\n1,cat\n2,NaN\n3,cat\n"}, "row 3, column 'y': the value is missing"),
        ({"text": "a,y\n1,2\n2,two\n3,4\n"}, "row 3, column 'y': 'two' is not a number"),
        ({"text": "a,label\n1,u\n2,v\n3,w\n"}, "3 distinct labels in 3 rows"),
        ({"text": "a\n1\n2\n"}, "at least two columns"),
        ({"text": "a,y\n1,2\n"}, "only one row"),
        ({"x": np.ones((3, 2)), "y": np.ones(4)}, "one row per sample"),
        ({"x": np.ones((3, 2)), "y": [1, np.nan, 2]}, "row 2, column 'y': the value is missing"),
        ({"x": [[1, 2], [3, np.inf]], "y": [1, 2]}, "row 2, column 'x.2.': inf"),
        ({"x": np.ones((0, 2)), "y": []}, "is empty"),
        ({"u": np.ones((3, 2)), "v": np.ones(3)}, "name the inputs x"),
    ],
)
def test_a_bad_data_set_is_refused_with_its_cause(file, content, message):
    with pytest.raises(ValueError, match=message):
        read_examples(file(**content))


def test_a_spectrum_is_read_by_name_or_by_position(file):
    named = read_spectrum(file("k,Multiplicity,Target power,Eigenvalue\n1,2,0.3,1\n2,5,0,-1e-17\n"))
    bare = read_spectrum(file("1.0 0.3 2\n0.0 0.0 5\n"))
    assert np.array(named).tolist() == np.array(bare).tolist() == [[1, 0], [0.3, 0], [2, 5]]
    assert read_spectrum(file("4,3,2,1\n")).eigenvalues.tolist() == [4, 3, 2, 1]


def test_a_negative_eigenvalue_is_refused_with_its_row(file):
    with pytest.raises(ValueError, match=r"row 3, column 1: -0\.239 is negative"):
        read_spectrum(file("1\n0.1\n-0.239\n"))


ETA = [1.0, 0.5, 0.25, 0.125]


@pytest.mark.filterwarnings("ignore:.*(an index with no name|as column names)")
@pytest.mark.parametrize(
    "text",
    [
        '"","x"\n' + "".join(f'"{k}",{eta}\n' for k, eta in enumerate(ETA, 1)),
        pd.Series(ETA).to_csv(),
        pd.Series(ETA).to_csv(header=False),
        pd.Series(ETA, [2, 0, 3, 1]).to_csv(header=False),
        pd.Series(ETA).to_csv(index=False),
        pd.Series(ETA, name="value").to_csv(index_label="index"),
    ],
)
def test_row_numbers_are_not_eigenvalues(file, text):
    eigenvalues, *others = read_spectrum(file(text))
    assert (eigenvalues.tolist(), others) == (ETA, [None, None])


def test_counts_are_multiplicities_and_other_columns_are_named(file, stated):
    found = read_spectrum(file("eigenvalue,count,note\n1,1,5\n0.5,8,6\n"))
    assert found.multiplicities.tolist() == [1, 8]
    assert stated.report == [
        "Read data.csv: eigenvalues from 'eigenvalue'; multiplicities from 'count'. "
        "Ignored: 'note'."
    ]


def test_row_numbers_are_not_inputs_and_dollars_are_not_classes(file, stated):
    text = 'Unnamed: 0,a,b,price\n0,1,2,"$20,000"\n1,3,4,"$20,000"\n2,5,6,"$24,000"\n'
    data = read_examples(file(text), target=["price"], drop=["b"])
    assert (data.x.tolist(), data.y.tolist()) == ([[1], [3], [5]], [[2e4], [2e4], [2.4e4]])
    assert stated.report == [
        "Read data.csv: inputs from 'a'; target from 'price'. "
        "Ignored as row numbers: 'Unnamed: 0'. Ignored: 'b'."
    ]


def test_a_lone_input_may_count_the_rows(file):
    data = read_examples(file("day,y\n" + "".join(f"{t},{t % 3}\n" for t in range(12))))
    assert data.x[:, 0].tolist() == list(range(12))


def test_a_target_named_by_a_year_reveals_the_header(file):
    data = read_examples(file("2022,2023\n3492,3\n2765,1\n"), target=["2023"])
    assert (data.x.tolist(), data.y.tolist()) == ([[3492], [2765]], [[3], [1]])


def test_a_raw_table_keeps_its_text_and_its_gaps(file):
    rows = ["None,35%,1,A/5,yes", "rome,<NA>,2,17,no", "Rome,5%,3,18,NA", *["NA,1%,4,19,no"] * 30]
    text = "\n".join(["town,rate,n,ticket,y", *rows, "Oslo,1%,four,B2,no"])
    with pytest.warns(UserWarning, match="row 35, column 'n': 'four' is not a number"):
        x, y = read_columns(file(text)).frames()
    expected = {
        "town": ["None", "rome", "rome", np.nan],
        "rate": [0.35, np.nan, 0.05, 0.01],
        "n": [1.0, 2, 3, 4],
        "ticket": ["A/5", "17", "18", "19"],
        "y": ["yes", "no", np.nan, "no"],
    }
    pd.testing.assert_frame_equal(x.join(y).head(4), pd.DataFrame(expected, range(2, 6)))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_column_of_vectors_is_spread(tmp_path, name):
    x, path = np.arange(6).reshape(3, 2) / 4, tmp_path / name
    table = pl.DataFrame({"v": x, "y": [1, 5, 2]})
    if name == "a.csv":
        pd.DataFrame({"v": list(x), "y": [1, 5, 2]}).to_csv(path, index=False)
    else:
        (table.write_ndjson if name == "a.jsonl" else table.write_parquet)(path)
    np.testing.assert_array_equal(read_examples(path).x, x)
    np.testing.assert_array_equal(read_examples(path, target=["v"]).y, x)


def test_a_class_named_na_is_pointed_out_and_can_be_kept(file, stated):
    path = file("a,zone\n" + "1,NA\n2,EUR\n4,APAC\n3,\n" * 2)
    with pytest.warns(UserWarning, match="'zone' is 'NA' are left out.*--keep-na"):
        assert read_rows(path, ["zone"], [], False, None).classes == ("APAC", "EUR")
    with pytest.raises(ValueError, match="if 'NA' is a label, give --keep-na"):
        read_examples(path, ["zone"])
    stated.keep_na = True
    rows = read_rows(path, ["zone"], [], False, None)
    assert (rows.classes, rows.unlabelled) == (("APAC", "EUR", "NA"), 2)
