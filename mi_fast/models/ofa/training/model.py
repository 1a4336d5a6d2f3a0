"""Sets up OFA's modules for a run."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.pictures import ImageError
from mi_fast.data.training_rows import TrainingRows
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.layouts import from_fairseq
from mi_fast.models.ofa.network.decoder import DecoderInputs
from mi_fast.models.ofa.network.encoder import EncoderLayer
from mi_fast.models.ofa.network.layers import Dropping, FinalNorm, Layer, Positions, Projection
from mi_fast.models.ofa.network.lora import add_adapters
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.models.ofa.network.resnet import ResNet
from mi_fast.models.training_keys import TraineeKeys

_CALIBRATION_PICTURES = 32
_ROWS_SEARCHED_FOR_PICTURES = 256
_PICTURES_PER_NOISE_PICTURE = 8


def make_model(bundle: Bundle, keys: TraineeKeys) -> OFA:
    model = bundle.build()
    if keys.lora_rank:
        _adapt(model, bundle, keys)
    if keys.freeze_resnet:
        model.resnet.requires_grad_(False)
    model.resnet.live_statistics = keys.batchnorm == "live"
    model.resnet.recompute = keys.activation_checkpointing
    for module in model.parts(Dropping):
        module.dropout = keys.dropout
    for layer in model.parts(Layer):
        layer.recompute = keys.activation_checkpointing
    for encoder_layer in model.parts(EncoderLayer):
        for part in encoder_layer.modules():
            if isinstance(part, Projection):
                part.use_fp8 = keys.fp8
    return model.train()


def _adapt(model: OFA, bundle: Bundle, keys: TraineeKeys) -> None:
    """Adds new adapters, or a checkpoint's."""
    torch.manual_seed(keys.seed)
    add_adapters(model, keys.lora_rank, keys.lora_scale)
    if any(".lora_" in name for name in bundle.weights):
        names = [name for name in model.state_dict() if ".lora_" in name]
        model.load_state_dict(from_fairseq(bundle.weights, names, embedding_rows=0), strict=False)


def calibrate(model: OFA, rows: TrainingRows, decoder: PillowDecoder) -> None:
    """New weights get their BatchNorm statistics from the same few pictures on every rank."""
    sample = (rows.dataset[index] for index in rows.sample(_ROWS_SEARCHED_FOR_PICTURES))
    images = list(dict.fromkeys(row.image for row in sample if row.image))
    stride = max(len(images) // _CALIBRATION_PICTURES, 1)
    opened = decoder.open(images[::stride][:_CALIBRATION_PICTURES])
    pixels, _ = decoder.decode([picture for picture in opened if not isinstance(picture, ImageError)])

    # Noise keeps the variances away from 0, however few or plain the pictures are.
    noise_count = max(len(pixels) // _PICTURES_PER_NOISE_PICTURE, 2)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(256, (noise_count, *pixels.shape[1:]), dtype=torch.uint8, generator=generator)
    model.resnet.to(pixels.device).calibrate(torch.cat([pixels, noise.to(pixels.device)]))
    model.resnet.cpu()


def prepare_partitioning(model: OFA, declare: Callable[[nn.Module, Tensor], None]) -> None:
    """Tells ZeRO-3 of each parameter that a module uses without calling the module that owns it."""
    model.absorbed_queries = 0  # Ranks must take the same path, whatever the lengths of their targets.

    # These hand their children's weights straight to fused ops. DeepSpeed's "leaf modules" are not used for that:
    # where no input needs a gradient, as in the ResNet, they reduce the gradients before those exist.
    for module in model.modules():
        if isinstance(module, Layer | ResNet | Positions | DecoderInputs | FinalNorm):
            for child in module.children():
                for parameter in child.parameters():
                    declare(module, parameter)

    if model.variant.entangled_decoder:
        positions = model.decoder.positions
        declare(model, positions.embed_positions.weight)
        declare(model, positions.embed_image_positions.weight)

    # A layer's last bias is added by the layer after it.
    for stack in (model.encoder, model.decoder):
        for module in stack.modules():
            if isinstance(module, Layer):
                declare(stack, module.fc2.bias)
