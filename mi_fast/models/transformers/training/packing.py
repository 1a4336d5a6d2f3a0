"""Examples to the input of a pass.

Packed, the rows on one photo follow a single copy of its tokens, and such groups lie end to end in a few lines of about
equal length. Each token keeps the position that it has in its own row, and the mask shows it that row alone. So the
loss and the gradient are those of the rows one by one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.models.transformers.training.examples import NO_LABEL, Batch, Example, Layout

Group = list[Example]  # With one head.

_PADDING_GROUP = -1
_NO_TOKEN = -1


def grouped(examples: Iterable[Example]) -> list[Group]:
    """A row without a head is a group of its own."""
    groups: dict[object, Group] = defaultdict(list)
    for number, example in enumerate(examples):
        groups[example.photo.key if example.photo and example.head else number].append(example)
    return list(groups.values())


def packed_length(group: Group) -> int:
    head = group[0].head
    return head + sum(len(example.ids) - head for example in group)


def _token_labels(example: Example) -> Tensor:
    return F.pad(example.labels, (len(example.ids) - len(example.labels), 0), value=NO_LABEL)


def single(example: Example, *, takes_features: bool) -> Batch:
    """The plain way, which suits every model."""
    photo = example.photo
    inputs = {name: values[None] for name, values in {"input_ids": example.ids, **example.marks}.items()}
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    if photo and takes_features:
        inputs |= without_pixels(photo.inputs)
    elif photo:
        inputs |= photo.inputs
    return Batch(
        inputs=inputs,
        photos=(photo,) if photo and takes_features else (),
        predicts=_token_labels(example)[None] != NO_LABEL,
        labels=example.labels,
    )


def without_pixels(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Only the vision tower reads those. Sizes and grids stay, since positions are worked out from them."""
    return {name: value for name, value in inputs.items() if not name.startswith("pixel_")}


def _dealt(groups: Sequence[Group], count: int) -> list[list[Group]]:
    """Into that many lines: the longest group first, each to the shortest line."""
    lines: list[list[Group]] = [[] for _ in range(count)]
    lengths = [0] * count
    for group in sorted(groups, key=packed_length, reverse=True):
        shortest = lengths.index(min(lengths))
        lines[shortest].append(group)
        lengths[shortest] += packed_length(group)
    return lines


def _stacked(lines: Sequence[Tensor], padding: int) -> Tensor:
    """[..., lines, tokens] from lines of [..., tokens]."""
    longest = max(line.shape[-1] for line in lines)
    return torch.stack([F.pad(line, (0, longest - line.shape[-1]), value=padding) for line in lines], dim=-2)


@dataclass(frozen=True)
class Packer:
    positions: Callable[[Example], Tensor]  # [tokens], or [axes, tokens].
    padding_token: int
    width: int  # Of the language model.
    two_way_token: int = _NO_TOKEN  # In some models, a picture's tokens all see each other.

    def _cost(self, lines: Sequence[Sequence[Group]]) -> float:
        """Few lines need little padding, but attention grows with the square of their length."""
        length = max(sum(map(packed_length, line)) for line in lines)
        attention_over_products = length / (2 * self.width)
        return len(lines) * length * (1 + attention_over_products)

    def __call__(self, groups: Sequence[Group]) -> Batch:
        choices = (_dealt(groups, count) for count in range(1, len(groups) + 1))
        return self.laid_out(min(choices, key=self._cost))

    def laid_out(self, lines: Sequence[Sequence[Group]]) -> Batch:
        def of_all(of_example: Callable[[Example], Tensor], padding: int = 0) -> Tensor:
            return _stacked([_line(line, of_example) for line in lines], padding)

        ids = of_all(lambda example: example.ids, self.padding_token)
        labels = of_all(_token_labels, NO_LABEL)
        predicts = labels != NO_LABEL
        layout = Layout(
            group=_stacked([_group_numbers(line) for line in lines], _PADDING_GROUP),
            row=_stacked([_row_numbers(line) for line in lines], padding=0),
            is_two_way=ids == self.two_way_token,
        )
        photos = [group[0].photo for line in lines for group in line]
        return Batch(
            inputs={"input_ids": ids, "position_ids": of_all(self.positions)},
            photos=tuple(photo for photo in photos if photo),
            predicts=predicts,
            labels=labels[predicts],
            layout=layout,
        )


def _line(line: Sequence[Group], of_example: Callable[[Example], Tensor]) -> Tensor:
    pieces = []
    for first, *others in line:
        pieces.append(of_example(first))
        pieces += [of_example(example)[..., first.head :] for example in others]
    return torch.cat(pieces, dim=-1)


def _group_numbers(line: Sequence[Group]) -> Tensor:
    return torch.repeat_interleave(torch.tensor([packed_length(group) for group in line]))


def _row_numbers(line: Sequence[Group]) -> Tensor:
    numbers = []
    for group in line:
        head = group[0].head
        lengths = [head, *(len(example.ids) - head for example in group)]
        numbers.append(torch.repeat_interleave(torch.tensor(lengths)))
    return torch.cat(numbers)


def attention_mask(layout: Layout) -> Tensor:
    """bool [lines, 1, queries, keys]. Padding sees padding, since a query that sees nothing gives NaN."""
    group, row, is_two_way = layout
    order = torch.arange(group.shape[1], device=group.device)
    is_in_view = (order[:, None] >= order) | (is_two_way[:, :, None] & is_two_way[:, None])
    is_same_group = group[:, :, None] == group[:, None]
    is_own_or_head = (row[:, :, None] == row[:, None]) | (row[:, None] == 0)
    return (is_in_view & is_same_group & is_own_or_head)[:, None]
