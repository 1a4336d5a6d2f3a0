"""How a task's function is registered, with the sources that it reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.sources import Source
from mi_fast.schema.rows import Record

T = TypeVar("T")

Derive = Callable[[Draw[T]], Record]


@dataclass(frozen=True)
class Derivation:
    """How one task's records are made from entries. See `task`."""

    sources: tuple[Source[Any], ...]
    rows_in: Callable[[Any], int]
    derive: Derive[Any]


DERIVATIONS: dict[str, Derivation] = {}


def _one_row(data: object) -> int:
    return 1


def task(name: str, *sources: Source[T], rows_in: Callable[[T], int] = _one_row) -> Callable[[Derive[T]], Derive[T]]:
    """Registers the function that gives a record's slot fields, options and target, or raises Dropped.

    `rows_in(data)` is the number of candidate rows in an entry. The function is called only for those that are drawn.
    """

    def register(derive: Derive[T]) -> Derive[T]:
        DERIVATIONS[name] = Derivation(sources=sources, rows_in=rows_in, derive=derive)
        return derive

    return register
