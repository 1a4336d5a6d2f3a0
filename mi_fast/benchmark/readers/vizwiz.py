"""VizWiz image quality: votes on each photo's flaws."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.parsing import look_up, read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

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


class _Image(Struct):
    image: str
    flaws: dict[str, int]


@source("VizWiz", "vizwiz_image_quality/{0}.json", parts=("train", "val"), official_test="val")
def votes(raw: RawFolder, path: Path) -> Iterator[Entry[dict[str, int]]]:
    folder = f"vizwiz_image_quality/{path.stem}"
    for judged in read_document(path, list[_Image], raw.dirty):
        with raw.dirty.skipping():
            votes_by_flaw = {
                look_up(FLAWS, code, what="flaw", place=path): count for code, count in judged.flaws.items()
            }
            yield Entry(Path(judged.image).stem, raw.photo(f"{folder}/{judged.image}"), votes_by_flaw)
