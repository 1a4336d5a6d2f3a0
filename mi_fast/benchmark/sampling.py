"""Uniform samples whose cost depends on their own size, and not on the size of the dataset."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from random import Random
from typing import TypeVar

from mi_fast.benchmark.results import TaskResult
from mi_fast.schema.rows import Dropped

T = TypeVar("T")


def random_order(count: int, rng: Random) -> Iterator[int]:
    """A shuffle of `range(count)` that costs only as much as is taken from it.

    It is the Fisher-Yates shuffle of a list that is never built: place i holds i, unless `moved` says otherwise.
    """
    moved: dict[int, int] = {}
    for last in reversed(range(count)):
        chosen = int(rng.random() * (last + 1))
        yield moved.get(chosen, chosen)
        moved[chosen] = moved.get(last, last)


def sample(make: Callable[[int], T], *, count: int, cap: int | None, rng: Random, result: TaskResult) -> Iterator[T]:
    """A uniform sample of up to `cap` of the candidates in `range(count)` that `make` does not drop.

    Drops are counted in `result`.
    """
    if cap is None or cap >= count:
        yield from _make_each(make, range(count), result)
        return
    order = random_order(count, rng)
    still_wanted = cap
    # Each round makes up for the drops of the one before. Sorting keeps the candidates of one photo together.
    while candidates := sorted(islice(order, still_wanted)):
        for made in _make_each(make, candidates, result):
            still_wanted -= 1
            yield made


def _make_each(make: Callable[[int], T], candidates: Iterable[int], result: TaskResult) -> Iterator[T]:
    for candidate in candidates:
        try:
            yield make(candidate)
        except Dropped as reason:
            result.drop(str(reason))
