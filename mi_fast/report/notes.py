"""What a reader must know before comparing the figures of a chapter."""

from collections.abc import Iterable, Sequence

from mi_fast.metrics.registry import METRICS_VERSION
from mi_fast.report import published
from mi_fast.report.results import Comparison
from mi_fast.report.tables import Table
from mi_fast.schema.scores import DataDescription


def _are_the_same_rows(described: Sequence[DataDescription]) -> bool:
    if all(data.content for data in described):
        return len({(data.selection, data.content, data.pictures) for data in described}) <= 1
    # The first release knew its data only by the bytes of the files.
    return len({(data.selection, data.fingerprint) for data in described}) <= 1


def notes_on(comparison: Comparison, tables: Iterable[Table]) -> list[str]:
    notes = []
    if "generated" in comparison.origins:
        notes.append("Measured on generated scenes, not on the real datasets: not comparable with the paper's figures.")
    if any(column.is_published for table in tables for column in table.columns):
        notes.append(
            f"What is marked “published” is quoted from {published.SOURCE} (OFA-large), and was not measured here. "
            "The paper's instructions, test rows and decoding may differ from these, and its cluster figures are "
            "approximate."
        )
    elif published.names_for(comparison) and not comparison.whole_tasks:
        notes.append("The paper's figures are left out, since no task is known to be scored on its whole test set.")
    if not _are_the_same_rows([scores.data for scores in comparison.all_scores]):
        notes.append("These evaluations are not all on the same rows, so their means over tasks may not be comparable.")
    if any(scores.metrics_version < METRICS_VERSION for scores in comparison.all_scores):
        notes.append(
            "Some of these scores are from an earlier definition of the metrics, and may not be comparable. "
            "`mi-fast score FOLDER` gives the present ones."
        )
    if comparison.study:
        notes += comparison.study.notes
    return notes
