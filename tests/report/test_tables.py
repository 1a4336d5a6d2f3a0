import csv
import io
import re

import pytest
from markdown_it import MarkdownIt

from mi_fast.report.tables import Column, Number, Table, to_csv, to_latex, to_markdown

TEXTS = [
    "a | b", "**bold** _slant_ `code` ~~gone~~", "<img src=x onerror=alert(1)>", "[link](x) ![](y)", "&amp; $x$ #1",
    "back\\|slash\\", "task_name_1", "__init__", 'a "quoted", one',
]  # fmt: skip


def table_of(texts):
    columns = [Column(texts[0]), Column("mean ± std", texts[-1])]
    return Table("t", "Title", "", columns, [[text, Number(-1.5, 0.25)] for text in texts])


def test_markdown_renders_each_text_as_itself():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(to_markdown(table_of(TEXTS)))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert ["".join(child.content for child in cell) for cell in cells[2::2]] == TEXTS


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r\n =1"])
def test_csv_text_is_no_formula_and_numbers_stay_numbers(formula):
    head, row = csv.reader(io.StringIO(to_csv(table_of([formula]))), quoting=csv.QUOTE_NONNUMERIC)
    assert all(name.startswith("'") for name in head)
    assert row == [f"'{formula.strip()}", -1.5, 0.25]


def test_csv_keeps_other_text_and_gives_intervals_their_own_columns():
    table = Table("t", "", "", [Column("name"), Column("score")], [[text, Number(2, None, (0, 3))] for text in TEXTS])
    head, *rows = csv.reader(io.StringIO(to_csv(table)))
    assert head == ["name", "score", "score 95% low", "score 95% high"]
    assert rows == [[text, "2", "0", "3"] for text in TEXTS]


def test_latex_text_has_no_command_or_separator_of_its_own():
    latex = to_latex(table_of([r"\input{secret} 100% a&b $x^2$ #1 ~_", "[1cm] line\n\nbreak"]))
    body = latex.partition("\\midrule\n")[2].splitlines()
    assert body[0].startswith(r"\textbackslash{}input\{secret\} 100\% a\&b \$x\textasciicircum{}2\$ \#1 ")
    assert body[1] == r"{[}1cm{]} line break & {-}1.50 $\pm$ 0.25 \\"
    assert all(len(re.findall(r"(?<!\\)&", line)) == 1 for line in latex.splitlines() if line.endswith(r"\\"))
