"""The VQ-GAN that turns a picture into image codes and back."""

from pathlib import Path

import torch
import yaml
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from mi_fast import _native
from mi_fast.models.ofa.tokens import vqgan_blocks
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.files import read_yaml
from mi_fast.runtime.tensor_files import check_tensors, read_tensors, shapes_only, write_tensors

_LATENTS_AT_ONCE = 256  # Their scores then stay in the cache.


class Parameters(BaseModel):
    ddconfig: vqgan_blocks.Shape
    n_embed: int
    embed_dim: int


def _find_config(checkpoint: Path) -> Path:
    own = checkpoint.with_suffix(".yaml")
    places = [[own] if own.exists() else [], list(checkpoint.parent.glob("*.yaml"))]
    places.append(list(checkpoint.parent.glob("../configs/model.yaml")))
    found = next(filter(None, places), [])
    if len(found) != 1:
        raise UserError(f"{checkpoint}: cannot tell which YAML file describes it; put that file at {own}")
    return found[0]


class VQGAN(nn.Module):
    """Both quantisers pick the code with the best score: Gumbel's without its noise, the other by distance."""

    def __init__(self, parameters: Parameters, gumbel: bool) -> None:
        super().__init__()
        shape, self.codes = parameters.ddconfig, parameters.n_embed
        self.description, self.code_px = parameters, 1 << len(shape.ch_mult) - 1
        self.encoder, self.decoder = vqgan_blocks.encoder(shape), vqgan_blocks.decoder(shape)
        self.quant_conv = nn.Conv2d(shape.z_channels, parameters.embed_dim, 1)
        self.post_quant_conv = nn.Conv2d(parameters.embed_dim, shape.z_channels, 1)
        self.quantize = nn.ModuleDict(
            {"embed" if gumbel else "embedding": nn.Embedding(self.codes, parameters.embed_dim)}
        )
        if gumbel:
            self.quantize["proj"] = nn.Conv2d(parameters.embed_dim, self.codes, 1)

    @staticmethod
    def read(checkpoint: Path) -> "VQGAN":
        stored = read_tensors(checkpoint)
        tensors = {name: tensor for name, tensor in stored.get("state_dict", stored).items() if name[:5] != "loss."}
        config = _find_config(checkpoint)
        try:
            parameters = Parameters.model_validate(read_yaml(config)[0]["model"]["params"])
        except (KeyError, TypeError, ValidationError):
            raise UserError(f"{config}: expected model.params with ddconfig, n_embed and embed_dim") from None
        with shapes_only():
            model = VQGAN(parameters, gumbel="quantize.proj.weight" in tensors)
        with located(checkpoint):
            check_tensors(tensors, model.state_dict())
        model.load_state_dict(tensors, assign=True)
        return model.float().requires_grad_(False).eval()

    def write(self, checkpoint: Path) -> None:
        write_tensors({name: tensor.cpu() for name, tensor in self.state_dict().items()}, checkpoint)
        checkpoint.with_suffix(".yaml").write_text(yaml.safe_dump({"model": {"params": self.description.model_dump()}}))

    @property
    def codebook(self) -> Tensor:
        return self.get_parameter("quantize.embed.weight" if "proj" in self.quantize else "quantize.embedding.weight")

    def latents(self, images: Tensor) -> Tensor:
        return self.quant_conv(self.encoder(images))

    def encode(self, images: Tensor) -> Tensor:
        """[images, 3, height, width] in [-1, 1] to int32 codes [images, rows, columns]."""
        latents = self.latents(images).permute(0, 2, 3, 1)
        weight: Tensor
        offsets: Tensor
        if "proj" in self.quantize:
            weight, offsets = (
                self.get_parameter("quantize.proj.weight").flatten(1),
                self.get_parameter("quantize.proj.bias"),
            )
        else:  # The nearest row e has the largest z.e - |e|²/2.
            weight, offsets = self.codebook, self.codebook.square().sum(1) / -2
        chosen = []
        for chunk in latents.flatten(0, 2).split(_LATENTS_AT_ONCE):
            if chunk.is_cpu:
                chosen.append(torch.from_numpy(_native.best_codes((chunk @ weight.T).numpy(), offsets.numpy())))
            else:
                chosen.append(torch.addmm(offsets, chunk, weight.T).argmax(1).int())
        return torch.cat(chosen).view(latents.shape[:3])

    def decode(self, codes: Tensor) -> Tensor:
        """The inverse of `encode`, not clamped."""
        return self.decoder(self.post_quant_conv(self.codebook[codes].permute(0, 3, 1, 2)))
