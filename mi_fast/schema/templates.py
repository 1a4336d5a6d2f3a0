"""Instruction templates: text with slots such as `<QUESTION>`. `<<NAME>>` is the literal text `<NAME>`."""

import re
from dataclasses import dataclass
from functools import lru_cache

from mi_fast.runtime.errors import UserError

OPTIONS = "options"
RESERVED_KEYS = frozenset(
    ("task", "id", "image", "instruction", "target", "references", "output", "metric", "box_format", "orientation")
)
_SLOT = re.compile(r"<(?P<literal><[A-Z][A-Z0-9_]*>)>|<(?P<name>[A-Z][A-Z0-9_]*)>")


def _field_of(slot_name: str) -> str:
    key = slot_name.lower()
    if key in RESERVED_KEYS:
        raise UserError(f"<{slot_name}> cannot be a slot: {key!r} is never written into a prompt")
    return OPTIONS if slot_name == "OPTION" else key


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
        texts = []
        slots = []
        pending = []  # The pieces of the text since the last slot.
        position = 0
        for found in _SLOT.finditer(source):
            pending.append(source[position : found.start()])
            position = found.end()
            if found["literal"]:
                pending.append(found["literal"])
            else:
                slots.append(_field_of(found["name"]))
                texts.append("".join(pending))
                pending = []
        texts.append("".join(pending) + source[position:])
        return Template(tuple(texts), tuple(slots))
