"""A table, and its text as CSV, Markdown and LaTeX. In each, a cell's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
# Every ASCII mark may be escaped. Underscores inside a word have no meaning, and task names are full of them.
_MARKDOWN_MARK = re.compile(r"[\\`*\[\]<>|&~$#!:@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_LATEX_MARKS = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-`"}  # Or they would extend a preceding \\, or form ligatures.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"}
)


class Number(NamedTuple):
    value: float
    spread: float | None = None
    interval: tuple[float, float] | None = None
    digits: int = 2

    @property
    def main(self) -> str:
        return f"{self.value:.{self.digits}f}"

    @property
    def detail(self) -> str:
        if self.spread is not None:
            return f"± {self.spread:.{self.digits}f}"
        return "({:.1f} to {:.1f})".format(*self.interval) if self.interval else ""

    def __str__(self) -> str:
        return f"{self.main} {self.detail}".rstrip()


Cell = str | Number | None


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
        return [cell for row in self.rows if isinstance(cell := row[column], Number)]


def printable(text: str) -> str:
    """Control characters, and bytes of a file name that are not UTF-8, have no place in any of the formats."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def _one_line(cell: Cell | Column) -> str:
    return "" if cell is None else printable(" ".join(str(cell).split()))


def _not_a_formula(cell: Cell | Column) -> str:
    text = _one_line(cell)
    return f"'{text}" if _FORMULA.match(text) else text


def to_csv(table: Table) -> str:
    """One number a cell: spreads and intervals get columns of their own."""
    columns: list[list[object]] = []
    for index, column in enumerate(table.columns):
        cells, name = [row[index] for row in table.rows], _not_a_formula(column).replace(" ± std", "")
        columns.append([name, *(round(c.value, 6) if isinstance(c, Number) else _not_a_formula(c) for c in cells)])
        details = [(c.spread, *(c.interval or (None, None))) if isinstance(c, Number) else (None,) * 3 for c in cells]
        for suffix, values in zip(("std", "95% low", "95% high"), zip(*details)):
            if any(value is not None for value in values):
                columns.append([f"{name} {suffix}", *(value and round(value, 6) for value in values)])
    text = io.StringIO()
    # Quoted, because spreadsheets in some locales would also split at a semicolon.
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns))
    return text.getvalue()


def to_markdown(table: Table) -> str:
    def line(cells: Sequence[Cell | Column]) -> str:
        return "| " + " | ".join(_MARKDOWN_MARK.sub(r"\\\g<0>", _one_line(cell)) for cell in cells) + " |\n"

    rule = ["--:" if table.numbers(index) else "---" for index in range(len(table.columns))]
    return "".join([line(table.columns), f"|{'|'.join(rule)}|\n", *map(line, table.rows)])


def to_latex(table: Table) -> str:
    """A tabular, for the package booktabs."""

    def text(cell: Cell) -> str:
        return _one_line(cell).translate(_LATEX_MARKS)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    alignment = "".join("r" if table.numbers(index) else "l" for index in range(len(table.columns)))
    headings = [rf"\multicolumn{{{len(group)}}}{{c}}{{{text(group[0].group)}}}" for group in table.groups]
    head = [*([line(headings)] if headings else []), line([text(column.name) for column in table.columns])]
    body = [line([text(cell) for cell in row]) for row in table.rows]
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *head, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


FORMATS: dict[str, tuple[str, Callable[[Table], str]]] = {
    "csv": ("CSV", to_csv),
    "md": ("Markdown", to_markdown),
    "tex": ("LaTeX", to_latex),
}
