"""What an import has left out or changed, so that it does neither without a word."""

from collections import Counter
from collections.abc import Iterator

from mi_fast.runtime.errors import counted


class Notes:
    def __init__(self) -> None:
        self._sentences: list[str] = []
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._examples: dict[tuple[str, str, str], str] = {}

    def say(self, sentence: str) -> None:
        self._sentences.append(sentence)

    def count(self, verb: str, noun: str, remark: str, example: object) -> None:
        """Each kind is said once, as in "Left out 3 pictures with no label, such as a.jpg"."""
        self._counts[verb, noun, remark] += 1
        self._examples.setdefault((verb, noun, remark), str(example))

    def left_out(self, noun: str, remark: str, example: object) -> None:
        self.count("Left out", noun, remark, example)

    def __iter__(self) -> Iterator[str]:
        for (verb, noun, remark), count in self._counts.items():
            yield f"{verb} {counted(count, noun)} {remark}, such as {self._examples[verb, noun, remark]}"
        yield from self._sentences
