"""Writes a study's summary and report. An earlier summary that differs is kept."""

from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from mi_fast.report.documents import STUDY_FILE, StudyFile
from mi_fast.report.page import print_summary, write_report
from mi_fast.runtime.console import say
from mi_fast.runtime.files import read_json_object, write_json
from mi_fast.runtime.outputs import Guard

REPORT_FILE = "report.html"


def _is_summary(path: Path) -> bool:
    return {"format_version", "title", "entries"} <= read_json_object(path).keys()


def earlier_summary(folder: Path) -> dict[str, Any]:
    """Empty if there is none. Refuses somebody else's file."""
    return read_json_object(folder / STUDY_FILE) if Guard().holds_result(folder / STUDY_FILE, _is_summary) else {}


def _keep(earlier: dict[str, Any], folder: Path) -> None:
    kept = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
    entries = [entry | {"folders": [f"../{own}" for own in entry["folders"]]} for entry in earlier["entries"]]
    write_json(kept / STUDY_FILE, earlier | {"entries": entries})
    say(f"The study's earlier results are kept; `mi-fast report {kept}` shows them.")


def write_summary(study: StudyFile, folder: Path, *, overwrite: bool) -> None:
    document = asdict(study)
    earlier = earlier_summary(folder)
    if earlier and earlier["entries"] != document["entries"] and not overwrite:
        _keep(earlier, folder)
    write_json(folder / STUDY_FILE, document)
    print_summary(folder)
    write_report([folder], folder / REPORT_FILE, overwrite=True)  # It only shows the summary.
