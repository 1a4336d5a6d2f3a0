"""VizWiz image quality: votes on each photo's flaws."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import look_up, read_document
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry

FLAWS = {
    "NON": "no flaws",
    "BLR": "blur",
    "BRT": "too bright",
    "DRK": "too dark",
    "FRM": "bad framing",
    "OBS": "obscured",
    "ROT": "rotation",
    "OTH": "other",
}


class _Entry(Struct):
    image: str
    flaws: dict[str, int]


@source("VizWiz", "vizwiz_image_quality/{0}.json", parts=("train", "val"))
def votes(raw: RawFolder, path: Path) -> Iterator[Entry[dict[str, int]]]:
    for entry in read_document(path, list[_Entry]):
        by_flaw = {look_up(FLAWS, code, "flaw", path): count for code, count in entry.flaws.items()}
        yield Entry(Path(entry.image).stem, raw.photo(f"vizwiz_image_quality/{path.stem}/{entry.image}"), by_flaw)
