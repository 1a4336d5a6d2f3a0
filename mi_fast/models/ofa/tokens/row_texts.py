"""The text of rows, to train a BPE on."""

from mi_fast.models.ofa.tokens.codec import prompt_pieces, text_runs
from mi_fast.schema.rows import Row

_MAX_RUN_CHARS = 4096


def row_texts(row: Row, number: int) -> list[str]:
    """The text of the row's target and of one of its prompts. `number` picks the prompt, so that all take turns."""
    template = row.templates[number % len(row.templates)]
    runs = text_runs(prompt_pieces(template, row.fields, row.options))
    if row.target:
        runs += text_runs(row.target.parts)
    return [run[:_MAX_RUN_CHARS] for run in runs if isinstance(run, str)]
