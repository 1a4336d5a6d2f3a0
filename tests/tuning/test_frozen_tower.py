"""A frozen tower runs as it does in inference, and the trained part stays as the library made it."""

import torch
from transformers import AutoModelForImageTextToText

from mi_fast.models.transformers.answering.layers import ready_frozen_tower
from mi_fast.models.transformers.training.network import language_parts


def test_only_the_tower_is_changed_and_it_still_passes_a_gradient(tiny_model):
    plain, readied = (
        AutoModelForImageTextToText.from_pretrained(tiny_model("llava"), dtype=torch.bfloat16) for _ in range(2)
    )
    trained = language_parts(readied)
    ready_frozen_tower(readied, trained)
    assert not any("forward" in vars(layer) for layer in trained.modules())
    assert readied.get_decoder().config._attn_implementation == "sdpa"

    features = torch.randn(5, plain.config.vision_config.hidden_size).bfloat16().requires_grad_()
    expected, found = (
        torch.autograd.grad(model.model.multi_modal_projector(features).sum(), features) for model in (plain, readied)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
