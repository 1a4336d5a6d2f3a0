"""Finds the answer in a chat model's text.

An answer that is an option, or is a right answer to the letter, stays as it is. A <think> block is dropped. Then:

With options, the answer is the option that the text announces ("The answer is cat"), else the one with which it opens
a sentence ("Cat. It has whiskers"), else the only one that it names. There is none if the text negates that option, or
offers another as well: in the same way, in the same sentence, or in a later sentence of doubt ("It could be a dog").
A recital ("The options are ...") offers nothing.

Without options, the answer follows the last "Answer:" or "the answer is", else starts the text. It has as many
sentences as the longest right answer. If that is yes or no, "Yes, it is" is yes, and a hedge is no answer.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile

from mi_fast.evaluation.answer_rule.mentions import Mention, find_mentions
from mi_fast.evaluation.answer_rule.vocabulary import COURTESIES
from mi_fast.evaluation.answer_rule.words import sentence_ends, sentences
from mi_fast.metrics.accuracy import meant_options
from mi_fast.metrics.text import normalised
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.values import Value

NO_ANSWER = Value("text", ("",))  # For a hedge, whose words would otherwise earn some ROUGE-L whatever is right.

_YES_AND_NO = (Value("text", ("yes",)), Value("text", ("no",)))
_ANNOUNCEMENT = re.compile(r"\banswer(?:\*{0,2}:|\s{1,4}is\b:?)\*{0,2}|<answer>", re.IGNORECASE)


def _without_thoughts(text: str) -> str:
    _, _, conclusion = text.rpartition("</think>")
    before_unfinished, _, _ = conclusion.partition("<think>")
    return before_unfinished.strip()


def _from_announcement_on(mentions: list[Mention]) -> list[Mention]:
    """What comes before an announced answer is reasoning, unless it is an answer with which the text opened."""
    for position, mention in enumerate(mentions):
        if mention.is_announced and mention.is_asserted:
            reasoning = mentions[:position]
            opening = [earlier for earlier in reasoning if earlier.sentence == 0]
            is_opening_answer = len(opening) == 1 and opening[0].is_alone
            return (opening if is_opening_answer else []) + mentions[position:]
    return mentions


def _chosen(mentions: list[Mention]) -> int | None:
    """The position of the one option that the text commits to."""
    mentions = _from_announcement_on([mention for mention in mentions if not mention.is_recited])
    asserted = [mention for mention in mentions if mention.is_asserted]
    stated = [mention for mention in asserted if mention.is_announced or mention.is_alone]
    if not asserted:
        return None
    answer = (stated or asserted)[0]
    stating_sentences = {mention.sentence for mention in stated}

    def is_rival(other: Mention) -> bool:
        if not stated or other.sentence in stating_sentences:
            return True
        return other.is_in_doubt and other.sentence > answer.sentence

    for mention in mentions:
        if mention.option != answer.option and not mention.is_denied and is_rival(mention):
            return None
        if mention.option == answer.option and mention.is_denied and mention.sentence >= answer.sentence:
            return None
    return None if answer.is_alternative else answer.option


def _option_of(mentions: list[Mention], options: tuple[Value, ...]) -> Value:
    position = _chosen(mentions)
    return NO_ANSWER if position is None else options[position]


def _one_region(written: Value, options: tuple[Value, ...]) -> Value:
    meant = {option for box in written.boxes for option in meant_options(Value("box", (box,)), options)}
    return NO_ANSWER if len(meant) > 1 else written


def _is_preamble(sentence: str) -> bool:
    return normalised(sentence) in COURTESIES or sentence.rstrip("*").endswith(":")


def _open_answer(text: str, references: Sequence[Value]) -> Value:
    *_, announced = _ANNOUNCEMENT.split(text.partition("</answer>")[0])
    own_sentences = sentences(announced if announced.strip() else text)
    answer = list(dropwhile(_is_preamble, own_sentences)) or own_sentences
    longest = max(len(sentence_ends(right.text)) for right in references)
    return Value("text", (" ".join(answer[: max(longest, 1)]),))


def find_answer(written: Value, references: Sequence[Value], options: tuple[Value, ...]) -> Value:
    """Of the references only the form counts: their number of sentences, and whether they are yes or no."""
    if options and all(option.kind == "box" for option in options):
        return _one_region(written, options)
    if written.kind not in ("text", "parts") or written in references or meant_options(written, options):
        return written

    text = _without_thoughts(written.text)
    if options:
        mentions = find_mentions(text, options)
        return _option_of(mentions, options) if mentions else Value("text", (text,))
    if any(right.kind in BOX_OUTPUTS for right in references):
        return written  # Boxes have been read already, and to find nothing here would pass for "no object".
    if all(normalised(right.text) in ("yes", "no") for right in references):
        mentions = find_mentions(text, _YES_AND_NO)
        if len(mentions) > 1 or any(mention.is_alone or mention.is_announced for mention in mentions):
            return _option_of(mentions, _YES_AND_NO)
    return _open_answer(text, references)
