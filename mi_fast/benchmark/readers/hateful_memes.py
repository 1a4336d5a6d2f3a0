"""Hateful Memes, used only for the text that is printed on each picture."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.parsing import read_jsonl
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source


class _Meme(Struct):
    id: int | str
    img: str
    text: str


@source("Hateful Memes", "hateful_memes/test_unseen.jsonl")
def texts(raw: RawFolder, path: Path) -> Iterator[Entry[str]]:
    for _, meme in read_jsonl(path, _Meme, raw.dirty):
        photo = raw.photo(f"hateful_memes/{meme.img}")
        yield Entry(id=str(meme.id), photo=photo, data=meme.text)
