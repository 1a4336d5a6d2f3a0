"""Finds out whether the shared way gives a model's own results, by running both ways on a few prompts."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import PreTrainedModel

from mi_fast.kernels.faults import cause_of, is_usable
from mi_fast.models.transformers.answering import attention
from mi_fast.models.transformers.answering.plain import PlainWay
from mi_fast.models.transformers.answering.shared import SharedWay
from mi_fast.models.transformers.chat_template import Ids
from mi_fast.models.transformers.features import with_features
from mi_fast.models.transformers.inputs import Frame, Inputs, Prompt
from mi_fast.runtime.devices import is_out_of_memory

_TEXTS = ("What colour is the upper half of this picture?", "What is 12 and 30? Say it in words.")
_ANSWER = "It is red."
_PICTURE_SIZE = (336, 84)  # A narrow picture is cut into the fewest tiles.
_SHAREABLE_LAYERS = frozenset({"full_attention", "sliding_attention"})
# The most that rounding explains, as a share of how far the log-probabilities are spread.
TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.08, "int8": 0.25}


def obstacle(model: PreTrainedModel, inputs: Inputs) -> str | None:
    """What rules sharing out before any trial, since short prompts might not show it."""
    text_config = model.config.get_text_config()
    if model.config.is_encoder_decoder:
        return "its encoder reads the picture together with the text"
    if not inputs.frames_are_exact:
        return "its processor prepares the picture together with the text"
    if others := set(getattr(text_config, "layer_types", None) or ()) - _SHAREABLE_LAYERS:
        return f"it has layers of the kind {', '.join(sorted(others))}"
    if text_config._attn_implementation != attention.NAME:
        return "its attention cannot be replaced"
    return None


def trial_frames(model: PreTrainedModel, inputs: Inputs) -> list[Frame]:
    ramp = Image.linear_gradient("L")
    channels = [ramp, ramp.rotate(90), Image.radial_gradient("L")]
    first = inputs.frame(Image.merge("RGB", channels).resize(_PICTURE_SIZE))
    if model.device.type == "cpu":  # It reads one head at a time, and its vision tower is slow.
        frames = [replace(first, picture=with_features(model, first.picture))]
    else:
        frames = [first, inputs.frame(Image.merge("RGB", channels[::-1]).resize(_PICTURE_SIZE))]
    return frames if inputs.needs_picture else [*frames, inputs.frame(None)]


class _Inexact(Exception):
    """The message says how."""


def _expected(plain: PlainWay, shared: SharedWay, prompt: Prompt, answer: Ids, head_length: int) -> Tensor:
    """The plain way's log-probabilities. Its masks are watched, since rounding could hide what they would show."""

    def watch(
        layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
    ) -> Tensor:
        if mask is not None and mask.dtype == torch.bool and mask.triu(1)[..., head_length:].any():
            raise _Inexact("its tokens look ahead to the text")
        return attention.usual_attention(layer, query, key, value, mask, **options)

    with attention.replacing_attention(shared.layers, watch):
        return plain.logprobs(prompt, answer)


def measure(model: PreTrainedModel, inputs: Inputs, plain: PlainWay, shared: SharedWay) -> float:
    """How far the two ways are apart at most: on the first token of answers, and on later ones in a further pass."""
    frames = trial_frames(model, inputs)
    heads = shared.head_reader.read(frames)
    forest = shared.forest(list(heads.values()))
    answer = inputs.template.answer_ids(_ANSWER)[:-1]
    ends = []
    plain_results = []
    for lane, (frame, head) in enumerate(heads.items()):
        # The second text tries a branch. On one lane, that is enough.
        for text in _TEXTS if lane == 0 else _TEXTS[:1]:
            prompt = inputs.prompt(frame, text)
            ends.append(forest.add(forest.root(lane), prompt.ids[head.length :])[-1])
            plain_results.append(_expected(plain, shared, prompt, answer, head.length))
    first = forest.run(ends)
    later = forest.run([node for end in ends for node in forest.add(end, answer)])
    if any(head.length and head.states.keys() != forest.layers_run for head in heads.values()):
        raise _Inexact("its text reads the picture through layers of its own")
    shared.fit_memory(forest.bytes_per_slot)

    found = torch.cat([first[:, None], later.unflatten(0, (len(ends), -1))], dim=1)
    expected = torch.stack(plain_results)
    return ((found - expected).std(dim=-1) / expected.std(dim=-1)).max().item()


def fault(model: PreTrainedModel, inputs: Inputs, plain: PlainWay, shared: SharedWay, precision: str) -> str | None:
    """Why this model's work cannot be shared. None if it can."""
    if reason := obstacle(model, inputs):
        return reason
    try:
        difference = measure(model, inputs, plain, shared)
    except _Inexact as reason:
        return str(reason)
    except Exception as error:  # An architecture that nobody foresaw can raise anything.
        if is_out_of_memory(error) or not is_usable(model.device):
            raise
        return f"a trial failed with {cause_of(error)}"
    if not difference <= TOLERANCES[precision]:  # NaN fails too.
        return f"in a trial it changed the log-probabilities by {difference:.1%} of their spread"
    return None
