import io
from datetime import date

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import safetensors.numpy
import scipy.io

from gradpipe import Error
from gradpipe.files import FileWarning, load_table, read_table

pytestmark = pytest.mark.filterwarnings("ignore::gradpipe.files.FileWarning")
TRIAL = {
    "day": [date(1970, 1, 2), date(1970, 1, 11), date(1971, 1, 1)],
    "site": ["Zürich", "Bern, west", "Zürich"],
    "dose": [1.234, None, 3],
}
CSV = 'day,site,dose\n1970-01-02,Zürich,1.234\n1970-01-11,"Bern, west",NA\n1971-01-01,Zürich,3\n'


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("trial")
    for row in ["Second trial"], [], list(TRIAL), *zip(*TRIAL.values(), strict=True):
        sheet.append(row)
    return written(book.save)


@pytest.mark.parametrize(
    "file",
    [
        CSV.encode(),
        f"Trial 2, as it was run\n{CSV}\n".encode("cp1252"),
        f"# {CSV}".encode("utf-16"),
        b',day,site,dose\n0,1970-01-02,Z\xc3\xbcrich,1.234\n1,1970-01-11,"Bern, west",\n2,1971-01-01,Z\xc3\xbcrich,3\n',
        "day\tsite\tdose\n\t\tmg\n1970-01-02\tZürich\t1.234\n1970-01-11\tBern, west\t?\n1971-01-01\tZürich\t3".encode(),
        written(lambda file: pyarrow.parquet.write_table(pyarrow.table(TRIAL), file)),
        workbook(),
    ],
    ids=["csv", "title", "commented header", "index", "units", "parquet", "xlsx"],
)
def test_dates_labels_and_missing_cells(file):
    with pytest.warns(FileWarning) as caught:
        table = read_table(file)
    assert list(table) == list(TRIAL)
    np.testing.assert_array_equal(table["day"], [1.0, 10, 365], strict=True)
    np.testing.assert_array_equal(table["site"], np.array([1, 0, 1], "int32"), strict=True)
    np.testing.assert_array_equal(table["dose"], [1.234, np.nan, 3], strict=True)
    assert table.labels == {"site": ["Bern, west", "Zürich"]}
    assert table.warnings == [str(warning.message) for warning in caught]
    assert "missing" in table.warnings[-1]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("Gain,2\nOffset,0.5\nt,y\n1,2.5\n2,4\n3,8\n", ""),
        ('"TOA5","mast","CR1000"\n"t","y"\n"s","V"\n1,2.5\n2,4\n3,8\n', "Line 3 was skipped"),
        ("% Model: a.mph\n% t   y\n1 2.5\n2 4\n3 8\n", ""),
        ("t y\n1 2.5 # warming up\n2 4\n3 8\n", ""),
        ("| t | y |\n|---|---|\n| 1 | 2.5 |\n| 2 | 4 |\n| 3 | 8 |\n", "Line 2 was skipped"),
        ("t\ty\n1\t2.5\n2\t4\n3\t8\n>>>End of data<<<\n\n", "below the table was skipped: '>>>End of data<<<'"),
        ("t\ty\tComment\n1\t2.5\n2\t4\n3\t8\n", "3 name(s) for 2 column(s)"),
        ("t,y\n0,1,2.5\n0,2,4\n0,3,8\n", "2 name(s) for 3 column(s)"),
    ],
)
def test_what_instruments_put_around_a_table(text, warning):
    table = read_table(text.encode())
    assert {name: column.tolist() for name, column in table.items()} == {"t": [1, 2, 3], "y": [2.5, 4, 8]}
    assert [warning in each for each in table.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Dose (mg)\n1\n2\n", ["Dose (mg)"]),
        ("Time (s) Signal (V)\n1 2\n3 4\n", ["Time (s)", "Signal (V)"]),
        ("Body mass   Age\n1 2\n3 4\n", ["Body mass", "Age"]),
        ("site,arm\na,x\nb,y\n", ["site", "arm"]),
        ('pipe,y\n5",1\n6",2\n', ["pipe", "y"]),
    ],
)
def test_names_are_split_as_the_rows_are(text, names):
    assert list(read_table(text.encode())) == names


def test_a_wanted_name_shows_that_years_are_a_header():
    assert read_table(b"site,2019,2020\na,1,2\nb,3,4\n", ["site", "2020"])["2020"].tolist() == [2, 4]


def test_true_is_1_and_a_workbook_keeps_its_labels():
    book = openpyxl.Workbook()
    for row in ["version", "passed", "y"], ["v1.0", True, 1], ["v1", True, 2]:
        book.active.append(row)
    table = read_table(written(book.save))
    assert (table.labels["version"], table["passed"].tolist()) == (["v1", "v1.0"], [1, 1])


def test_archives_give_tensors_by_name():
    tensors = {"t": np.array([1.0, 2]), "m": np.eye(2), "k": np.array(3.0)}
    for file in written(np.savez, **tensors), written(scipy.io.savemat, tensors), safetensors.numpy.save(tensors):
        table = read_table(file)
        assert {name: each.tolist() for name, each in table.items()} == {n: t.tolist() for n, t in tensors.items()}


def test_columns_are_found_by_name_and_the_others_cannot_get_in_the_way():
    file = b"note,Body Mass (kg),T,t,DOSE,note\nND,70,1,2,3,4\n5,80,1,2,3,\n"
    table = read_table(file, ["dose", "t", "T", "body_mass", "absent"])
    assert {name: column[0] for name, column in table.items()} == {"dose": 3, "t": 2, "T": 1, "body_mass": 70}
    assert table.warnings == []


def test_names_may_be_numbers_and_large_integers_stay_exact():
    table = read_table(b"id,2024\n9007199254740993,1.5\n2,2.5\n")
    assert (table["id"].tolist(), table["2024"].tolist()) == ([2**53 + 1, 2], [1.5, 2.5])


def test_doubtful_labels_are_told():
    assert "both 'North' and 'north'" in read_table(b'site,y\n"east\nfield",0\nNorth,1\nnorth,2\n').warnings[0]
    assert "'01/02/2024' is no plain number" in read_table(b"day,y\n01/02/2024,1\n02/02/2024,2\n").warnings[0]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"1,2\n3,4\n", "No header names the 2 column"),
        (b"x,x\n1,2\n", r"Columns 1 \(x\) and 2 \(x\)"),
        (b"x,y\n1,2\n3,high\n", r"Line 3, column 2 \(y\): 'high' is not a number"),
        (b"x,y\n1,2\nx,y\n3,4\n", "Line 3, column 1"),
        (b"x\n2024-01-01\n45000\n", "Line 3.*both dates and numbers"),
        (written(np.save, np.zeros(2)), "Read it as a tensor"),
        (workbook()[:-200], "not a valid zip"),
    ],
    ids=range(7),
)
def test_a_table_that_cannot_be_trusted_is_refused(file, message):
    with pytest.raises(Error, match=message):
        read_table(file)


def test_warnings_of_a_path_name_it(tmp_path):
    (tmp_path / "trial.csv").write_text(CSV, "utf-8")
    with pytest.warns(FileWarning, match=r"trial\.csv: 1 missing"):
        load_table(tmp_path / "trial.csv")
