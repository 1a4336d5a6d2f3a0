"""A table, and its text as CSV, Markdown and LaTeX. In each, a cell's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")  # A spreadsheet would run a cell that starts so.
_MARKDOWN_MARK = re.compile(
    r"[\\`*\[\]<>|&~$#!:@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # An underscore at a word's edge. Inside one, as in task names, it means nothing.
    r"|(?<=www)\."  # This would become a link.
)
_LATEX_MARKS = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {mark: "{" + mark + "}" for mark in "[]*-`"}  # Or they would extend a preceding \\, or form ligatures.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
    }
)
_CSV_DIGITS = 6


class Number(NamedTuple):
    value: float
    spread: float | None = None
    interval: tuple[float, float] | None = None
    digits: int = 2
    remark: str = ""  # What a reader must not miss about it.

    @property
    def main(self) -> str:
        return f"{self.value:,.{self.digits}f}"

    @property
    def detail(self) -> str:
        if self.spread is not None:
            return f"± {self.spread:.{self.digits}f}"
        if self.interval:
            low, high = self.interval
            return f"({low:.1f} to {high:.1f})"
        return ""

    def __str__(self) -> str:
        text = f"{self.main} {self.detail}".rstrip()
        return f"{text}, {self.remark}" if self.remark else text


Cell = str | Number | None


def count_cell(count: int, remark: str = "") -> Number:
    return Number(count, digits=0, remark=remark)


class Column(NamedTuple):
    name: str
    group: str = ""
    is_published: bool = False

    def __str__(self) -> str:
        return f"{self.group}: {self.name}" if self.group else self.name


@dataclass(frozen=True)
class Table:
    name: str  # Of its files.
    title: str
    note: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]

    @property
    def groups(self) -> list[list[Column]]:
        """Neighbouring columns under one heading; empty if no column has one."""
        if not any(column.group for column in self.columns):
            return []
        return [list(columns) for _, columns in groupby(self.columns, lambda column: column.group)]

    def numbers(self, column: int) -> list[Number]:
        cells = [row[column] for row in self.rows]
        return [cell for cell in cells if isinstance(cell, Number)]


def make_table(
    *, name: str, title: str, note: str, columns: Sequence[Column], rows: Sequence[Sequence[Cell]]
) -> Table | None:
    """Without the columns that are empty. None if there are no rows."""
    if not rows:
        return None
    kept = [index for index in range(len(columns)) if any(row[index] is not None for row in rows)]
    return Table(
        name=name,
        title=title,
        note=note,
        columns=[columns[index] for index in kept],
        rows=[[row[index] for index in kept] for row in rows],
    )


def printable(text: str) -> str:
    """Control characters, and bytes of a file name that are not UTF-8, have no place in any of the formats."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def _one_line(cell: Cell | Column) -> str:
    if cell is None:
        return ""
    return printable(" ".join(str(cell).split()))


def _not_a_formula(cell: Cell | Column) -> str:
    text = _one_line(cell)
    return f"'{text}" if _FORMULA.match(text) else text


def _csv_value(cell: Cell) -> float | str:
    return round(cell.value, _CSV_DIGITS) if isinstance(cell, Number) else _not_a_formula(cell)


def _csv_details(cell: Cell) -> dict[str, float | str]:
    """The spread, the interval's ends and the remark, as far as the cell has them, by the suffix of their columns."""
    if not isinstance(cell, Number):
        return {}
    details = {}
    if cell.spread is not None:
        details["std"] = cell.spread
    if cell.interval:
        details["95% low"], details["95% high"] = cell.interval
    rounded: dict[str, float | str] = {suffix: round(value, _CSV_DIGITS) for suffix, value in details.items()}
    if cell.remark:
        rounded["remark"] = _not_a_formula(cell.remark)
    return rounded


def to_csv(table: Table) -> str:
    """One number a cell: spreads and intervals get columns of their own."""
    columns: list[list[object]] = []
    for index, column in enumerate(table.columns):
        name = _not_a_formula(column).replace(" ± std", "")
        cells = [row[index] for row in table.rows]
        columns.append([name, *map(_csv_value, cells)])
        for suffix in ("std", "95% low", "95% high", "remark"):
            values = [_csv_details(cell).get(suffix) for cell in cells]
            if any(value is not None for value in values):
                columns.append([f"{name} {suffix}", *values])
    text = io.StringIO()
    # Quoted, because spreadsheets in some locales would also split at a semicolon.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(zip(*columns))
    return text.getvalue()


def _markdown_line(cells: Sequence[Cell | Column]) -> str:
    escaped = [_MARKDOWN_MARK.sub(r"\\\g<0>", _one_line(cell)) for cell in cells]
    return "| " + " | ".join(escaped) + " |\n"


def to_markdown(table: Table) -> str:
    alignments = ["--:" if table.numbers(index) else "---" for index in range(len(table.columns))]
    rule = "|" + "|".join(alignments) + "|\n"
    return _markdown_line(table.columns) + rule + "".join(map(_markdown_line, table.rows))


def _latex_text(cell: Cell) -> str:
    return _one_line(cell).translate(_LATEX_MARKS)


def _latex_group_heading(group: Sequence[Column]) -> str:
    heading = _latex_text(group[0].group)
    return rf"\multicolumn{{{len(group)}}}{{c}}{{{heading}}}"


def _latex_line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def to_latex(table: Table) -> str:
    """A tabular, for the package booktabs."""
    alignments = "".join("r" if table.numbers(index) else "l" for index in range(len(table.columns)))
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    if table.groups:
        lines.append(_latex_line(map(_latex_group_heading, table.groups)))
    lines.append(_latex_line(_latex_text(column.name) for column in table.columns))
    lines.append(r"\midrule")
    for row in table.rows:
        lines.append(_latex_line(map(_latex_text, row)))
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


class Format(NamedTuple):
    title: str
    export: Callable[[Table], str]


# By the suffix of their files.
FORMATS = {
    "csv": Format("CSV", to_csv),
    "md": Format("Markdown", to_markdown),
    "tex": Format("LaTeX", to_latex),
}
