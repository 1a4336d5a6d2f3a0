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
    if own.exists():
        return own
    folder = checkpoint.parent
    # taming-transformers saves checkpoints/last.ckpt beside configs/model.yaml.
    found = list(folder.glob("*.yaml")) or list(folder.glob("../configs/model.yaml"))
    if len(found) != 1:
        raise UserError(f"{checkpoint}: cannot tell which YAML file describes it; put that file at {own}")
    return found[0]


class VQGAN(nn.Module):
    """Both quantisers pick the code with the best score: Gumbel's without its noise, the other by distance."""

    def __init__(self, parameters: Parameters, gumbel: bool) -> None:
        super().__init__()
        shape = parameters.ddconfig
        self.description = parameters
        self.codes = parameters.n_embed
        self.code_px = 2 ** (len(shape.ch_mult) - 1)  # The side of the square that one code stands for.
        self.encoder = vqgan_blocks.encoder(shape)
        self.decoder = vqgan_blocks.decoder(shape)
        self.quant_conv = nn.Conv2d(shape.z_channels, parameters.embed_dim, 1)
        self.post_quant_conv = nn.Conv2d(parameters.embed_dim, shape.z_channels, 1)
        codebook_name = "embed" if gumbel else "embedding"
        self.quantize = nn.ModuleDict({codebook_name: nn.Embedding(self.codes, parameters.embed_dim)})
        if gumbel:
            self.quantize["proj"] = nn.Conv2d(parameters.embed_dim, self.codes, 1)

    @staticmethod
    def read(checkpoint: Path) -> "VQGAN":
        stored = read_tensors(checkpoint)
        state = stored.get("state_dict", stored)
        tensors = {name: tensor for name, tensor in state.items() if not name.startswith("loss.")}
        config = _find_config(checkpoint)
        try:
            document, _ = read_yaml(config)
            parameters = Parameters.model_validate(document["model"]["params"])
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
        config = {"model": {"params": self.description.model_dump()}}
        checkpoint.with_suffix(".yaml").write_text(yaml.safe_dump(config))

    @property
    def codebook(self) -> Tensor:
        return self.get_parameter("quantize.embed.weight" if "proj" in self.quantize else "quantize.embedding.weight")

    def latents(self, images: Tensor) -> Tensor:
        return self.quant_conv(self.encoder(images))

    def _scoring(self) -> tuple[Tensor, Tensor]:
        """The weight [codes, channels] and offsets [codes] that give each code's score for a latent."""
        if "proj" in self.quantize:
            weight = self.get_parameter("quantize.proj.weight").flatten(1)
            return weight, self.get_parameter("quantize.proj.bias")
        # The row e that is nearest to z has the largest z.e - |e|²/2.
        return self.codebook, self.codebook.square().sum(1) / -2

    def encode(self, images: Tensor) -> Tensor:
        """[images, 3, height, width] in [-1, 1] to int32 codes [images, rows, columns]."""
        latents = self.latents(images).permute(0, 2, 3, 1)
        weight, offsets = self._scoring()
        chosen = []
        for chunk in latents.flatten(0, 2).split(_LATENTS_AT_ONCE):
            if chunk.is_cpu:
                products = chunk @ weight.T
                chosen.append(torch.from_numpy(_native.best_codes(products.numpy(), offsets.numpy())))
            else:
                chosen.append(torch.addmm(offsets, chunk, weight.T).argmax(1).int())
        return torch.cat(chosen).view(latents.shape[:3])

    def decode(self, codes: Tensor) -> Tensor:
        """The inverse of `encode`, not clamped."""
        latents = self.codebook[codes].permute(0, 3, 1, 2)
        return self.decoder(self.post_quant_conv(latents))
