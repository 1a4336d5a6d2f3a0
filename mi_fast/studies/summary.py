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
    path = folder / STUDY_FILE
    return read_json_object(path) if Guard().holds_result(path, _is_summary) else {}


def _unused_subfolder(folder: Path) -> Path:
    candidates = (folder / f"earlier-{number}" for number in count(1))
    return next(path for path in candidates if not path.exists())


def _keep(earlier: dict[str, Any], folder: Path) -> None:
    kept = _unused_subfolder(folder)
    entries = []
    for entry in earlier["entries"]:
        from_one_level_down = [f"../{relative}" for relative in entry["folders"]]
        entries.append(entry | {"folders": from_one_level_down})
    write_json(kept / STUDY_FILE, earlier | {"entries": entries})
    say(f"The study's earlier results are kept; `mi-fast report {kept}` shows them.")


def write_summary(study: StudyFile, folder: Path, *, overwrite: bool) -> None:
    document = asdict(study)
    earlier = earlier_summary(folder)
    if earlier and earlier["entries"] != document["entries"] and not overwrite:
        _keep(earlier, folder)
    write_json(folder / STUDY_FILE, document)
    print_summary(folder)
    write_report([folder], folder / REPORT_FILE, overwrite=True)  # Nothing is lost: it is made from the summary.
