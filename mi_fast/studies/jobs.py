"""A study's units of work. Each is one `mi-fast` command, with a folder named after all that decides its result."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_DIGEST_CHARACTERS = 10


def digest(*facts: object) -> str:
    written = json.dumps(facts, sort_keys=True, default=str)
    return hashlib.sha256(written.encode()).hexdigest()[:_DIGEST_CHARACTERS]


@dataclass(frozen=True)
class Job:
    command: str
    output: Path
    last_file: Path  # The command writes it last, so the job is done if it exists.
    flags: Mapping[str, Any] = field(default_factory=dict)
    recipe: Mapping[str, Any] | None = None  # For training.
    steps: int | None = None

    @property
    def is_done(self) -> bool:
        return self.last_file.exists()

    @property
    def arguments(self) -> list[str]:
        flags = []
        for flag, given in self.flags.items():
            values = given if isinstance(given, list) else [given]  # A list repeats its flag.
            flags += [f"--{flag}={value}" for value in values if value is not None]
        is_training = bool(self.recipe)
        if not is_training:
            flags.append("--overwrite")  # Whatever lies in an unfinished measurement's folder is from this same job.
        return [self.command, *flags]
