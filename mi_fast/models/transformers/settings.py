"""What mi_fast keeps beside a tuned model, so that it is asked as it was trained. Free of torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from mi_fast.models.training_keys import PromptMode
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_settings_file, write_json

SETTINGS_FILE = "mi_fast.json"
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are those of a model that mi_fast has not tuned."""

    instructions: dict[str, Any] = field(default_factory=dict)  # The templates that it was trained with, by task.
    prompt_mode: PromptMode = "instruction"
    box_convention: str | None = None
    image_size: int | None = None
    processor: dict[str, Any] = field(default_factory=dict)  # Settings of the image processor.
    base_fingerprint: str | None = None  # Of the model that an adapter was trained on.

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / SETTINGS_FILE
        if not path.exists():
            return cls()
        stored = read_settings_file(path)
        check_format(path, stored.get("format_version"), FORMAT_VERSION)
        try:
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None

    def write(self, folder: Path) -> None:
        write_json(folder / SETTINGS_FILE, {"format_version": FORMAT_VERSION, **asdict(self)})

    def overridden(
        self,
        *,
        box_convention: str | None = None,
        image_size: int | None = None,
        processor: Mapping[str, Any] | None = None,
    ) -> Self:
        """None changes nothing."""
        return replace(
            self,
            box_convention=box_convention or self.box_convention,
            image_size=self.image_size if image_size is None else image_size,
            processor={**self.processor, **(processor or {})},
        )
