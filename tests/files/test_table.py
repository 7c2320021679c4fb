import io
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sdrm._files import arrays, formats
from sdrm._files.formats import read_table

CLEAN = "size,train loss\n1000,0.5\n2500,-0.25\n40000,1234.5\n"
VALUES = [[1000, 0.5], [2500, -0.25], [40000, 1234.5]]


@pytest.fixture
def table(tmp_path):
    def table(content, name="table.csv", mentioned=()):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, mentioned)

    return table


def numbers(table):
    return table.matrix([table.column("size"), table.column("train_loss")]).tolist()


def saved(save, *arguments, **named):
    buffer = io.BytesIO()
    save(buffer, *arguments, **named)
    return buffer.getvalue()


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padding": CLEAN.replace(",", " , "),
    "aligned with spaces": "# size  train_loss\n 1000  0.5\n 2500 -0.25 \n40000  1234.5\n",
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "size;train loss\n1.000;0,5\n2.500;-0,25\n40.000;1.234,5\n",
    "thousands commas": 'size,train loss\n"1,000",0.5\n"2,500",-0.25\n"40,000","1,234.5"\n',
    "thousands spaces": CLEAN.replace("40000", "40\u00a0000"),
    "typeset minus": CLEAN.replace("-", "−"),
    "letter case": CLEAN.upper(),
    "title": "Runs of 2024, second try\n\n" + CLEAN,
    "padded title": "Runs,\n,\n" + CLEAN,
    "export details": "Exported by,someone\nRows,3\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": "run,run\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n") + ",\n  \n",
    "comments": CLEAN.replace("2500", "# a note\n2500"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "another column": 'size,train loss,note\n1000,0.5,"a,\nb"\n2500,-0.25,\n40000,1234.5,é\n',
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(table, content):
    assert numbers(table(content)) == VALUES


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN + "Total,1234.75\n", "row 5: skipped, as it holds totals"),
        (CLEAN.replace("loss\n", "loss\nrows,nats\n"), "row 2: skipped"),
        (CLEAN.replace("loss\n", "loss\n-,-\n"), "row 2: skipped"),
        (",size,train loss\n0,1000,0.5\n1,2500,-0.25\n2,40000,1234.5\n", "an index"),
    ],
)
def test_what_is_skipped_is_said(table, content, warning):
    with pytest.warns(UserWarning, match=warning):
        found = table(content)
    assert found.matrix(found.names).tolist() == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("size,train loss\n", "no rows of numbers"),
        (CLEAN.replace("0.5", "n/a"), "row 2, column 'train loss': the value is missing"),
        ("Title\n\n" + CLEAN.replace("-0.25", ""), "row 5, column 'train loss': the value is"),
        (CLEAN.replace("2500", "\n25oo"), "row 4, column 'size': '25oo' is not a number"),
        (CLEAN.replace("2500", "inf"), "row 3, column 'size': inf is not a finite number"),
        (CLEAN[:-8], "row 4, column 'train loss': the value is missing"),
        (CLEAN + '"5', "cut short"),
        (CLEAN.replace("2500", "2,500"), "row 3: there are more cells"),
        (CLEAN + "1,1\n" * 200 + "1,1,1\n", "row 205: there are more cells"),
        ('size,train loss\n"1,000",1\n', "'1,000' could be 1000 or 1"),
        ("size\n0,5\n0,25\n", "two columns or one number"),
        (CLEAN.replace("train loss", "size"), "more than one column named 'size'"),
        (CLEAN.replace("train loss", "loss"), "no column 'train_loss': its columns are 'size', "),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, content, message):
    with pytest.raises(ValueError, match=message):
        numbers(table(content))


def test_a_bad_first_row_is_not_taken_for_a_header(table):
    found = table("1.5,oops\n2.5,3\n3.5,4\n")
    with pytest.raises(ValueError, match="row 1, column 2: 'oops'"):
        found.matrix(found.names)


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 1.5", "n/a"])
def test_a_bad_first_value_of_a_lone_column_is_not_skipped(table, cell):
    with pytest.raises(ValueError, match="row 2, column 'size'"):
        table(f"size\n{cell}\n2\n3\n4\n").matrix(["size"])


def test_numbered_columns_are_a_header(table):
    with pytest.warns(UserWarning, match="as column names"):
        found = table("0,1,2,y\n5,6,7,8\n9,8,7,6\n")
    assert found.values("y").tolist() == [8, 6]


