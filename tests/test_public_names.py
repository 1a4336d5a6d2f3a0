"""The Python names that the first release's manual shows still work, and are no stand-ins for other names."""

import inspect
import pkgutil
import re

import pytest

from tests.processes import ROOT

# The parameters that each function had. Those after the * are keyword-only.
RELEASED_FUNCTIONS = {
    "mi_fast.load": (
        "model * tokenizer vqgan image_size bin_span code_image_size device precision decoder batch_size cuda_graphs"
    ),
    "mi_fast.benchmark.build.build": (
        "raw output * tasks natural_instructions cap test_cap valid_fraction seed keep_overlap workers"
    ),
    "mi_fast.report.page.write_report": "folders output",
    "mi_fast.kernels.backend.set_mode": "mode",
    "mi_fast.kernels.backend.use": "mode",
    "mi_fast.kernels.backend.describe": "device",
    "mi_fast.kernels.verify.verify": "device",
    "mi_fast.kernels.attention.bias_side": "length device",
    "mi_fast.kernels.attention.self_attention": "qkv bias segments scale * causal",
    "mi_fast.kernels.attention.cross_attention": "q kv bias bias_rows queries keys scale",
    "mi_fast.kernels.position_bias.position_bias": "absolute text_table image_table grid",
    "mi_fast.kernels.tree_attention.tree_attention": "q pool paths bias scale",
    "mi_fast.kernels.gelu_norm.gelu_norm": "x x_bias weight bias",
    "mi_fast.kernels.residual_norm.residual_norm": "branch residual inner outer dropout",
    "mi_fast.kernels.conv_epilogue.conv_epilogue": "x bias residual",
    "mi_fast.kernels.smoothed_loss.smoothed_loss": "logits targets vocabulary_size smoothing",
    "mi_fast.kernels.option_logprobs.option_logprobs": "hidden embedding vocabulary_size edge_nodes edge_tokens",
    "mi_fast.kernels.fp8_linear.fp8_linear": "x weight bias",
}
OTHER_RELEASED_NAMES = [
    "mi_fast.UserError",
    "mi_fast.kernels.backend.GPU_DEFAULTS",
    "mi_fast.kernels.resources",
    "mi_fast.kernels.segments.Segments",
    "mi_fast.train",
]


@pytest.mark.parametrize("name", RELEASED_FUNCTIONS)
def test_a_released_function_takes_the_same_calls(name):
    function = pkgutil.resolve_name(name)
    if name != "mi_fast.load":  # The package itself offers this one, wherever it is written.
        assert f"{function.__module__}.{function.__name__}" == name

    before_star, _, after_star = RELEASED_FUNCTIONS[name].partition("*")
    positional = before_star.split()
    keywords = after_star.split()
    signature = inspect.signature(function)
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(*positional, **dict.fromkeys(keywords))  # Raises if one is gone, or a new one is required.


@pytest.mark.parametrize("name", OTHER_RELEASED_NAMES)
def test_a_released_name_exists(name):
    assert pkgutil.resolve_name(name)


def test_every_name_in_todays_manual_exists():
    pages = [ROOT / "README.md", *ROOT.glob("*/README.md"), ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
    names = {name for page in pages for name in re.findall(r"\bmi_fast(?:\.\w+)+", page.read_text())}
    assert "mi_fast.load" in names
    for name in names:
        pkgutil.resolve_name(name)
