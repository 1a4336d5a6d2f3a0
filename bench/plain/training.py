"""The two baselines that train the plain OFA. Each steps on one batch, which is already padded and on the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask

from bench import timing
from bench.attention import FLEX_TILES
from bench.plain.layers import Attention
from bench.plain.ofa import PAD, Batch, PlainOFA
from mi_fast.runtime.devices import DTYPES
from mi_fast.runtime.ranks import join_ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.internals import import_deepspeed


class Baseline(ABC):
    optimizer: torch.optim.Optimizer
    graphs = 0

    def __init__(self, weights: Mapping[str, Tensor], batch: Batch, config: TrainConfig, compiled: bool) -> None:
        self.batch, self.config, self.device = batch, config, batch.images.device
        self.model = PlainOFA(weights, self.device, DTYPES[config.precision])
        self.model.set_dropout(config.dropout)
        self.tokens = int((batch.targets != PAD).sum())
        torch.backends.cudnn.benchmark = True
        if compiled:
            self.model.compile_layers()

    def _adamw(self, parameters: list[Tensor], lr: float | Tensor, *, capturable: bool) -> torch.optim.Optimizer:
        groups = [
            {
                "params": [parameter for parameter in parameters if (parameter.ndim > 1) == is_matrix],
                "weight_decay": decay,
            }
            for is_matrix, decay in ((True, self.config.weight_decay), (False, 0.0))
        ]
        return torch.optim.AdamW(groups, lr, self.config.betas, self.config.eps, fused=True, capturable=capturable)

    def forward(self) -> Tensor:
        return self.model(self.batch, self.config.label_smoothing) / self.tokens

    @abstractmethod
    def step(self) -> tuple[Tensor, Tensor]:
        """One update. Returns the mean loss and the gradient's norm."""

    def step_without_dropout(self, *, negatives: bool) -> tuple[Tensor, Tensor]:
        """The pictures are changed in place, where a graph reads them."""
        photos = self.batch.images.clone()
        if negatives:
            self.batch.images.bitwise_not_()
        self.model.set_dropout(0)
        outcome = self.step()
        self.model.set_dropout(self.config.dropout)
        self.batch.images.copy_(photos)
        return outcome


class Stock(Baseline):
    """SDPA, channels-last, torch.compile per layer, DeepSpeed ZeRO-2.

    DeepSpeed cannot flatten channels-last weights, so only the activations are.
    """

    def __init__(self, weights: Mapping[str, Tensor], batch: Batch, config: TrainConfig, compiled: bool) -> None:
        super().__init__(weights, batch, config, compiled)
        join_ranks()
        self.optimizer = self._adamw(list(self.model.parameters()), config.lr, capturable=False)
        settings = {
            "train_micro_batch_size_per_gpu": len(batch.images),
            "gradient_clipping": config.clip_norm,
            "bf16": {"enabled": config.precision == "bf16"},
            "zero_optimization": {"stage": 2, "reduce_bucket_size": 50_000_000},
            "timers": {"throughput": {"enabled": False}},
            "log_level": "ERROR",
        }
        deepspeed = import_deepspeed(self.device)
        self.engine = deepspeed.initialize(model=self.model, optimizer=self.optimizer, config=settings)[0]

    def step(self) -> tuple[Tensor, Tensor]:
        loss = self.engine(self.batch, self.config.label_smoothing) / self.tokens
        self.engine.backward(loss)
        self.engine.step()
        return loss.detach(), self.engine.get_global_grad_norm()


class TunedStock(Baseline):
    """FlexAttention in the encoder, compile, one CUDA graph, fused AdamW on fp32 masters, no DeepSpeed.

    A CPU has neither graphs nor FlexAttention's backward pass, and keeps SDPA.
    """

    def __init__(self, weights: Mapping[str, Tensor], batch: Batch, config: TrainConfig, compiled: bool) -> None:
        super().__init__(weights, batch, config, compiled)
        on_gpu = self.device.type == "cuda"
        self.model.channels_last()
        if on_gpu and compiled:
            self._use_flex()
        self.parameters: list[Tensor] = list(self.model.parameters())
        self.masters = self.parameters
        if config.precision != "fp32":
            self.masters = [parameter.detach().float() for parameter in self.parameters]
            for master in self.masters:
                master.grad = torch.zeros_like(master)
        lr = torch.tensor(config.lr, device=self.device) if on_gpu else config.lr
        self.optimizer = self._adamw(self.masters, lr, capturable=on_gpu)
        self.graphs = int(on_gpu)
        self._replay: Callable[[], object] | None = None

    def _use_flex(self) -> None:
        for module in self.model.encoder.modules():
            if isinstance(module, Attention):
                module.flex_tiles = FLEX_TILES
        if (visible := self.batch.visible) is None:
            return
        lengths, (samples, side) = visible.sum(1), visible.shape

        def both_exist(sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (query < lengths[sample]) & (key < lengths[sample])

        self.model.encoder.block_mask = create_block_mask(both_exist, samples, None, side, side, self.device)

    def _update(self) -> None:
        self.model.zero_grad()
        loss = self.forward()
        loss.backward()
        with torch.no_grad():
            if self.masters is not self.parameters:
                torch._foreach_copy_(_gradients(self.masters), _gradients(self.parameters))
            norm = torch.nn.utils.clip_grad_norm_(self.masters, self.config.clip_norm, foreach=True)
            self.optimizer.step()
            if self.masters is not self.parameters:
                torch._foreach_copy_(self.parameters, self.masters)
        self._outcome = loss.detach(), norm

    def step(self) -> tuple[Tensor, Tensor]:
        self._replay = self._replay or timing.graphed(self._update, self.device)
        self._replay()
        return self._outcome


def _gradients(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.grad for tensor in tensors if tensor.grad is not None]
