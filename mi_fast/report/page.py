"""Writes the report: one HTML file that needs nothing else, and its tables as files."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.evaluation.files import heat_map_file
from mi_fast.report import charts, settings, summaries, task_tables
from mi_fast.report.differences import difference_tables
from mi_fast.report.embedding import Thumbnails, data_url
from mi_fast.report.examples import Example, least_consistent
from mi_fast.report.finding import find_comparisons
from mi_fast.report.notes import notes_on
from mi_fast.report.results import Comparison, Result
from mi_fast.report.saving import save_report
from mi_fast.report.tables import FORMATS, Number, Table, printable
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.geometry import Box
from mi_fast.schema.values import Value, parse_value

_TEMPLATES = Path(__file__).with_name("templates")
_MOST_HEAT_MAPS = 8
_LONGEST_CHAPTER_NAME = 60
_TABLE_MAKERS = (
    summaries.summary,
    summaries.by_seed,
    task_tables.task_scores,
    task_tables.ranked_scores,
    task_tables.text_scores,
    task_tables.class_scores,
    summaries.probe_scores,
    summaries.attention_scores,
    settings.run_settings,
)


class _HeatMap(NamedTuple):
    task: str
    prompt: Value
    file: str


def _heat_maps(result: Result) -> list[_HeatMap]:
    if result.attention is None:
        return []
    heat_maps = []
    with located(result.attention_folder):
        for number, example in enumerate(result.attention.examples[:_MOST_HEAT_MAPS]):
            file = heat_map_file(result.attention_folder, number)
            heat_maps.append(_HeatMap(task=example.task, prompt=parse_value(example.prompt), file=str(file)))
    return heat_maps


def _examples(result: Result) -> list[Example]:
    if result.scores is None or result.predictions is None:
        return []
    return least_consistent(result.predictions, tasks=len(result.scores.tasks))


@dataclass(frozen=True)
class _Chapter:
    name: str  # Of its anchor, and the start of its files' names.
    comparison: Comparison
    tables: dict[str, Table]

    def parts(self) -> dict[str, Any]:
        """What templates/report.html knows as `chapter`."""
        comparison = self.comparison
        attending = []
        examples = []
        for contender in comparison.contenders:
            first_seed = contender.results[0]
            if first_seed.attention:
                attending.append((contender, _heat_maps(first_seed)))
            if own_examples := _examples(first_seed):
                examples.append((contender.heading, own_examples))
        attentions = [result.attention for result in comparison.all_results if result.attention]
        return {
            "name": self.name,
            "comparison": comparison,
            "tables": self.tables,
            "notes": notes_on(comparison, self.tables.values()),
            "seeds": comparison.seeds,
            "bars": charts.sensitivity_bars(comparison),
            "curves": charts.study_curves(comparison),
            "attention": charts.attention_curves(comparison),
            "training": charts.training_curves(comparison),
            "attending": attending,
            "most_attention": max((max(map(max, each.per_head)) for each in attentions), default=0) or 1,
            "examples": examples,
            "example_tasks": [example.task for _, own_examples in examples for example in own_examples],
        }


def _chapter_name(comparison: Comparison) -> str:
    if comparison.study is None:
        return "runs"
    words = re.findall("[a-z0-9]+", comparison.title.lower())
    return "-".join(words)[:_LONGEST_CHAPTER_NAME]


def _chapters(folders: Sequence[Path]) -> list[_Chapter]:
    chapters: list[_Chapter] = []
    for number, comparison in enumerate(find_comparisons(folders), start=1):
        name = _chapter_name(comparison)
        if any(chapter.name == name for chapter in chapters):
            name = f"{name}-{number}"
        tables = [make(comparison) for make in _TABLE_MAKERS] + difference_tables(comparison)
        chapters.append(_Chapter(name, comparison, tables={table.name: table for table in tables if table}))
    return chapters


def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = data_url
    environment.filters["task_title"] = BUILT_INS.title
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)
    environment.tests["box"] = lambda part: isinstance(part, Box)
    environment.globals["formats"] = FORMATS
    environment.globals["thumbnails"] = Thumbnails()
    return environment


def _render(chapters: Sequence[_Chapter]) -> str:
    style = (_TEMPLATES / "report.css").read_text(encoding="utf-8")
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    # The page's security policy allows only the script with this hash, so a user's text can never run as one.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = [chapter.parts() for chapter in chapters]
    page = _environment().get_template("report.html")
    return printable(page.render(chapters=parts, style=style, script=script, script_hash=script_hash))


def _table_files(chapters: Sequence[_Chapter]) -> dict[str, bytes]:
    files = {}
    for chapter in chapters:
        for table in chapter.tables.values():
            for suffix, file_format in FORMATS.items():
                files[f"{chapter.name}-{table.name}.{suffix}"] = file_format.export(table).encode()
    return files


def write_report(folders: Sequence[Path], output: Path, *, overwrite: bool = False) -> None:
    """The tables go into the folder `<output's stem>_tables`."""
    if output.is_dir() or output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{output}: the report is one page; name a file that ends in .html")
    chapters = _chapters(folders)
    page = _render(chapters).encode()
    folder = save_report(output, page, _table_files(chapters), Guard(overwrite=overwrite))
    say(f"The report is {output}, and its tables are in {folder}")


def print_summary(folder: Path) -> None:
    for comparison in find_comparisons([folder]):
        for make in (summaries.summary, summaries.probe_scores, summaries.attention_scores):
            if table := make(comparison):
                headings = [str(column) for column in table.columns]
                print_table(headings, table.rows, f"{comparison.title}. {table.title}")
