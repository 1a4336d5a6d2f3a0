"""How many rows a held-out task should have, so that a part of a test set does not pass for the whole."""

from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import DIRTY_RECORD, MISSING_PHOTO, UNREADABLE_PHOTO, TaskResult

# What this copy of a dataset has lost. Other drops, such as tied votes, befall every copy alike.
_LOSSES = (MISSING_PHOTO, UNREADABLE_PHOTO, DIRTY_RECORD)
# More drops than this are not the official files' own, whatever their reasons.
_MOST_USUAL_DROPS = 0.01


def rows_of_whole_split(name: str, result: TaskResult) -> int:
    """What the official split gives. Natural Instructions states no sizes, so there it is what the file should give."""
    official_sizes = TASKS[name].official_rows if name in TASKS else ()
    records = result.candidates
    if records not in official_sizes:
        records = max((records, *official_sizes))
    usual_drops = sum(count for reason, count in result.dropped.items() if reason not in _LOSSES)
    return records - min(usual_drops, int(_MOST_USUAL_DROPS * records))
