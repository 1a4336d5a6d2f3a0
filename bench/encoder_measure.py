"""Times the ResNet and the encoder on one row, from pixels and token ids: ours, and the plain OFA's exports."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from random import Random

import numpy as np
import torch

from bench import exports, timing, workloads
from bench.decode_cases import ONNX_FP32, ONNX_INT8, OPENVINO, OPENVINO_INT8, OURS, OURS_INT8, Case
from bench.decode_measure import LATENCY_RUNS, Models, Plan, measured, plain_model
from bench.exports import Encode, FixedEncoder, Inputs
from bench.isolation import Result, Sides
from bench.plain.evaluation import read_pixels
from mi_fast.evaluation.predict import Model
from mi_fast.models.ofa.batches.packing import Example, Shape, pack_prompts
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS
from mi_fast.runtime.errors import UserError

CPU = torch.device("cpu")
PROMPT_WORDS = 40
CHECKED_PHOTOS = 2
CALIBRATION_PHOTOS = 4
MOST_ERROR_SHARE = 0.9  # Of the distance to the other photo's exact states. It is 1 if photos are ignored.


def _samples(predictor: Predictor, root: Path) -> list[Inputs]:
    """One prompt on several photos."""
    words = predictor.codec.vocabulary.encode(" " + workloads.words(Random(0), PROMPT_WORDS))
    prompt = np.array([[BOS, *words, EOS]])
    photos = workloads.photos(root, CHECKED_PHOTOS + CALIBRATION_PHOTOS)
    scaled = (read_pixels(photo, predictor.settings.image_size) / 127.5 - 1 for photo in photos)
    return [Inputs(pixels[None].astype(np.float32), prompt) for pixels in scaled]


def _our_encoder(predictor: Predictor) -> Encode:
    @torch.inference_mode()
    def encode(inputs: Inputs) -> np.ndarray:
        examples = [Example(inputs.prompt[0].tolist(), image=0)]
        grid = predictor.settings.grid
        prompts = pack_prompts(examples, grid, Shape.of(examples, images=1, patches=grid**2))
        features = predictor.model.resnet(torch.from_numpy(inputs.pixels))
        return predictor.model.encode(features, prompts).states.float().numpy()[None]

    return encode


def _exports_folder(root: Path, case: Case) -> Path:
    plain_sources = sorted(Path(__file__).with_name("plain").glob("*.py"))
    sources = workloads.fingerprint(__file__, exports.__file__, *plain_sources)
    return root / f"exports-{case.size}-{case.image_size}-{sources}"


def encoder_sides(case: Case, plan: Plan) -> Sides:
    if timing.default_device().type != "cpu":
        raise UserError("the exports are timed on a CPU; hide the GPU with CUDA_VISIBLE_DEVICES=")
    if missing := [name for name in exports.PACKAGES if not find_spec(name)]:
        raise UserError(f"the exports need {', '.join(missing)}; install them with pip")
    models = Models(plan.root, case)
    samples = _samples(models.ours.answerer, plan.root)
    checked = samples[:CHECKED_PHOTOS]
    calibration = samples[CHECKED_PHOTOS:]
    patches = models.ours.answerer.settings.grid**2
    with torch.no_grad():
        model = plain_model(models.folder, CPU, torch.float32)
        exact = FixedEncoder(model, patches, length=checked[0].prompt.shape[1]).eval()
        expected = np.stack([exact(*map(torch.from_numpy, sample)).numpy() for sample in checked])

    def measure(encode: Encode, label: str) -> Result:
        states = np.stack([encode(sample) for sample in checked])
        distance = np.linalg.norm(states - expected)
        distance_to_other_photo = np.linalg.norm(states - expected[::-1])
        error = distance / np.linalg.norm(expected)
        # The check is lenient, so that a fast export counts even if it is coarse. Its error stands beside its time.
        if not distance < distance_to_other_photo * MOST_ERROR_SHARE:
            return {"note": f"wrong: its states are off by {error:.0%}, and do not tell two photos apart"}
        time = timing.measure(partial(encode, checked[0]), CPU, warmup=1, runs=plan.runs * LATENCY_RUNS["cpu"])
        return asdict(time) | {"remark": f"{label}, states off by {error:.1%}"}

    def ours(model: Model[Predictor]) -> Result:
        return measure(_our_encoder(model.answerer), model.answerer.precision)

    def exported(runtime: Callable[..., Encode], package: str, int8: bool) -> Result:
        encode = runtime(exact, calibration, _exports_folder(plan.root, case), int8=int8)
        return measure(encode, f"version {metadata.version(package)}")

    sides: dict[str, Callable[[], Result]] = {
        OURS: lambda: ours(models.ours),
        OURS_INT8: lambda: ours(models.load(precision="int8")),
        OPENVINO_INT8: lambda: exported(exports.openvino, "openvino", int8=True),
        OPENVINO: lambda: exported(exports.openvino, "openvino", int8=False),
        ONNX_INT8: lambda: exported(exports.onnx_runtime, "onnxruntime", int8=True),
        ONNX_FP32: lambda: exported(exports.onnx_runtime, "onnxruntime", int8=False),
    }
    if not case.with_int8:
        for side in (OURS_INT8, OPENVINO_INT8, ONNX_INT8):
            del sides[side]
    return measured(sides, plan)
