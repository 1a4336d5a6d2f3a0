"""How training words one use of a row. Every model family draws alike."""

import random

from mi_fast.data.sampling import mix
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import Template
from mi_fast.schema.values import Value


def drawn_wording(
    row: Row, seed: int, position: int, *, templates_per_task: int | None, shuffle_options: bool
) -> tuple[Template, tuple[Value, ...]]:
    """The template and the order of the options follow from the seed and the position alone."""
    templates = row.templates[:templates_per_task]
    draw = mix(seed, position, 1)
    options = row.options
    if options and shuffle_options:
        options = tuple(random.Random(draw).sample(options, len(options)))
    return templates[draw % len(templates)], options
