"""Prompts and answers to token ids, and generated ids back to values."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np

from mi_fast.models.ofa.tokens.boxes import BinGrid
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS, UNK, Vocabulary
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Box, Size, check_inside
from mi_fast.schema.templates import OPTIONS, Template
from mi_fast.schema.values import ImageCodes, Part, Value

MAX_TEXT_TOKENS = 1024  # The length of OFA's position tables.
_NEVER_CUT = ("definition",)  # A Natural Instructions task's definition is its instruction.
# No token is longer than 256 characters, so text past these bounds could never fit, and is not tokenized.
_FIELD_CHARS = 256 * MAX_TEXT_TOKENS
_FAR_TOO_MANY_CHARS = 2 * _FIELD_CHARS
_FAR_TOO_MANY_TOKENS = 16 * MAX_TEXT_TOKENS
_SHORT_CHARS = 64  # The ids of text up to this length are remembered.
_REMEMBERED_TEXTS = 1 << 15
_MAX_TOKENS_PER_CHAR = 4  # A character has at most four bytes, and a token holds at least one.

Pieces = list[Part | None]  # None ends a run of text, so that BPE merges nothing across it.


def _with_bars_apart(text: str) -> Pieces:
    """Makes each | a token of its own, so that an option cannot spell the separator of options."""
    first, *others = text.split("|")
    pieces: Pieces = [first]
    for other in others:
        pieces += [None, "|", None, other]
    return pieces


def _option_pieces(options: Sequence[Value]) -> Pieces:
    pieces: Pieces = ["[Options]: "]
    for index, option in enumerate(options):
        if index:
            pieces.append("||||")
        for part in option.parts:
            if isinstance(part, str) and "|" in part:
                pieces += _with_bars_apart(part)
            else:
                pieces.append(part)
    return pieces


def prompt_pieces(template: Template, fields: Mapping[str, Value], options: Sequence[Value]) -> Pieces:
    pieces: Pieces = [template.texts[0]]
    for slot, text in zip(template.slots, template.texts[1:]):
        pieces += _option_pieces(options) if slot == OPTIONS else fields[slot].parts
        pieces.append(text)
    return pieces


def text_runs(pieces: Iterable[Part | None], *, doubles_leading_space: bool = False) -> list[Part]:
    """Joins neighbouring text, which starts with a space. A box or image takes the place of the space before it."""
    pieces = list(pieces)
    if not pieces:
        return []
    first = next((piece for piece in pieces if piece != ""), None)
    has_space = isinstance(first, str) and first.startswith(" ")
    runs: list[Part] = []
    texts = [] if has_space and not doubles_leading_space else [" "]  # Those of the run that is being collected.
    for piece in pieces:
        if isinstance(piece, str):
            texts.append(piece)
            continue
        text = "".join(texts)
        texts = []
        if piece is None:
            runs.append(text)
        else:
            runs += [text.removesuffix(" "), piece]
    runs.append("".join(texts))
    return [run for run in runs if run]


def _cuttable_texts(template: Template, fields: Mapping[str, Value]) -> dict[str, str]:
    """The text fields of a prompt that may lose their end."""
    texts = {}
    for name in template.slots:
        if name not in fields or name in _NEVER_CUT or fields[name].kind != "text":
            continue
        text = fields[name].parts[0]
        if isinstance(text, str):
            texts[name] = text[:_FIELD_CHARS]
    return texts


def _as_value(parts: list[Part]) -> Value:
    """Decoded parts, without the space that `text_runs` puts first."""
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return Value("text", ("".join(texts).removeprefix(" "),))
    if not texts:
        return Value("box" if len(parts) == 1 else "boxes", tuple(parts))
    first, *others = parts
    if isinstance(first, str):
        first = first.removeprefix(" ")
    return Value("parts", (first, *others))


class Codec:
    """`image_codes` gives the VQ-GAN codes of a file. `cuts` counts the prompts and targets that were shortened."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        grid: BinGrid,
        image_codes: Callable[[str], np.ndarray] | None = None,
        max_prompt_tokens: int = MAX_TEXT_TOKENS,
        *,
        doubles_leading_space: bool = False,
    ) -> None:
        self.vocabulary = vocabulary
        self.grid = grid
        self.image_codes = image_codes
        self.max_prompt_tokens = max_prompt_tokens
        self.doubles_leading_space = doubles_leading_space
        self.cuts: Counter[str] = Counter()
        self._encode_short = lru_cache(_REMEMBERED_TEXTS)(
            vocabulary.encode
        )  # Answers and options recur from row to row.

    def prompt_runs(self, template: Template, fields: Mapping[str, Value], options: Sequence[Value]) -> list[Part]:
        return text_runs(prompt_pieces(template, fields, options), doubles_leading_space=self.doubles_leading_space)

    def _encode(self, runs: Sequence[Part], size: Size) -> list[int]:
        boxes = [run for run in runs if isinstance(run, Box)]
        for box in boxes:
            check_inside(box, size)
        box_bins = iter(self.grid.bin(boxes, size) if boxes else ())
        ids: list[int] = []
        for run in runs:
            if len(ids) > _FAR_TOO_MANY_TOKENS:
                break
            if isinstance(run, str):
                encode = self._encode_short if len(run) <= _SHORT_CHARS else self.vocabulary.encode
                ids += encode(run[:_FAR_TOO_MANY_CHARS])
            elif isinstance(run, Box):
                ids += (self.vocabulary.first_bin + index for index in next(box_bins))
            else:
                ids += self._code_ids(run)
        return ids

    def _code_ids(self, image: ImageCodes) -> list[int]:
        if self.image_codes is None:
            raise UserError('{"image": ...} needs a VQ-GAN: give vqgan=PATH in training, or --vqgan')
        return self.vocabulary.code_ids(self.image_codes(image.path))

    def prompt(
        self, template: Template, fields: Mapping[str, Value], options: Sequence[Value], size: Size
    ) -> list[int]:
        """A prompt that is too long loses the end of its longest text fields."""
        limit = self.max_prompt_tokens
        texts = _cuttable_texts(template, fields)
        was_cut = False
        while True:
            shown = dict(fields)
            for name, text in texts.items():
                shown[name] = Value("text", (text,))
            ids = [BOS, *self._encode(self.prompt_runs(template, shown, options), size), EOS]
            if len(ids) <= limit:
                self.cuts["prompts"] += was_cut
                return ids
            if not any(texts.values()):
                raise UserError(
                    f"the instruction, options and boxes alone are too long: a prompt holds {limit:,} tokens; "
                    "options can be ranked without being shown, by leaving <OPTION> out of the instruction"
                )
            texts = self._shortened(texts, template, excess=len(ids) - limit)
            was_cut = True

    def _shortened(self, texts: dict[str, str], template: Template, excess: int) -> dict[str, str]:
        """Cuts to the greatest common length that removes `excess` tokens, so short fields stay whole."""
        starts = {name: self.vocabulary.token_starts(" " + text) if text else [] for name, text in texts.items()}
        # A field that fills two slots counts twice.
        lengths = [len(starts[slot]) for slot in template.slots if slot in starts]
        kept = min(max(lengths) - 1, self.max_prompt_tokens)
        while kept and sum(max(length - kept, 0) for length in lengths) < excess:
            kept -= 1

        shortened = dict(texts)
        for name, text in texts.items():
            if len(starts[name]) > kept:
                end = starts[name][kept] - 1  # The starts count the leading space.
                shortened[name] = text[: max(end, 0)]
        return shortened

    def answer(self, value: Value, size: Size) -> list[int]:
        parts = [part for part in value.parts if part != ""]  # An empty answer is </s> alone, with no leading space.
        # Decoding takes one space away, so an indented answer needs one more to come back whole.
        is_indented = bool(parts) and isinstance(parts[0], str) and parts[0].startswith("  ")
        runs = text_runs(parts, doubles_leading_space=self.doubles_leading_space or is_indented)
        return [*self._encode(runs, size), EOS]

    def option(self, value: Value, size: Size) -> list[int]:
        ids = self.answer(value, size)
        if len(ids) > MAX_TEXT_TOKENS and value.kind != "image":
            raise UserError(f"an option is longer than the limit of {MAX_TEXT_TOKENS:,} tokens")
        return ids

    def check_option(self, value: Value, size: Size) -> None:
        """Raises what `option` would, without tokenizing a text that is too short to fail."""
        if value.kind != "text" or len(value.text) * _MAX_TOKENS_PER_CHAR >= MAX_TEXT_TOKENS:
            self.option(value, size)

    def target(self, value: Value, size: Size) -> list[int]:
        """A target that is too long loses its end, `</s>` too: the model must not learn to stop there."""
        ids = self.answer(value, size)
        if len(ids) <= MAX_TEXT_TOKENS or value.kind == "image":
            return ids
        self.cuts["targets"] += 1
        return ids[:MAX_TEXT_TOKENS]

    def decode(self, ids: Sequence[int], size: Size | None) -> Value:
        """Bins become boxes in fours. Other bins, and all of them without a picture, stay visible as `<bin_N>`."""
        vocabulary = self.vocabulary
        without_specials = [token for token in ids if token > UNK]
        parts: list[Part] = []
        for kind, group in groupby(without_specials, vocabulary.kind_of):
            run = list(group)
            if kind == "text":
                parts.append(vocabulary.decode(run))
            elif kind == "code":
                parts += [f" <code_{code}>" for code in vocabulary.codes_of(run)]
            else:
                parts += self._decode_bins(run, size)
        return _as_value(parts)

    def spelt(self, ids: Sequence[int]) -> str:
        """Every token as it is, `<s>`, bins and codes too."""
        vocabulary = self.vocabulary
        texts = []
        for kind, group in groupby(ids, vocabulary.kind_of):
            if kind == "text":
                texts.append(vocabulary.decode(list(group)))
            else:
                first = vocabulary.first_bin if kind == "bin" else vocabulary.first_code
                texts += [f"<{kind}_{token - first}>" for token in group]
        return "".join(texts)

    def _decode_bins(self, ids: Sequence[int], size: Size | None) -> list[Part]:
        bins = [token - self.vocabulary.first_bin for token in ids]
        boxes = []
        if size and self.grid.covers_picture:
            in_whole_boxes = len(bins) - len(bins) % 4
            boxes = self.grid.unbin(bins[:in_whole_boxes], size)
            bins = bins[in_whole_boxes:]
        return [*boxes, *(f" <bin_{index}>" for index in bins)]
