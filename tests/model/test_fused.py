"""The whole model on its Triton kernels against its references: the loss and every gradient."""

import pytest
import torch

from mi_fast.kernels import backend
from mi_fast.kernels.gradients import write_gradients
from mi_fast.models.ofa.batches.batch import to_device
from mi_fast.models.ofa.batches.packing import Example, Shape
from mi_fast.models.ofa.network.architecture import Architecture, Settings
from mi_fast.models.ofa.network.layers import Layer
from mi_fast.models.ofa.network.lora import add_adapters
from mi_fast.models.ofa.network.ofa import OFA
from tests.support import make_batch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIZE = Architecture(width=32, heads=2, encoder_layers=2, decoder_layers=2, resnet_blocks=(1, 1, 2), resnet_width=4)
GRID = 2
EXAMPLES = [Example([0, 7, 9, 7, 2], 0, [5, 7, 2]), Example([0, 11, 2], -1, [2]), Example([0, 4, 2], 0, [8, 2])]


def random_model(variant):
    torch.manual_seed(0)
    model = OFA(Settings(SIZE), vocabulary_size=20)
    if variant == "adapters":
        add_adapters(model, rank=2, scale=0.5)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        else:
            tensor.normal_(0 if name.endswith(("bias", "mean")) else 1, 0.1)
    model.resnet.recompute = variant == "recomputed"
    for layer in model.parts(Layer):
        layer.recompute = variant == "recomputed"
    return model.to(DEVICE)


def padded_batch():
    images = torch.randint(256, (1, 16 * GRID, 16 * GRID, 3), dtype=torch.uint8)
    needed = Shape.of(EXAMPLES, len(images), GRID**2)
    shape = needed._replace(samples=4, text=needed.text + 2, tokens=needed.tokens + 3, targets=needed.targets + 2)
    return to_device(make_batch(EXAMPLES, images, GRID, shape), DEVICE)


@pytest.mark.parametrize("variant", ["recomputed", "adapters"])
def test_fused_model_gives_the_reference_gradients(variant, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = random_model(variant)
    batch = padded_batch()
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    with backend.use("reference"):
        expected_loss = model(batch, 0.1)
        expected = torch.autograd.grad(expected_loss, list(trained.values()), materialize_grads=True)

    places = [torch.full_like(parameter, torch.nan) for parameter in trained.values()]
    with backend.use("triton"):
        loss = model(batch, 0.1)
        write_gradients(loss, list(trained.values()), places)

    torch.testing.assert_close(loss, expected_loss)
    for name, place, gradient in zip(trained, places, expected):
        assert (place - gradient).norm() <= 1e-4 * gradient.norm() + 1e-6, name


@torch.no_grad()
def test_a_kept_bias_serves_shorter_prompts_and_another_back_end():
    model = random_model("plain").eval()
    features = torch.randn(1, GRID**2, model.resnet.channels, device=DEVICE)

    def encoded(length):
        batch = make_batch([Example([index % 20 for index in range(length)], 0, [2])], features, GRID)
        return model.encode(features, to_device(batch.prompts, DEVICE)).states

    with backend.use("reference"):
        expected = encoded(5)
        for layer in model.encoder.layers:
            layer.known_biases = {}
        encoded(70)
        torch.testing.assert_close(encoded(5), expected, rtol=1e-4, atol=1e-4)
        with backend.use_for("self_attention", "triton"):
            torch.testing.assert_close(encoded(5), expected, rtol=1e-4, atol=1e-4)
