"""The cells of CSV and TSV files, as pandas, NumPy and plain programs write them."""

import csv

import pytest

from mi_fast.data.formats import records

BOX = [10, 12, 50, 40]


def column(tmp_path, name, cells, **others):
    path = tmp_path / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["", name, *others], *([0, cell, *others.values()] for cell in cells)])
    return [record[name] for _, record in records(path)]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("['a dog' 'a puppy']", ["a dog", "a puppy"]),
        ("['a' \"it's\"\n 'b, c']", ["a", "it's", "b, c"]),
        ("[10 12 50 40]", BOX),
        ("[ 10.  12.  50.  40.]", BOX),
        ("(10, 12, 50, 40)", BOX),
        ("[np.float64(10.0), np.float64(12.0), np.float64(50.0), np.float64(40.0)]", BOX),
        ("[[10 12 50 40]\n [10 12 50 40]]", [BOX, BOX]),
        ("[array([10, 12, 50, 40], dtype=int32)\n array([10., 12., 50., 40.])]", [BOX, BOX]),
        ("[1.e+01 -2]", [10, -2]),
        ('{"image": "a.png"}', {"image": "a.png"}),
    ],
)
def test_a_printed_list_is_that_list(cell, value, tmp_path):
    assert column(tmp_path, "target", [cell]) == [value]


@pytest.mark.parametrize(
    "cell",
    ['{"colour": "red"}', "[laughs]", "(1)", "(1, 2)", "[a] or [b]", "['it''s']", "{1, 2}", "007", "2.50", "[1+2]"],
)
def test_other_cells_stay_text(cell, tmp_path):
    assert column(tmp_path, "target", [cell]) == [cell]


def test_a_row_that_asks_for_text_keeps_its_answer_as_written(tmp_path):
    cells = ['["red", "white"]', "[10, 12, 50, 40]"]
    assert column(tmp_path, "target", cells, output="text") == cells


@pytest.mark.parametrize(
    ("cells", "others", "values"),
    [
        (["2.0", "", "2.5"], {"note": "x"}, ["2", None, "2.5"]),
        (["True", "FALSE"], {}, ["true", "false"]),
        (["2.0", "True", "Exit"], {}, ["2.0", "True", "Exit"]),
        (["True", "maybe"], {"options": "[True, 'maybe']"}, ["true", "maybe"]),
        (["True", "False"], {"options": "['True', 'False']"}, ["True", "False"]),
        (["1.0", "2.0"], {"options": "[1, 2, 3]"}, ["1", "2"]),
    ],
)
def test_numbers_and_booleans_read_as_in_json_unless_they_are_text(cells, others, values, tmp_path):
    assert column(tmp_path, "target", cells, **others) == values


def test_a_quotation_mark_in_a_plain_tsv_file_is_a_character(tmp_path):
    signs = ['"Fresh bread', "Exit", 'Pizza 12"', '"Open" on a door', '"Stop"']
    path = tmp_path / "rows.tsv"
    path.write_text("instruction\ttarget\n" + "".join(f"Read it.\t{sign}\n" for sign in signs))
    assert [(number, record["target"]) for number, record in records(path)] == list(enumerate(signs, 2))


def test_a_tsv_file_that_pandas_wrote_loses_its_quoting(tmp_path):
    path = tmp_path / "rows.tsv"
    path.write_text('instruction\ttarget\nRead it.\t"Pizza 12"""\nRead it.\t"""Stop"""\n')
    assert [record["target"] for _, record in records(path)] == ['Pizza 12"', '"Stop"']


def test_prose_over_several_lines_is_one_cell(tmp_path):
    poem = "Roses are red\nViolets, too, are blue"
    assert column(tmp_path, "target", [poem], note="x") == [poem]