def test_numbers_keep_every_digit(table):
    values = np.random.default_rng(0).random(200) ** 8
    found = table("\n".join(map(np.format_float_positional, values)))
    np.testing.assert_array_equal(found.values("1"), values)


def test_arrays_read_as_tables(table):
    size, loss = np.transpose(VALUES)
    assert numbers(table(saved(np.savez_compressed, size=size, train_loss=loss), "a.npz")) == VALUES
    records = np.rec.fromarrays([size, loss], names="size,train_loss")
    assert numbers(table(saved(np.save, records), "a.npy")) == VALUES
    assert table(saved(np.save, VALUES), "a.npy").matrix(["1", "2"]).tolist() == VALUES


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


def zipped(name, content):
    def save(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, content)

    return saved(save)


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "a.npy", "is empty"),
        (saved(np.save, np.ones(50))[:-9], "a.npy", "cut short"),
        (saved(np.savez, x=np.ones(50))[:-30], "a.npz", "cut short"),
        (zipped("notes.txt", "hello"), "a.npz", "not a .npz file"),
        (saved(np.savez), "a.npz", "no arrays"),
        (saved(np.save, np.array([Unpickled()])), "a.npy", "never loaded"),
        (saved(np.savez, x=np.array([Unpickled()])), "a.npz", "never loaded"),
        (saved(np.lib.format.write_array_header_1_0, HUGE), "a.npy", "over the limit"),
        (saved(np.save, np.ones((2, 2, 2))), "a.npy", r"one matrix.*\(2, 2, 2\)"),
        (saved(np.savez, a=[1, 2], b=[1]), "a.npz", "columns of one length"),
        (saved(np.save, [1j]), "a.npy", "real numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_array_file_is_refused_with_its_cause(table, content, name, message):
    with pytest.raises(ValueError, match=message):
        table(content, name)


def test_size_limits_cover_the_whole_file(table, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 10)
    monkeypatch.setattr(arrays, "MAX_ARRAY_BYTES", 800)
    with pytest.raises(ValueError, match="over the limit"):
        table(CLEAN)
    with pytest.raises(ValueError, match="over the limit of 100 numbers"):
        table(saved(np.savez, a=np.ones(60, np.uint8), b=np.ones(60, np.uint8)), "a.npz")


def csv_of(rows, header=None, separator=","):
    lines = [header] * (header is not None) + [list(map(str, row)) for row in rows]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


FRAME = pd.DataFrame(VALUES, columns=["size", "train loss"])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.parquet", lambda path: pl.DataFrame(FRAME.to_dict("list")).write_parquet(path)),
        ("a.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("a.json", lambda path: FRAME.to_json(path, orient="records", indent=2)),
        ("a.XLSX", lambda path: FRAME.to_excel(path, index=False, startrow=2, engine="openpyxl")),
    ],
)
def test_other_formats_read_as_text_does_or_are_called_damaged(tmp_path, name, save):
    path = tmp_path / "lr=1 [copy]" / name
    path.parent.mkdir()
    save(path)
    assert read_table(path).names == ["size", "train loss"]
    assert numbers(read_table(path)) == VALUES
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"cut short|bad JSON"):
        read_table(path)


def test_nested_json_is_flattened_and_lists_are_text(table):
    rows = (
        '{"id": [1], "val": {"loss": NaN}, "v": [1, 2]}\n{"id": [2], "val": {"loss": 2}, "v": [3]}'
    )
    found = table(rows, "a.jsonl")
    np.testing.assert_array_equal(found.values("val.loss"), [np.nan, 2])
    assert (found.share_of_words("v"), found.row_numbers()) == (1, ["id"])


def test_the_other_sheets_of_a_workbook_are_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, sheet in {"cover": FRAME[:0], "runs": FRAME, "old": 2 * FRAME}.items():
            sheet.to_excel(book, sheet_name=name, index=False)
    with pytest.warns(UserWarning, match="read the sheet 'runs', and not 'cover', 'old'"):
        assert numbers(read_table(tmp_path / "a.xlsx")) == VALUES


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *{"$20,000": 2e4, "-$5": -5, "1.234,5 €": 1234.5, "USD 7": 7, "35%": 0.35}.items(),
        *{"70M": 7e7, "1.4 B": 1.4e9, "2.5k": 2500, "(1.5)": -1.5, "1.5-": -1.5}.items(),
        *dict.fromkeys(["<NA>", "NA", "null", "#DIV/0!", ""], np.nan).items(),
    ],
)
def test_amounts_are_numbers_and_gaps_are_nan(table, cell, value):
    found = table(f'a,b\n1,2\n3,"{cell}"\n5,6\n')
    np.testing.assert_array_equal(found.values("b"), [2, value, 6])


