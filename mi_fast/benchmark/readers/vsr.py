"""Visual Spatial Reasoning: true and false spatial captions of COCO's photos."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Statement
from mi_fast.benchmark.identity import coco_key
from mi_fast.benchmark.parsing import read_jsonl
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

_FOLDER = "visual_spatial_reasoning/visual-spatial-reasoning/data"


class _Line(Struct):
    image: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\w+$")]
    caption: str
    label: Literal[0, 1]


@source("VSR", f"{_FOLDER}/splits/zeroshot/test.jsonl", shares_photos=True)
def statements(raw: RawFolder, path: Path) -> Iterator[Entry[Statement]]:
    for number, line in read_jsonl(path, _Line, raw.dirty):
        key = coco_key(int(Path(line.image).stem))
        photo = raw.photo(f"{_FOLDER}/trainval2017/{line.image}", key=key)
        label = "yes" if line.label else "no"
        yield Entry(str(number - 1), photo, Statement(line.caption, label))
