"""Groups the faults that differ only in their line and their values, so that each is said once."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_MAX_LINES_NAMED = 8
_PLACE = re.compile(r"(?P<file>.*?):(?P<line>\d+): (?P<cause>.*)", re.DOTALL)
_PARTICULARS = re.compile(
    r"""
      image\ .*?(?=:\ )          # A picture's path.
    | (?<!\w)'[^']*(?:'|$)       # Quoted values, which may have been cut short.
    | "[^"]*(?:"|$)
    | \[.*\] | \{.*\}            # Lists and objects.
    | ;\ did\ you\ mean.*
    | \d[\d,.]*
    """,
    re.VERBOSE,
)


@dataclass
class _Group:
    first: str
    count: int = 1
    further_lines: list[str] = field(default_factory=list)

    def summary(self) -> str:
        if self.count == 1:
            return self.first
        where = ""
        if self.further_lines:
            where = ", at " + ", ".join(self.further_lines)
            if self.count - 1 > len(self.further_lines):
                where += ", ..."
        return f"{self.first} (and {self.count - 1:,} more like it{where})"


class Repeats:
    """Takes messages of the form `file:line: cause`. Each file has its own groups."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group] = {}
        self.total = 0

    def add(self, message: str) -> bool:
        """Whether this is the first of its kind."""
        self.total += 1
        placed = _PLACE.fullmatch(message)
        file = placed["file"] if placed else ""
        kind = _PARTICULARS.sub("", placed["cause"]) if placed else message
        key = file, kind
        group = self._groups.get(key)
        if group is None:
            self._groups[key] = _Group(message)
            return True
        group.count += 1
        if placed and len(group.further_lines) < _MAX_LINES_NAMED:
            group.further_lines.append(placed["line"])
        return False

    def summaries(self) -> Iterator[str]:
        """The first message of each kind, with the count and the lines of the others."""
        return (group.summary() for group in self._groups.values())
