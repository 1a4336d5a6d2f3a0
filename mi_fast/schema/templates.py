"""Instruction templates: text with slots such as `<QUESTION>`. `<<NAME>>` is the literal text `<NAME>`."""

import re
from dataclasses import dataclass
from functools import lru_cache

from mi_fast.runtime.errors import UserError

OPTIONS = "options"
RESERVED_KEYS = frozenset(
    ("task", "id", "image", "instruction", "target", "references", "output", "metric", "box_format", "orientation")
)
_SLOT = re.compile(r"<(<[A-Z][A-Z0-9_]*>)>|<([A-Z][A-Z0-9_]*)>")


@dataclass(frozen=True, slots=True)
class Template:
    """`texts` surround `slots`, so there is one more of them. A slot is the name of the row's field that fills it."""

    texts: tuple[str, ...]
    slots: tuple[str, ...]

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(source: str) -> "Template":
        if not source.strip():
            raise UserError("an instruction is empty")
        pieces = _SLOT.split(source)
        texts, slots = [[pieces[0]]], []
        for escaped, name, following in zip(pieces[1::3], pieces[2::3], pieces[3::3]):
            if escaped:
                texts[-1] += escaped, following
                continue
            if name.lower() in RESERVED_KEYS:
                raise UserError(f"<{name}> cannot be a slot: {name.lower()!r} is never written into a prompt")
            slots.append(OPTIONS if name == "OPTION" else name.lower())
            texts.append([following])
        return Template(tuple(map("".join, texts)), tuple(slots))
