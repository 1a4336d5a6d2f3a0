"""From the encoder's output to a batch's answers. That one output serves the search and the ranking."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from mi_fast.data.sampling import mix
from mi_fast.models.answerer import Answer
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.decoding.batches import GraphOf, Question
from mi_fast.models.ofa.decoding.constraints import (
    TOKENS_PER_BOX,
    BoxGrammar,
    CodeGrid,
    Constraint,
    FreeText,
    OptionTrie,
)
from mi_fast.models.ofa.decoding.search import Hypothesis, search
from mi_fast.models.ofa.decoding.top_options import top_options
from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.decoding.tries import Tries
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.models.ofa.tokens.codes import ImageCoder
from mi_fast.schema.values import Value


@dataclass(frozen=True)
class DecodedAnswer(Answer):
    hypothesis: Hypothesis | None = None  # The tokens that were generated, for comparisons with other implementations.


def _walks_trie(question: Question, decoding: Decoding) -> bool:
    return decoding.decode == "constrained" and bool(question.request.row.options)


def _seed(question: Question, seed: int) -> int:
    """From the row's content, so that its place in the file does not matter."""
    row = question.request.row
    name = row.image.name.rpartition("/")[2] if row.image else ""
    content = repr((row.id, name, question.prompt))
    return mix(seed, zlib.crc32(content.encode()))


@dataclass
class BatchDecoder:
    tree: TreeDecoder
    codec: Codec
    coder: ImageCoder | None
    device: torch.device
    graph_of: GraphOf

    def answers(self, questions: Sequence[Question], memory: Memory, decoding: Decoding) -> list[DecodedAnswer]:
        generated = self._generate(questions, memory, decoding)
        ranked = self._rank(questions, memory)
        answers = []
        for index, question in enumerate(questions):
            if index in generated:
                answers.append(self._generated_answer(question, generated[index], ranked.get(index), decoding))
            else:
                answers.append(DecodedAnswer(option_logprobs=ranked.get(index)))
        return answers

    def _rank(self, questions: Sequence[Question], memory: Memory) -> dict[int, np.ndarray]:
        """By the index of each question that asks for it."""
        groups = defaultdict(list)  # Image codes have positions of their own, so they go apart from text.
        for index, question in enumerate(questions):
            if question.request.rank:
                codes = question.request.row.output == "image"
                groups[codes].append(index)

        ranked: dict[int, np.ndarray] = {}
        for codes, chosen in groups.items():
            options = [questions[index].options for index in chosen]
            tops = [questions[index].request.top for index in chosen]
            logprobs = top_options(self.tree, memory.select(chosen), options, tops, codes=codes)
            ranked.update(zip(chosen, logprobs))
        return ranked

    def _generate(self, questions: Sequence[Question], memory: Memory, decoding: Decoding) -> dict[int, Hypothesis]:
        """By the index of each question that asks for it."""
        groups = defaultdict(list)  # One search has one kind of constraint.
        for index, question in enumerate(questions):
            if question.request.generate:
                output = question.request.row.output or "text"
                groups[output, _walks_trie(question, decoding)].append(index)

        generated: dict[int, Hypothesis] = {}
        for (output, walks_trie), chosen in groups.items():
            group = [questions[index] for index in chosen]
            hypotheses = search(
                self.tree,
                memory.select(chosen),
                self._constraint(output, walks_trie, group, decoding),
                decoding,
                seeds=[_seed(question, decoding.seed) for question in group] if decoding.sample else [],
                graphed_step=self.graph_of(self.tree.step, len(chosen)),
            )
            generated.update(zip(chosen, hypotheses))
        return generated

    def _constraint(self, output: str, walks_trie: bool, questions: list[Question], decoding: Decoding) -> Constraint:
        vocabulary = self.codec.vocabulary
        limits = [question.request.max_tokens for question in questions]
        if walks_trie:
            tries = Tries.build([question.options.tokens for question in questions], self.device)
            return OptionTrie(tries, decoding.renormalise, codes=output == "image")
        if output == "image":
            return CodeGrid(len(questions), self.tree.model.code_grid**2, vocabulary, self.device)
        if output == "text":
            return FreeText(limits, decoding.min_tokens, decoding.no_repeat_ngram, self.device)
        is_list = output == "boxes"
        most_boxes = [max(limit // TOKENS_PER_BOX, 1) if is_list else 1 for limit in limits]
        return BoxGrammar(
            most_boxes,
            may_be_empty=is_list,
            vocabulary=vocabulary,
            last_bin=self.codec.grid.last_bin,
            device=self.device,
        )

    def _generated_answer(
        self, question: Question, hypothesis: Hypothesis, option_logprobs: np.ndarray | None, decoding: Decoding
    ) -> DecodedAnswer:
        row = question.request.row
        value = None
        picture = None
        if _walks_trie(question, decoding):
            value = row.options[question.options.tokens.index(hypothesis.tokens)]
        elif row.output == "image":
            picture = self._picture(hypothesis)
        else:
            value = self._value(question, hypothesis)
        return DecodedAnswer(
            value=value,
            logprob=hypothesis.logprob,
            option_logprobs=option_logprobs,
            picture=picture,
            reached_limit=len(hypothesis.tokens) > question.request.max_tokens,  # `</s>` is among the tokens.
            hypothesis=hypothesis,
        )

    def _value(self, question: Question, hypothesis: Hypothesis) -> Value:
        row = question.request.row
        value = self.codec.decode(hypothesis.tokens, question.size if row.image else None)
        return Value("boxes", tuple(value.boxes)) if row.output == "boxes" else value

    def _picture(self, hypothesis: Hypothesis) -> Image.Image:
        assert self.coder is not None
        codes = self.codec.vocabulary.codes_of(hypothesis.tokens[:-1])
        return self.coder.draw(codes)
