"""The kinds of answer that a row can ask for."""

from typing import Literal, get_args

Output = Literal["text", "box", "boxes", "image"]
OUTPUTS: tuple[Output, ...] = get_args(Output)
BOX_OUTPUTS: tuple[Output, ...] = ("box", "boxes")
