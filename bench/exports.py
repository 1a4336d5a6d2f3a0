"""The plain OFA's ResNet and encoder under ONNX Runtime and OpenVINO, for one shape of input.

Each function makes its files in `folder` unless they are there, and returns the encoder as a function of arrays.
The runtimes are optional: `pip install onnx onnxruntime openvino nncf`.
"""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bench.plain.ofa import PlainOFA
from mi_fast.runtime.files import atomic

PACKAGES = "onnx", "onnxruntime", "openvino", "nncf"
ONNX_OPSET = 20  # The first with GELU as one op.


class Inputs(NamedTuple):
    pixels: np.ndarray  # float32 [1, side, side, 3], in [-1, 1]
    prompt: np.ndarray  # int64 [1, length]


Encode = Callable[[Inputs], np.ndarray]


class FixedEncoder(nn.Module):
    """The attention biases are constants, as they are in ours."""

    def __init__(self, model: PlainOFA, patches: int, length: int) -> None:
        super().__init__()
        self.encoder = model.encoder
        self.layout = model.encoder.layout(patches, length)

    def forward(self, pixels: Tensor, prompt: Tensor) -> Tensor:
        return self.encoder(self.encoder.embed_images(pixels), prompt, None, self.layout).states


def _switch_telemetry_off() -> None:
    """Both runtimes report to their makers by default. This must come before their imports."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["NNCF_CI"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def _tensors(inputs: Inputs) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, inputs))


def _export_onnx(model: FixedEncoder, example: Inputs, path: Path) -> None:
    with atomic(path) as partial, warnings.catch_warnings(action="ignore"):
        names = Inputs._fields
        torch.onnx.export(model, _tensors(example), partial, input_names=names, opset_version=ONNX_OPSET, dynamo=False)


def _quantize_onnx(source: Path, samples: Sequence[Inputs], path: Path) -> None:
    """As its manual advises: calibrated ranges for convolutions, and ranges found at run time for a transformer."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._samples = (sample._asdict() for sample in samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self._samples, None)

    with atomic(path) as partial:
        quantization.quantize_static(
            source,
            partial,
            Reader(),
            nodes_to_quantize=_resnet_nodes(source),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
        )
        quantization.quantize_dynamic(partial, partial, op_types_to_quantize=["MatMul"], per_channel=True)


def _resnet_nodes(path: Path) -> list[str]:
    """With its sums and ReLUs, so that it stays in int8 from end to end."""
    import onnx

    nodes = onnx.load(path).graph.node
    return [node.name for node in nodes if "/embed_images/" in node.name and node.op_type in ("Conv", "Add", "Relu")]


def onnx_runtime(model: FixedEncoder, samples: Sequence[Inputs], folder: Path, *, int8: bool) -> Encode:
    """It has no bf16 products on x86."""
    _switch_telemetry_off()
    import onnxruntime

    exact, quantized = folder / "fp32.onnx", folder / "int8.onnx"
    if not exact.exists():
        _export_onnx(model, samples[0], exact)
    if int8 and not quantized.exists():
        _quantize_onnx(exact, samples, quantized)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(quantized if int8 else exact, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs._asdict())[0]


def openvino(model: FixedEncoder, samples: Sequence[Inputs], folder: Path, *, int8: bool) -> Encode:
    """By default it computes in bf16 where the processor can."""
    _switch_telemetry_off()
    import openvino as ov

    def save(converted: Any, path: Path) -> None:
        with atomic(path.parent) as partial:
            ov.save_model(converted, partial / path.name, compress_to_fp16=False)

    core = ov.Core()
    exact, quantized = folder / "openvino" / "model.xml", folder / "openvino-int8" / "model.xml"
    if not exact.exists():
        shapes = [array.shape for array in samples[0]]
        with warnings.catch_warnings(action="ignore"):
            save(ov.convert_model(model, example_input=_tensors(samples[0]), input=shapes), exact)
    if int8 and not quantized.exists():
        import nncf

        rounded = nncf.quantize(
            core.read_model(exact),
            nncf.Dataset([list(sample) for sample in samples]),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(samples),
            # Correcting the biases takes minutes, and does not change the speed.
            advanced_parameters=nncf.AdvancedQuantizationParameters(disable_bias_correction=True),
        )
        save(rounded, quantized)
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = core.compile_model(quantized if int8 else exact, "CPU", settings)
    return lambda inputs: compiled(list(inputs))[0]
