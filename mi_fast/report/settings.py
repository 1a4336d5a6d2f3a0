"""The table of the settings in which runs differ."""

from collections.abc import Sequence

from mi_fast.report.results import Comparison, Result
from mi_fast.report.tables import Cell, Column, Table, make_table

_ALWAYS_SHOWN_SETTINGS = ("model", "batch_size", "lr", "precision")


def _shown_settings(runs: Sequence[Result], *, in_study: bool) -> list[str]:
    hidden = {"output"}
    if in_study:
        hidden |= {"model", "tokenizer"}  # These are paths that the study made up.
    shown = []
    for key in dict.fromkeys(key for run in runs for key in run.settings):
        values = {repr(run.settings.get(key)) for run in runs}
        if key not in hidden and (key in _ALWAYS_SHOWN_SETTINGS or len(values) > 1):
            shown.append(key)
    return shown


def _setting_cell(value: object) -> Cell:
    if value in (None, [], {}):
        return None
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value)


def run_settings(comparison: Comparison) -> Table | None:
    runs = {
        contender.label: contender.results[0] for contender in comparison.contenders if contender.results[0].metrics
    }
    keys = _shown_settings(list(runs.values()), in_study=comparison.study is not None)
    rows = []
    for label, run in runs.items():
        steps_done = run.metrics[-1]["step"]
        cells = [_setting_cell(run.settings.get(key)) for key in keys]
        rows.append([label, f"{steps_done:,}", *cells])
    return make_table(
        name="settings",
        title="Settings",
        note="The main keys, and all in which these runs differ.",
        columns=[Column("Run"), Column("steps done"), *map(Column, keys)],
        rows=rows,
    )
