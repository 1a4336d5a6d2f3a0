"""Writes the report: one HTML file that needs nothing else, and its tables as files."""

import base64
import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.pictures import ImageError, decode_picture, open_picture
from mi_fast.evaluation.files import PREDICTIONS_FILE, heat_map_file
from mi_fast.metrics.registry import METRICS_VERSION
from mi_fast.report import charts, published, summaries
from mi_fast.report.documents import Data
from mi_fast.report.examples import Example, least_consistent
from mi_fast.report.results import Comparison, Contender, find_comparisons
from mi_fast.report.saving import save_report
from mi_fast.report.tables import FORMATS, Number, Table, printable
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.geometry import Box
from mi_fast.schema.values import Value, parse_value

_TEMPLATES = Path(__file__).with_name("templates")
_THUMBNAIL_PX = 360
_LOSSLESS_PX = 128  # Smaller pictures are shown enlarged, which would enlarge JPEG's artefacts too.
_MOST_HEAT_MAPS = 8


def data_url(content: bytes | str, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode() if isinstance(content, str) else content).decode()}"


class Thumbnail(NamedTuple):
    number: int
    size: tuple[int, int]  # Of the whole picture, as boxes are.
    url: str


class _Thumbnails:
    """Each picture is in the page once, however many examples show it."""

    def __init__(self) -> None:
        self.made: list[Thumbnail] = []
        self.of = cache(self._make)

    def _make(self, path: str, upright: bool = True) -> Thumbnail | None:
        try:
            image = decode_picture(open_picture(ImageFile(path, upright=upright)))
        except ImageError:
            return None
        size, encoded = image.size, io.BytesIO()
        image.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
        kind = "png" if max(size) <= _LOSSLESS_PX else "jpeg"
        image.save(encoded, kind, quality=80)
        self.made.append(Thumbnail(len(self.made), size, data_url(encoded.getvalue(), f"image/{kind}")))
        return self.made[-1]


class _HeatMap(NamedTuple):
    task: str
    prompt: Value
    file: str


def _heat_maps(contender: Contender) -> list[_HeatMap]:
    result = contender.results[0]
    examples = result.attention.examples[:_MOST_HEAT_MAPS] if result.attention else []
    with located(result.attention_folder):
        return [
            _HeatMap(example.task, parse_value(example.prompt), str(heat_map_file(result.attention_folder, number)))
            for number, example in enumerate(examples)
        ]


def _examples(contender: Contender) -> list[Example]:
    result = contender.results[0]
    path = result.evaluation_folder / PREDICTIONS_FILE
    return least_consistent(path, len(result.scores.tasks)) if result.scores and path.is_file() else []


def _are_the_same(every: Sequence[Data]) -> bool:
    if all(data.content for data in every):
        return len({(data.selection, data.content, data.pictures) for data in every}) <= 1
    return len({(data.selection, data.fingerprint) for data in every}) <= 1


def _notes(comparison: Comparison, tables: Iterable[Table]) -> list[str]:
    notes = []
    if "generated" in comparison.origins:
        notes.append("Measured on generated scenes, not on the real datasets: not comparable with the paper's figures.")
    if any(column.is_published for table in tables for column in table.columns):
        notes.append(
            f"What is marked “published” is quoted from {published.SOURCE} (OFA-large), and was not measured here. "
            "The paper's instructions, test rows and decoding may differ from these, and its cluster figures are "
            "approximate."
        )
    if not _are_the_same([scores.data for contender in comparison.scored for scores in contender.scores]):
        notes.append("These evaluations are not all on the same rows, so their means over tasks may not be comparable.")
    if any(scores.metrics_version < METRICS_VERSION for each in comparison.scored for scores in each.scores):
        notes.append(
            "Some of these scores are from an earlier definition of accuracy and ROUGE-L, which misjudged numbers "
            "and text outside ASCII. `mi-fast score FOLDER` gives the present ones."
        )
    return notes + (comparison.study.notes if comparison.study else [])


@dataclass(frozen=True)
class _Chapter:
    name: str  # Of its anchor, and the start of its files' names.
    comparison: Comparison
    tables: dict[str, Table]

    def parts(self) -> dict[str, Any]:
        comparison, contenders = self.comparison, self.comparison.contenders
        return {
            "name": self.name,
            "comparison": comparison,
            "tables": self.tables,
            "notes": _notes(comparison, self.tables.values()),
            "seeds": sorted({result.seed for each in contenders for result in each.results if result.seed is not None}),
            "bars": charts.sensitivity_bars(comparison),
            "curves": charts.study_curves(comparison),
            "attention": charts.attention_curves(comparison),
            "training": charts.training_curves(comparison),
            "attending": [(each, _heat_maps(each)) for each in contenders if each.results[0].attention],
            "examples": [(each.label, own) for each in contenders if (own := _examples(each))],
        }


def _chapters(folders: Sequence[Path]) -> list[_Chapter]:
    chapters: list[_Chapter] = []
    for number, comparison in enumerate(find_comparisons(folders), 1):
        name = "-".join(re.findall("[a-z0-9]+", comparison.title.lower()))[:60] if comparison.study else "runs"
        name += f"-{number}" * any(chapter.name == name for chapter in chapters)
        tables = {table.name: table for make in summaries.ALL if (table := make(comparison))}
        chapters.append(_Chapter(name, comparison, tables))
    return chapters


def _render(chapters: Sequence[_Chapter]) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined, trim_blocks=True,
        lstrip_blocks=True,
    )  # fmt: skip
    environment.filters["data_url"] = data_url
    environment.tests |= {"figure": lambda cell: isinstance(cell, Number), "box": lambda part: isinstance(part, Box)}
    environment.globals |= {"formats": FORMATS, "thumbnails": _Thumbnails()}
    style, script = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    # The page's policy allows this one script, so even text that escaped its escaping could not run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = [chapter.parts() for chapter in chapters]
    page = environment.get_template("report.html")
    return printable(page.render(chapters=parts, style=style, script=script, script_hash=script_hash))


def write_report(folders: Sequence[Path], output: Path, *, overwrite: bool = False) -> None:
    """The tables go into the folder `<output's stem>_tables`."""
    if output.is_dir() or output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{output}: the report is one page; name a file that ends in .html")
    chapters = _chapters(folders)
    tables = {
        f"{chapter.name}-{table.name}.{suffix}": export(table).encode()
        for chapter in chapters
        for table in chapter.tables.values()
        for suffix, (_, export) in FORMATS.items()
    }
    folder = save_report(output, _render(chapters).encode(), tables, Guard(overwrite=overwrite))
    say(f"The report is {output}, and its tables are in {folder}")


def print_summary(folder: Path) -> None:
    for comparison in find_comparisons([folder]):
        for make in (summaries.summary, summaries.probe_scores, summaries.attention_scores):
            if table := make(comparison):
                print_table(list(map(str, table.columns)), table.rows, f"{comparison.title}. {table.title}")
