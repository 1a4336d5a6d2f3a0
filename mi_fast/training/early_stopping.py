"""Ends a run whose validation score no longer improves.

It is decided from the scores in the run's folder, so a resumed run stops at the same step as an unbroken one.
"""

from pathlib import Path

from mi_fast.models.runs import best_of, validations


def is_out_of_patience(run: Path, patience: int | None) -> bool:
    """Whether so many validations in a row have not beaten the best."""
    if patience is None:
        return False
    validated = validations(run)
    best = best_of(validated)
    return best is not None and sum(later.step > best.step for later in validated) >= patience
