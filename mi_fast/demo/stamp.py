"""The file that marks a folder as the demo's."""

from pathlib import Path
from typing import Any

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json_object

STAMP_FILE = "demo.json"
# The stamp of a folder whose scenes are being replaced. That of a finished one also has a version and a count.
UNFINISHED_STAMP = {"generator": "mi-fast demo"}


def is_in_a_demo(path: Path) -> bool:
    return any((folder / STAMP_FILE).is_file() and (folder / "raw").is_dir() for folder in path.resolve().parents)


def read_stamp(folder: Path) -> dict[str, Any]:
    """Empty for a new folder. A folder that holds somebody else's files is refused."""
    stamp = read_json_object(folder / STAMP_FILE)
    if stamp.get("generator") == UNFINISHED_STAMP["generator"]:
        return stamp
    if folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder}: holds files that the demo did not write; choose a new or empty folder")
    return {}
