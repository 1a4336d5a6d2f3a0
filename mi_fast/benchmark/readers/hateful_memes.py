"""Hateful Memes, used only for the text that is printed on each picture."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import read_jsonl
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry


class _Meme(Struct):
    id: int | str
    img: str
    text: str


@source("Hateful Memes", "hateful_memes/test_unseen.jsonl")
def texts(raw: RawFolder, path: Path) -> Iterator[Entry[str]]:
    for _, meme in read_jsonl(path, _Meme):
        yield Entry(str(meme.id), raw.photo(f"hateful_memes/{meme.img}"), meme.text)
