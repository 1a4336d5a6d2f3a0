"""What a user says about how rows are read: the same flags and training keys in every command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.templates import Template

_EXAMPLE = "image=img,target=label"


@dataclass(frozen=True, kw_only=True)
class RowSettings:
    image_root: Path | None = None  # Where relative paths of pictures start, in place of each file's folder.
    instructions: Path | None = None  # A YAML file of each task's templates.
    instruction: str | None = None  # The template of every row that has no wording.
    columns: Mapping[str, str] = field(default_factory=dict)  # From each key of a row to the column that holds it.

    def __post_init__(self) -> None:
        if self.instruction is not None:
            if not isinstance(self.instruction, str):
                raise UserError(f"instruction: expected text, not {brief(self.instruction)}")
            Template.parse(self.instruction)


def _pairs(text: str) -> list[tuple[str, str]]:
    entries = [entry.partition("=") for entry in text.split(",") if entry.strip()]
    return [(key, column) for key, _, column in entries]


def parse_columns(given: object) -> dict[str, str]:
    """Takes text such as `image=img,target=label`, a mapping, or None."""
    if given is None:
        return {}
    if not isinstance(given, str | Mapping):
        raise UserError(f"columns: expected KEY=COLUMN pairs, such as {_EXAMPLE}, not {brief(given)}")
    columns: dict[str, str] = {}
    for written_key, written_column in _pairs(given) if isinstance(given, str) else given.items():
        key = str(written_key).strip().lower()  # Slots, too, are filled by keys in lower case.
        column = "" if written_column is None else str(written_column).strip()
        if not key or not column:
            raise UserError(f"columns: expected KEY=COLUMN pairs, such as {_EXAMPLE}, not {brief(given)}")
        if key in columns:
            raise UserError(f"columns: {key} is given twice; the key comes first, as in {_EXAMPLE}")
        columns[key] = column
    return columns


def spell_columns(columns: Mapping[str, str]) -> str:
    """As `--columns` takes them."""
    return ",".join(f"{key}={column}" for key, column in columns.items())


def columns_flag(key: str, column: str = "COLUMN") -> str:
    """For a message, which cannot know whether its command takes flags or training keys."""
    return f"--columns {key}={column} (in training, columns={key}={column})"
