"""Puts a report's page and tables on disk, and takes away the tables that an earlier page had and this one lacks."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path

from mi_fast.runtime.files import write_bytes
from mi_fast.runtime.outputs import Guard

_HEADING = b"<nav><h1>mi_fast report</h1>"
_DOWNLOAD = re.compile(rb'<a download="([\w.-]+)" href="data:text/plain;charset=utf-8;base64,([\w+/=]*)">')


def _is_page(path: Path) -> bool:
    return _HEADING in path.read_bytes()


def _tables_in(page: Path) -> dict[str, bytes]:
    """A page offers each of its tables for download, so it lists exactly the files that were written with it."""
    found = _DOWNLOAD.findall(page.read_bytes())
    return {name.decode(): base64.b64decode(content) for name, content in found}


def save_report(output: Path, page: bytes, tables: Mapping[str, bytes], guard: Guard) -> Path:
    """Refuses before it writes anything. Returns the folder of the tables."""
    folder = output.with_name(f"{output.stem}_tables")
    earlier = _tables_in(output) if guard.holds_result(output, _is_page) else {}

    def is_earlier_table(path: Path) -> bool:
        return path.read_bytes() == earlier.get(path.name)

    to_write = {}
    for name, content in tables.items():
        if guard.needs_writing(folder / name, content, is_earlier_table, called=output):
            to_write[folder / name] = content
    if guard.needs_writing(output, page, _is_page):
        to_write[output] = page  # Last, so that after an interruption the earlier page still lists the other tables.

    for name in earlier.keys() - tables.keys():
        path = folder / name
        if path.is_file() and is_earlier_table(path):
            path.unlink()
    for path, content in to_write.items():
        write_bytes(path, content)
    return folder
