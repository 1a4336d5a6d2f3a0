"""MEDIC: the type of disaster in each photo."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct

from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.parsing import read_table
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

_Type = Literal["earthquake", "fire", "flood", "hurricane", "landslide", "not_disaster", "other_disaster"]
DISASTERS = {code: code.replace("_", " ") for code in get_args(_Type)}


class _Line(Struct):
    image_path: str
    disaster_types: _Type


@source("MEDIC", "MEDIC/MEDIC_test.tsv")
def disasters(raw: RawFolder, path: Path) -> Iterator[Entry[str]]:
    for position, line in read_table(path, _Line, raw.dirty, delimiter="\t"):
        photo = raw.photo(f"MEDIC/{line.image_path}")
        yield Entry(str(position), photo, DISASTERS[line.disaster_types])
