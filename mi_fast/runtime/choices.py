"""The precisions and image decoders that users choose from. Importing this does not import torch."""

from typing import Literal, get_args

FloatPrecision = Literal["fp32", "bf16", "fp16"]  # What "auto" can come to.
TrainingPrecision = Literal["auto", FloatPrecision]
Precision = Literal[TrainingPrecision, "int8"]  # int8 is for inference on a CPU.
FLOAT_PRECISIONS: tuple[FloatPrecision, ...] = get_args(FloatPrecision)

ChosenDecoder = Literal["dali", "pillow"]
DecoderName = Literal["auto", ChosenDecoder]