@pytest.mark.parametrize(
    "content",
    [
        '"size" "train loss"\n"1" 1000 0.5\n"2" 2500 -0.25\n"3" 40000 1234.5\n',
        '"size","train loss"\n"a",1000,0.5\n"b",2500,-0.25\n"c",40000,1234.5\n',
    ],
)
def test_r_leaves_its_row_names_out_of_the_header(table, content):
    with pytest.warns(UserWarning, match="an index"):
        assert numbers(table(content)) == VALUES


def test_a_separator_inside_names_does_not_split_them(table):
    rows = [(f"lr=3e-4;bs={i}|x", *row) for i, row in enumerate(VALUES)]
    assert numbers(table(csv_of(rows, ["name", "size", "train loss"]))) == VALUES


def test_a_table_of_words_keeps_all_its_rows(table):
    rows = [("low", 2 if i % 9 == 8 else "more", "ok") for i in range(50)]
    for width in (3, 1):
        found = table(csv_of([row[:width] for row in rows], ["cost", "doors", "class"][:width]))
        assert (found.names[0], len(found.frame)) == ("cost", 50)


def test_an_unclear_decimal_mark_is_refused_until_it_is_stated(table, stated):
    german = "area;price\n3.492;381.075\n2.765;304.797\n"
    with pytest.raises(ValueError, match=r"'3\.492' could be 3\.492 or 3492; give --decimal"):
        table(german).values("area")
    assert table(german + "0.5;1\n").values("area")[0] == 3.492
    stated.decimal = ","
    assert table(german).matrix(["area", "price"])[0].tolist() == [3492, 381075]
    assert table("size\n0,5\n0,25\n").values("size").tolist() == [0.5, 0.25]
    stated.decimal = "."
    assert table(german).values("area")[0] == 3.492


@pytest.mark.parametrize("header", [range(900, 910, 2), (4, 6, 8, 10, "y"), (1e3, 400, 90, 7, 5)])
def test_a_header_of_numbers_is_noticed_and_can_be_stated(table, stated, header):
    content = csv_of(np.random.default_rng(0).random((20, 5)), header)
    with pytest.warns(UserWarning, match="as column names; see --no-header"):
        assert len(table(content).frame) == 20
    assert len(table("A title,,,\n" + content, mentioned=[str(header[1])]).frame) == 20
    for stated.header in (True, False):
        assert len(table(content).frame) == 21 - stated.header


@pytest.mark.parametrize("first", ["1,1,1", "1,1,1,1"])
def test_the_largest_row_of_a_sorted_table_is_data(table, first):
    rows = [[k ** -(1.0 + j) for j in range(first.count("1"))] for k in range(2, 20)]
    assert len(table(f"{first}\n{csv_of(rows)}").frame) == 19


def test_a_first_row_that_might_be_a_header_stays_data_and_is_mentioned(table):
    with pytest.warns(UserWarning, match="as data; see --header"):
        assert len(table("2,4,6\n1,9,3\n7,2,8\n").frame) == 3


def test_row_numbers_are_known_by_their_name_or_by_counting(table):
    rng = np.random.default_rng(0)
    columns = {
        "Unnamed: 0": rng.permutation(30)[:12],
        "Id": [f"u{i}" for i in range(12)],
        "rownames": np.arange(12) + 50,
        "PassengerNo": np.arange(12) + 1,
        "index": rng.random(12),
        "rank": [*rng.permutation(11), 11],
    }
    assert table(pd.DataFrame(columns).to_csv(index=False)).row_numbers() == list(columns)[:4]


def test_a_files_name_is_never_a_pattern(tmp_path):
    names = ["a1", "a[1]", "a?", "a*", "a**", "a{1,2}", "a[!x]", "a]", "a'1", "~a"]
    for number, name in enumerate(names):
        (tmp_path / name).mkdir()
        pl.DataFrame({"n": [number]}).write_parquet(tmp_path / name / f"{name}.parquet")
    found = [read_table(tmp_path / name / f"{name}.parquet").values("n") for name in names]
    assert np.concatenate(found).tolist() == list(range(len(names)))
